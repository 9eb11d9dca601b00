"""Stored models name ``ConnectivityCV`` by this module, so it can be found here too."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name != "ConnectivityCV":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("connfit.evaluation.search").ConnectivityCV
