"""Which code made a result: connfit's own, the user's, and the libraries."""

import hashlib
import importlib.util
import json
import platform
import re
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import connfit

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "hydra-core", "mlflow")
_LIBRARY = re.compile(f"site-packages|dist-packages|^{re.escape(sysconfig.get_path('stdlib'))}")
# The digest of each of the user's modules as it was when this process imported it.
_imported: dict[str, str] = {}


@cache
def versions() -> dict[str, str]:
    own = {
        "connfit": connfit.__version__,
        "code": code_version(),
        "python": platform.python_version(),
    }
    return own | {name: version(name) for name in _LIBRARIES}


@cache
def code_version() -> str:
    """A digest of connfit's source, so that an edit counts as a new version."""
    root, digest = Path(connfit.__file__).parent, hashlib.sha256()
    for path in sorted(root.rglob("*.*")):
        parts = path.relative_to(root).parts
        if path.is_file() and parts[0] != "conf" and "__pycache__" not in parts:
            digest.update("/".join(parts).encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def fingerprint(config: dict[str, Any], data_digest: str) -> str:
    """A digest of the settings, the data and connfit's code."""
    text = json.dumps([config, data_digest, code_version()], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def foreign_packages(settings: Any) -> set[str]:
    """The top-level packages, other than connfit, that any ``_target_`` in a config names."""
    return {target.partition(".")[0] for target in targets(settings)} - {"connfit"}


def targets(settings: Any) -> Iterator[str]:
    if isinstance(settings, dict):
        if isinstance(settings.get("_target_"), str):
            yield settings["_target_"]
        settings = list(settings.values())
    for item in settings if isinstance(settings, list) else ():
        yield from targets(item)


@cache
def first_job_started() -> float:
    """When this was first called, which is before any module of the user's is imported."""
    return time.time()


def user_modules(config: dict[str, Any]) -> dict[str, str]:
    """A digest of each module of the user's that is imported now, if the config names any.

    A module is the user's if it is in the package of a ``_target_``, or is not installed in
    site-packages. Called after a run, this finds the modules that ``fit`` imports too.
    """
    packages = foreign_packages(config)
    if not packages:
        return {}
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        package = name.partition(".")[0]
        if not isinstance(file, str) or package in ("connfit", "__main__", "__mp_main__"):
            continue
        if (package in packages or not _LIBRARY.search(file)) and Path(file).is_file():
            if name not in _imported:
                # Of a file that was saved meanwhile, nobody knows which version was imported.
                edited = Path(file).stat().st_mtime > first_job_started()
                _imported[name] = "edited during the run" if edited else _digest(file)
            found[name] = _imported[name]
    return found


def unchanged(modules: Mapping[str, str]) -> bool:
    """Whether importing each of these modules now would give the code that has this digest."""
    for name, digest in modules.items():
        try:
            file = getattr(sys.modules.get(name), "__file__", None)
            file = file or getattr(importlib.util.find_spec(name), "origin", None)
            if file is None or _digest(file) != digest:
                return False
        except (ImportError, OSError, ValueError):
            return False
    return True


def _digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16]
