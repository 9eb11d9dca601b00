"""What a layer does, found with no model: by comparing the layers with halves of each."""

from connfit.change.describe import Change, describe_change

__all__ = ["Change", "describe_change"]
