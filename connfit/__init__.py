"""Fit the circuit that turns one population's similarity structure into another's."""

from connfit._version import __version__
from connfit.analysis.decomposition import decompose
from connfit.analysis.explanation import explain
from connfit.data.dataset import Dataset
from connfit.data.preprocessing import Preprocessor
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators.diagonal import DiagonalConnectivity
from connfit.estimators.free import FreeConnectivity
from connfit.estimators.low_rank import LowRankConnectivity
from connfit.estimators.search import ConnectivityCV

__all__ = [
    "ConnectivityCV",
    "ConnfitWarning",
    "Dataset",
    "DiagonalConnectivity",
    "FreeConnectivity",
    "InputError",
    "LowRankConnectivity",
    "Preprocessor",
    "__version__",
    "decompose",
    "explain",
]
