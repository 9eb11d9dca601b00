"""A check that users run on a model of their own."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import clone

from connfit._arrays import Array
from connfit.errors import InputError
from connfit.estimators import contract

_N_TRAIN, _N_CHANNELS = 14, 6
_OPTIONAL = {
    "path": "a quicker search over λ",
    "theory": "the post's claims about its modes",
    "predict_responses": "scores of its predicted responses",
    "predict_by_modes": "held-out R² against the number of modes",
}


def check_model(model: Any) -> list[str]:
    """Fit a model to a small simulated panel, and hold it to connfit's model contract.

    Returns:
        The optional parts that it lacks, each with what that part would add to a run.

    Raises:
        InputError: naming every required part that is missing or wrong.
    """
    if faults := list(_faults(model)):
        listed = "".join(f"\n- {fault}" for fault in faults)
        raise InputError(f"{type(model).__name__} does not meet the model contract:{listed}")
    X, y, _ = _panel(model)
    capabilities = contract.capabilities_of(_first_fit(model, X, y))
    lacking = [
        f"{name}, for {use}" for name, use in _OPTIONAL.items() if not getattr(capabilities, name)
    ]
    if not contract.has_parameter(model, "target"):
        lacking.append("a target parameter, for an output that is a matrix, and for trials=joint")
    if "blocks" not in inspect.signature(model.fit).parameters:
        lacking.append("fit(X, y, blocks), for trials=joint")
    return lacking


def _faults(model: Any) -> Iterator[str]:
    if isinstance(model, type):
        yield f"Give an instance, {model.__name__}(), and not the class."
        return
    needs = {
        "get_params": "inherit from sklearn.base.BaseEstimator",
        "fit": "fit(X, y) learns the circuit and returns self",
        "predict_similarity": "predict_similarity(X) returns stimuli × stimuli",
        "transform": "transform(X) returns the circuit's responses",
    }
    if contract.fits_responses(model):
        needs["predict_responses"] = "a model with predicts='responses' is chosen by them"
    yield from (
        f"It lacks {name}: {why}." for name, why in needs.items() if not hasattr(model, name)
    )
    if (predicts := contract.capabilities_of(model).predicts) not in ("similarity", "responses"):
        yield f"predicts must be 'similarity' or 'responses', not {predicts!r}."
    if not (hasattr(model, "get_params") and hasattr(model, "fit")):
        return
    X, y, new = _panel(model)
    try:
        fit = _first_fit(model, X, y)
    except Exception as error:
        yield f"It cannot be cloned and fitted with its grid's first values: {error!r}."
        return
    if fit is None:
        yield "fit must return self."
        return
    yield from _wrong_predictions(fit, X, y, new)


def _panel(model: Any) -> tuple[Array, Array, Array]:
    """Training inputs, their target, and new inputs."""
    rng = np.random.default_rng(0)
    X = rng.random((_N_TRAIN + 3, _N_CHANNELS))
    y = (X - 0.3 * X.mean(axis=1, keepdims=True) + 0.05 * rng.normal(size=X.shape))[:_N_TRAIN]
    return X[:_N_TRAIN], y @ y.T if contract.target_of(model) == "precomputed" else y, X[_N_TRAIN:]


def _first_fit(model: Any, X: Array, y: Array) -> Any:
    grid = contract.search_grid(clone(model), np.array([10.0, 1.0]))
    if unknown := [name for name in grid if name not in model.get_params()]:
        raise InputError(f"search_grid names {', '.join(unknown)}, which is not a parameter")
    return contract.fit_copy(model, {name: next(iter(grid[name])) for name in grid}, X, y)


def _wrong_predictions(fit: Any, X: Array, y: Array, new: Array) -> Iterator[str]:
    shapes = {
        "predict_similarity": (len(new), len(new)),
        "transform": new.shape,
        "predict_responses": (len(new), y.shape[1]),
        "predict_anchored": (len(new), len(X)),
    }
    if contract.target_of(fit) == "precomputed":
        del shapes["predict_responses"]
    checks: dict[str, Callable[[], str | None]] = {
        name: lambda name=name, shape=shape: _wrong_array(getattr(fit, name)(new), shape)  # type: ignore[misc]
        for name, shape in shapes.items()
        if hasattr(fit, name)
    }
    checks["Its circuit"] = lambda: _wrong_circuit(fit, new)
    checks["theory"] = lambda: (
        None if isinstance(contract.theory_of(fit), contract.Theory) else "is not a connfit.Theory"
    )
    if contract.capabilities_of(fit).path and contract.has_parameter(fit, "lam"):
        checks["path"] = lambda: _wrong_path(fit, X, y, new)
    for name, check in checks.items():
        try:
            if fault := check():
                yield f"{name} {fault}."
        except Exception as error:
            yield str(error) if isinstance(error, InputError) else f"{name} raised {error!r}."


def _wrong_array(values: Any, shape: tuple[int, ...]) -> str | None:
    if np.shape(values) != shape:
        return f"returns the shape {np.shape(values)} where {shape} is needed"
    return None if np.isfinite(np.asarray(values)).all() else "returns NaN or infinity"


def _wrong_circuit(fit: Any, new: Array) -> str | None:
    Z = contract.circuit_of(fit).dense()
    if fault := _wrong_array(Z, (_N_CHANNELS, _N_CHANNELS)):
        return fault
    if not hasattr(fit, "transform") or np.shape(outputs := fit.transform(new)) != new.shape:
        return None
    # A model may rescale each stimulus or centre its output, so only the patterns are compared.
    ours, theirs = np.asarray(outputs), new @ Z.T
    agreement = [abs(np.corrcoef(a, b)[0, 1]) for a, b in zip(ours, theirs, strict=True)]
    return None if min(agreement) > 0.999 else "does not agree with transform, which is X Zᵀ"


def _wrong_path(fit: Any, X: Array, y: Array, new: Array) -> str | None:
    (along,) = contract.fitted_along(clone(fit), np.array([float(fit.lam)]), X, y, None)
    ours, theirs = (np.asarray(each.predict_similarity(new)) for each in (along, fit))
    close = np.abs(ours - theirs).max() <= 0.01 * np.abs(theirs).max()
    return None if close else "gives another model than fit does at the same λ"
