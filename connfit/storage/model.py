"""A fitted model on disk: an MLflow model folder that holds a skops file, and never a pickle.

The folder is written here and not by MLflow, which takes seconds to import. ``mlflow.sklearn`` and
``mlflow.pyfunc`` load it like one of their own.
"""

import json
import platform
import uuid
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from sklearn.base import BaseEstimator

from connfit._stored import MODEL_FORMAT
from connfit._version import __version__
from connfit.errors import InputError
from connfit.storage.records import whole_run

_MODEL_FILE = "model.skops"


def save_model(pipeline: Any, folder: str | Path) -> None:
    """Write a model into a new folder, as a part of a run that is being staged.

    Raises:
        InputError: if the model holds something that skops cannot store. Nothing is written then.
        FileExistsError: if the folder exists.
    """
    content, types = _serialised(pipeline)
    descriptions = _descriptions(pipeline, types, len(content))
    folder = Path(folder)
    folder.mkdir(parents=True)
    (folder / _MODEL_FILE).write_bytes(content)
    for name, text in descriptions.items():
        (folder / name).write_text(text, encoding="utf-8")


def load_model(folder: str | Path, trusted: Iterable[str | type] = ()) -> Any:
    """Load the fitted model from a run's folder, or from the ``model`` folder inside it.

    Loading a class runs its code. So only connfit's own estimators are loaded, with the NumPy and
    scikit-learn types that skops trusts, and whatever you list in ``trusted``.

    Args:
        trusted: your own classes, or their full names, such as ``"mylab.GlobalGain"``.
    """
    import skops.io

    path = _model_file(whole_run(Path(folder).expanduser()))
    content = path.read_bytes()
    if isinstance(trusted, str | type):
        trusted = [trusted]
    allowed = {
        item if isinstance(item, str) else f"{item.__module__}.{item.__name__}" for item in trusted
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
        named = getattr(import_module(module), attribute, None)
    except ImportError:
        return False
    return (
        isinstance(named, type)
        and issubclass(named, BaseEstimator)
        and named.__module__.startswith("connfit.")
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
    model = {
        "flavors": flavors,
        "metadata": {"connfit_model_format": MODEL_FORMAT, "connfit_version": __version__},
        "mlflow_version": _version("mlflow"),
        "model_id": None,
        "model_size_bytes": size,
        "model_uuid": uuid.uuid4().hex,
        "prompts": None,
        "utc_time_created": str(datetime.now(UTC).replace(tzinfo=None)),
    }
    if signature := _signature(pipeline):
        model["signature"] = signature
        flavors["python_function"] = {
            "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
            "loader_module": "mlflow.sklearn",
            "model_path": _MODEL_FILE,
            "predict_fn": "predict",
            "python_version": python,
        }
    files = {
        "MLmodel": model,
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


def _signature(pipeline: Any) -> dict[str, str | None] | None:
    """MLflow's record of what ``predict`` takes and gives, or None if the model cannot predict.

    It takes an array of shape (n_stimuli, n_inputs), and gives one of (n_stimuli, n_outputs).
    """
    try:
        n_inputs = pipeline.n_features_in_
        with warnings.catch_warnings(action="ignore"):
            _, n_outputs = np.shape(pipeline.predict(np.ones((1, n_inputs))))
    except Exception:
        # A model that was fitted to a matrix has no predict, and a user's may fail in any way.
        return None
    inputs = _array_schema(n_inputs)
    if getattr(pipeline[0], "channels_", None):
        # MLflow would turn a DataFrame into that array, and lose the names by which the model
        # takes its columns. Declared as columns, both arrays and DataFrames reach the model.
        inputs = [{"type": "double"}] * n_inputs
    return {
        "inputs": json.dumps(inputs),
        "outputs": json.dumps(_array_schema(n_outputs)),
        "params": None,
    }


def _array_schema(n_columns: int) -> list[dict[str, Any]]:
    return [{"type": "tensor", "tensor-spec": {"dtype": "float64", "shape": [-1, int(n_columns)]}}]
