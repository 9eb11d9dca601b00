"""A fitted model on disk: an MLflow model folder that holds a skops file, and never a pickle.

The folder is written here and not by MLflow, which takes seconds to import. ``mlflow.sklearn`` and
``mlflow.pyfunc`` load it like one of their own.
"""

import os
import platform
import shutil
import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from sklearn.base import BaseEstimator

from connfit._stored import MODEL_FORMAT
from connfit._version import __version__
from connfit.errors import InputError

_MODEL_FILE = "model.skops"


def save_model(pipeline: Any, folder: str | Path) -> None:
    """Write the model folder whole, in place of any earlier one, or leave it as it was.

    Raises:
        InputError: if the model holds something that skops cannot store.
        OSError: if the disk does not take it.
    """
    content, types = _serialised(pipeline)
    folder = Path(folder)
    new, old = (folder.with_name(f".{folder.name}.{os.urandom(4).hex()}.partial") for _ in range(2))
    try:
        new.mkdir(parents=True)
        (new / _MODEL_FILE).write_bytes(content)
        for name, text in _descriptions(pipeline, types, len(content)).items():
            (new / name).write_text(text, encoding="utf-8")
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    finally:
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)


def load_model(folder: str | Path, trusted: Iterable[str | type] = ()) -> Any:
    """Load the fitted model from a run's folder, or from the ``model`` folder inside it.

    Loading a class runs its code. So only connfit's own estimators are loaded, with the NumPy and
    scikit-learn types that skops trusts, and whatever you list in ``trusted``.

    Args:
        trusted: your own classes, or their full names, such as ``"mylab.GlobalGain"``.
    """
    import skops.io

    path = _model_file(Path(folder).expanduser())
    content = path.read_bytes()
    allowed = {
        item if isinstance(item, str) else f"{item.__module__}.{item.__name__}"
        for item in ([trusted] if isinstance(trusted, str | type) else trusted)
    }
    try:
        types = skops.io.get_untrusted_types(data=content)
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or was written by a later skops ({error}). Restore it from a "
            "copy, upgrade skops, or repeat the run."
        ) from error
    if unknown := [name for name in types if name not in allowed and not _is_own(name)]:
        raise InputError(
            f"{path} holds types that connfit does not know: {', '.join(unknown)}. Loading them "
            f"runs their code. If you trust that code, pass trusted={unknown!r}."
        )
    try:
        return skops.io.loads(content, trusted=types)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{path} needs code that cannot be imported ({error}). Install its module, or put "
            "its folder on PYTHONPATH."
        ) from error


def _model_file(folder: Path) -> Path:
    for path in (folder / _MODEL_FILE, folder / "model" / _MODEL_FILE):
        if path.is_file():
            return path
    raise InputError(
        f"{folder} holds no stored model: it has no model/{_MODEL_FILE}. Name the folder of a "
        "finished run."
    )


def _is_own(name: str) -> bool:
    """Whether a name is that of an estimator class which connfit defines."""
    module, _, attribute = name.rpartition(".")
    if not module.startswith("connfit.") or module.startswith("connfit.harness"):
        return False
    try:
        found = getattr(import_module(module), attribute, None)
    except ImportError:
        return False
    return (
        isinstance(found, type)
        and issubclass(found, BaseEstimator)
        and found.__module__.startswith("connfit.")
    )


def _serialised(pipeline: Any) -> tuple[bytes, list[str]]:
    """The skops file, and the types in it that skops does not trust by itself."""
    # skops imports the whole of scikit-learn, so it waits until it is needed.
    import skops.io

    try:
        content = skops.io.dumps(pipeline)
        types = skops.io.get_untrusted_types(data=content)
        # Some things, such as a lambda, are written without complaint and cannot be read back.
        skops.io.loads(content, trusted=types)
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"The model could not be stored ({type(error).__name__}: {error}). Keep only arrays, "
            "numbers, strings and other estimators in its attributes, and define its class at the "
            "top level of a module."
        ) from error
    return content, types


@cache
def _version(package: str) -> str:
    return version(package)


def _descriptions(pipeline: Any, types: list[str], size: int) -> dict[str, str]:
    """The text files from which MLflow learns how to load the model, and what it needs."""
    python = platform.python_version()
    # connfit is left out: MLflow would fetch that name from a package index, where it may be
    # someone else's.
    requirements = [f"{name}=={_version(name)}" for name in ("scikit-learn", "skops", "mlflow")]
    flavors: dict[str, Any] = {
        "sklearn": {
            "code": None,
            "pickled_model": _MODEL_FILE,
            "serialization_format": "skops",
            "sklearn_version": _version("scikit-learn"),
            "skops_trusted_types": types,
        }
    }
    if hasattr(pipeline, "predict"):
        flavors["python_function"] = {
            "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
            "loader_module": "mlflow.sklearn",
            "model_path": _MODEL_FILE,
            "predict_fn": "predict",
            "python_version": python,
        }
    files = {
        "MLmodel": {
            "flavors": flavors,
            "metadata": {"connfit_model_format": MODEL_FORMAT, "connfit_version": __version__},
            "mlflow_version": _version("mlflow"),
            "model_id": None,
            "model_size_bytes": size,
            "model_uuid": uuid.uuid4().hex,
            "prompts": None,
            "utc_time_created": str(datetime.now(UTC).replace(tzinfo=None)),
        },
        "conda.yaml": {
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": requirements}],
            "name": "mlflow-env",
        },
        "python_env.yaml": {
            "python": python,
            "build_dependencies": ["pip", "setuptools", "wheel"],
            "dependencies": ["-r requirements.txt"],
        },
    }
    texts = {name: yaml.safe_dump(content) for name, content in files.items()}
    return texts | {"requirements.txt": "\n".join(requirements)}
