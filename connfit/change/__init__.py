"""What a layer does, found with no model: by comparing the layers with halves of each."""

from connfit.change.describe import Change, describe_change
from connfit.change.replicates import REPLICATES, check_replicates

__all__ = ["REPLICATES", "Change", "check_replicates", "describe_change"]
