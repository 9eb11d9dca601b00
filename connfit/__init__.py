"""Fit the circuit that turns one population's similarity structure into another's.

Names are imported on first use, so that the command starts without waiting for scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from connfit._version import __version__ as __version__
from connfit.errors import ConnfitWarning as ConnfitWarning
from connfit.errors import InputError as InputError

if TYPE_CHECKING:
    from connfit.api import Result as Result
    from connfit.api import analyse as analyse
    from connfit.api import load_model as load_model
    from connfit.api import load_run as load_run
    from connfit.change import describe_change as describe_change
    from connfit.circuit.decomposition import decompose as decompose
    from connfit.comparison.conditions import compare_conditions as compare_conditions
    from connfit.comparison.scores import compare as compare
    from connfit.data.dataset import Dataset as Dataset
    from connfit.data.preprocessing import Preprocessor as Preprocessor
    from connfit.data.public import load_chae2019 as load_chae2019
    from connfit.data.public import load_pashkovski2020 as load_pashkovski2020
    from connfit.data.simulated import simulate as simulate
    from connfit.estimators.checking import check_model as check_model
    from connfit.estimators.contract import Capabilities as Capabilities
    from connfit.estimators.contract import Theory as Theory
    from connfit.estimators.diagonal import DiagonalConnectivity as DiagonalConnectivity
    from connfit.estimators.free import FreeConnectivity as FreeConnectivity
    from connfit.estimators.low_rank import LowRankConnectivity as LowRankConnectivity
    from connfit.estimators.matched import MatchedConnectivity as MatchedConnectivity
    from connfit.estimators.posterior import PosteriorConnectivity as PosteriorConnectivity
    from connfit.evaluation.search import ConnectivityCV as ConnectivityCV
    from connfit.io import load_files as load_files
    from connfit.io import read_layer as read_layer
    from connfit.post.explanation import explain as explain
    from connfit.solvers.circuit import Circuit as Circuit

_MODULES = {
    "Capabilities": "estimators.contract",
    "Circuit": "solvers.circuit",
    "ConnectivityCV": "evaluation.search",
    "Dataset": "data.dataset",
    "DiagonalConnectivity": "estimators.diagonal",
    "FreeConnectivity": "estimators.free",
    "LowRankConnectivity": "estimators.low_rank",
    "MatchedConnectivity": "estimators.matched",
    "PosteriorConnectivity": "estimators.posterior",
    "Preprocessor": "data.preprocessing",
    "Result": "api",
    "Theory": "estimators.contract",
    "analyse": "api",
    "check_model": "estimators.checking",
    "compare": "comparison.scores",
    "compare_conditions": "comparison.conditions",
    "decompose": "circuit.decomposition",
    "describe_change": "change",
    "explain": "post.explanation",
    "load_chae2019": "data.public",
    "load_files": "io",
    "load_model": "api",
    "load_pashkovski2020": "data.public",
    "load_run": "api",
    "read_layer": "io",
    "simulate": "data.simulated",
}
__all__ = ["ConnfitWarning", "InputError", "__version__", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'connfit' has no attribute {name!r}")
    return getattr(import_module(f"connfit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
