"""The structure of a fitted circuit, and the reasons for it."""
