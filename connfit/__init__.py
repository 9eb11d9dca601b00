"""Fit the circuit that turns one population's similarity structure into another's."""

from importlib import import_module
from typing import Any

from connfit._version import __version__
from connfit.analysis.decomposition import decompose
from connfit.analysis.explanation import explain
from connfit.data.dataset import Dataset
from connfit.data.preprocessing import Preprocessor
from connfit.data.simulated import simulate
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
    "load_chae2019",
    "load_files",
    "load_pashkovski2020",
    "read_layer",
    "simulate",
]

_READERS = {
    "load_files": "connfit.data.files",
    "read_layer": "connfit.data.files",
    "load_chae2019": "connfit.data.public",
    "load_pashkovski2020": "connfit.data.public",
}


def __getattr__(name: str) -> Any:
    """The readers bring several libraries with them, so they are imported on first use."""
    if name not in _READERS:
        raise AttributeError(f"module 'connfit' has no attribute {name!r}")
    return getattr(import_module(_READERS[name]), name)
