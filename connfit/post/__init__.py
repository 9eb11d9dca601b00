"""The post's argument, held against a fit: alignment, approximations and claims."""
