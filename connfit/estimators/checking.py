"""A check that users run on a model of their own."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from connfit._arrays import Array
from connfit.errors import InputError
from connfit.estimators import contract

_N_TRAINING_STIMULI = 14
_N_NEW_STIMULI = 3
_N_CHANNELS = 6
_REQUIRED = {
    "get_params": "inherit from sklearn.base.BaseEstimator",
    "fit": "fit(X, y) learns the circuit and returns self",
    "predict_similarity": "predict_similarity(X) returns stimuli × stimuli",
    "transform": "transform(X) returns the circuit's responses",
}
_OPTIONAL = {
    "path": "a quicker search over λ",
    "theory": "the post's claims about its modes",
    "predict_responses": "scores of its predicted responses",
    "predict_by_modes": "held-out R² against the number of modes",
}


@dataclass(frozen=True, eq=False)
class _Example:
    """Training inputs, their target in the form that a model takes, and new inputs."""

    X: Array
    y: Array
    X_new: Array


def check_model(model: Any) -> list[str]:
    """Fit a model to a small simulated data set, and hold it to connfit's model contract.

    Args:
        model: an instance of your model. It is left as it is.

    Returns:
        The optional parts that it lacks, each with what that part would add to a run.

    Raises:
        InputError: naming every required part that is missing or wrong.
    """
    if faults := list(_faults(model)):
        listed = "".join(f"\n- {fault}" for fault in faults)
        raise InputError(f"{type(model).__name__} does not meet the model contract:{listed}")
    capabilities = contract.capabilities_of(_first_fit(model, _example_for(model)))
    lacking = [
        f"{name}, for {use}" for name, use in _OPTIONAL.items() if not getattr(capabilities, name)
    ]
    if not contract.has_parameter(model, "target"):
        lacking.append("a target parameter, for an output that is a matrix, and for trials=joint")
    if "blocks" not in inspect.signature(model.fit).parameters:
        lacking.append("fit(X, y, blocks), for trials=joint")
    return lacking


def _faults(model: Any) -> Iterator[str]:
    """A sentence for each required part that is missing or wrong."""
    if isinstance(model, type):
        yield f"Give an instance, {model.__name__}(), and not the class."
        return
    required = dict(_REQUIRED)
    if contract.fits_responses(model):
        required["predict_responses"] = "a model with predicts='responses' is chosen by them"
    for name, purpose in required.items():
        if not hasattr(model, name):
            yield f"It lacks {name}: {purpose}."
    predicts = contract.capabilities_of(model).predicts
    if predicts not in ("similarity", "responses"):
        yield f"predicts must be 'similarity' or 'responses', not {predicts!r}."
    if not (hasattr(model, "get_params") and hasattr(model, "fit")):
        return

    example = _example_for(model)
    try:
        fit = _first_fit(model, example)
    except Exception as error:
        yield f"It cannot be cloned and fitted with its grid's first values: {error!r}."
        return
    if fit is None:
        yield "fit must return self."
        return
    for subject, find_fault in _checks_of(fit, example).items():
        try:
            if fault := find_fault():
                yield f"{subject} {fault}."
        except InputError as error:
            yield str(error)
        except Exception as error:
            yield f"{subject} raised {error!r}."


def _example_for(model: Any) -> _Example:
    """A layer under global inhibition, with a little noise."""
    rng = np.random.default_rng(0)
    inputs = rng.random((_N_TRAINING_STIMULI + _N_NEW_STIMULI, _N_CHANNELS))
    outputs = inputs - 0.3 * inputs.mean(axis=1, keepdims=True)
    outputs += 0.05 * rng.normal(size=inputs.shape)
    y = outputs[:_N_TRAINING_STIMULI]
    if contract.target_of(model) == "precomputed":
        y = y @ y.T
    return _Example(inputs[:_N_TRAINING_STIMULI], y, inputs[_N_TRAINING_STIMULI:])


def _first_fit(model: Any, example: _Example) -> Any:
    """A copy of the model, fitted with the first value of each parameter that it searches."""
    grid = contract.search_grid(clone(model), np.array([10.0, 1.0]))
    if unknown := [name for name in grid if name not in model.get_params()]:
        raise InputError(f"search_grid names {', '.join(unknown)}, which is not a parameter")
    first_values = {name: next(iter(values)) for name, values in grid.items()}
    return contract.fit_copy(model, first_values, example.X, example.y)


def _checks_of(fit: Any, example: _Example) -> dict[str, Callable[[], str | None]]:
    """For each part that the fitted model has, a function that says what is wrong with it."""
    widths = {
        "predict_similarity": _N_NEW_STIMULI,
        "transform": _N_CHANNELS,
        "predict_responses": _N_CHANNELS,
        "predict_anchored": _N_TRAINING_STIMULI,
    }
    if contract.target_of(fit) == "precomputed":
        del widths["predict_responses"]
    checks: dict[str, Callable[[], str | None]] = {}
    for name, width in widths.items():
        if hasattr(fit, name):
            checks[name] = partial(_prediction_fault, getattr(fit, name), example.X_new, width)
    checks["Its circuit"] = partial(_circuit_fault, fit, example.X_new)
    checks["theory"] = partial(_theory_fault, fit)
    if contract.capabilities_of(fit).path and contract.has_parameter(fit, "lam"):
        checks["path"] = partial(_path_fault, fit, example)
    return checks


def _array_fault(values: Any, shape: tuple[int, ...]) -> str | None:
    if np.shape(values) != shape:
        return f"returns the shape {np.shape(values)} where {shape} is needed"
    if not np.isfinite(np.asarray(values)).all():
        return "returns NaN or infinity"
    return None


def _prediction_fault(predict: Callable[[Array], Any], X: Array, width: int) -> str | None:
    return _array_fault(predict(X), (len(X), width))


def _circuit_fault(fit: Any, X: Array) -> str | None:
    Z = contract.circuit_of(fit).dense()
    if fault := _array_fault(Z, (_N_CHANNELS, _N_CHANNELS)):
        return fault
    if not hasattr(fit, "transform"):
        return None
    transformed = np.asarray(fit.transform(X))
    if transformed.shape != X.shape:
        return None  # The check of transform says so.
    # A model may rescale each stimulus or centre its output, so only the patterns are compared.
    for pattern, expected in zip(transformed, X @ Z.T, strict=True):
        if not abs(np.corrcoef(pattern, expected)[0, 1]) > 0.999:
            return "does not agree with transform, which is X Zᵀ"
    return None


def _theory_fault(fit: Any) -> str | None:
    if not isinstance(contract.theory_of(fit), contract.Theory):
        return "is not a connfit.Theory"
    return None


def _path_fault(fit: Any, example: _Example) -> str | None:
    lams = np.array([float(fit.lam)])
    (along_path,) = contract.fitted_along(clone(fit), lams, example.X, example.y, None)
    predicted = np.asarray(along_path.predict_similarity(example.X_new))
    expected = np.asarray(fit.predict_similarity(example.X_new))
    if not np.abs(predicted - expected).max() <= 0.01 * np.abs(expected).max():
        return "gives another model than fit does at the same λ"
    return None
