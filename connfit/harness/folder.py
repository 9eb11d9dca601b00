"""The path at which programs find ``read_result``."""

from connfit.storage.summary_files import read_result

__all__ = ["read_result"]
