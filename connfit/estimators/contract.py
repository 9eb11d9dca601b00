"""What connfit asks of a model, and what it assumes where a model does not say.

A model is a scikit-learn estimator with:

- ``fit(X, y)``, for stimuli × input channels and stimuli × output channels;
- ``predict_similarity(X)``, the predicted output similarity of those stimuli;
- ``transform(X)``, their responses after the circuit;
- its circuit Z: ``circuit()``, which returns a ``Circuit``, or the dense ``connectivity_``.

It may also have:

- ``search_grid(lams)``: the values to try for each searched parameter, simplest first, given the
  run's grid of λ. Without it, ``lam`` is searched if the model has one, and else nothing.
- ``lam_power``: the power of the data's unit with which λ scales; 4 by default.
- ``predicts = "responses"``, if it is fitted to the responses of matched channels, and so is
  chosen by how well it predicts them. The default is ``"similarity"``.
- ``predict_responses(X)``: the predicted output responses.
- ``predict_anchored(X)``: the predicted similarity to each training row's recorded output.
- ``predict_by_modes(X, counts)``: the predicted similarity with only so many modes kept.
- ``path(X, y, lams, blocks)``: a fitted copy for each λ, more quickly than separate fits.
- ``theory()``: a ``Theory`` of why the fitted circuit looks as it does.
- ``reported()``: fitted numbers to log, by name; each becomes the metric ``fit_NAME``.
- ``advice``: a sentence on when to pick this model.
- the parameters ``n_components``, ``target`` and ``solver``, which a run then sets, and
  ``fit(X, y, blocks)`` for several trials.

The rest of connfit reads all this through the functions below, and never asks for a class.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from connfit._arrays import Array
from connfit.errors import InputError
from connfit.solvers.circuit import Circuit


@dataclass(frozen=True, eq=False)
class Equations:
    """What holds at a model's optimum, in terms of its residual E = predicted − observed.

    Attributes:
        change_of_gain: the change in gain that each eigenvalue μ of XᵀEX implies.
        eigenvalue: the μ that a mode of each weight must have.
        squared_weight: what a mode of each weight adds to ZᵀZ.
        lam: λ, if the loss is the post's. The gains then have a law, and the modes a closed form.
        mode_ridge: the weight of the penalty on what the modes add to ZᵀZ, as a multiple of λ.
        whole_circuit: true if Z = (I + (2/λ)XᵀEX)⁻¹; false if only its gains obey that law.
        residual: for a model that does not act on X and E as they are, a function that takes X
            and C, and returns the two arrays to use in their place.
    """

    change_of_gain: Callable[[Array], Array]
    eigenvalue: Callable[[Array], Array]
    squared_weight: Callable[[Array], Array]
    lam: float | None = None
    mode_ridge: float = 0.25
    whole_circuit: bool = False
    residual: Callable[[Array, Array], tuple[Array, Array]] | None = None


@dataclass(frozen=True, eq=False)
class Theory:
    """What a fitted model says about its own circuit. A model without one says nothing.

    Attributes:
        imposes: what the model builds in, and so cannot have found: any of ``symmetry``,
            ``two_terms``, ``unit_diagonal``, ``eigenvectors`` and ``orthogonal_modes``.
        tests_symmetry: true if nothing in the fit makes Z symmetric.
        parts: the model's own diagonal and leading modes, for a number of modes. Without this,
            the parts come from decomposing Z.
        resting_gain: the gain of a direction that the circuit leaves alone.
        equations: its conditions of optimality, against which a run checks the post's argument.
    """

    imposes: frozenset[str] = frozenset()
    tests_symmetry: bool = False
    parts: Callable[[int], Circuit] | None = None
    resting_gain: float = 1.0
    equations: Equations | None = None


def declared(model: Any, name: str, since: str = "fit") -> Callable[..., Any] | None:
    """A method of the model, unless it was inherited from before ``since`` was overridden.

    A subclass with a ``fit`` of its own is another model, of which its parent's ``path`` and
    ``theory`` are not true. To keep one, the subclass names it: ``theory = Parent.theory``.
    """
    for cls in type(model).__mro__:
        if name in vars(cls):
            return getattr(model, name, None)
        if since in vars(cls):
            return None
    return None


def offers(model: Any, name: str) -> bool:
    """Whether the model has one of the optional ``predict_*`` methods, as its own.

    A model that is fitted to responses always predicts them, also by inheritance.
    """
    needed = name == "predict_responses" and fits_responses(model)
    return hasattr(model, name) if needed else declared(model, name) is not None


def has_parameter(model: Any, name: str) -> bool:
    return name in model.get_params(deep=False)


def fits_responses(model: Any) -> bool:
    return getattr(model, "predicts", "similarity") == "responses"


def lam_power(model: Any) -> int:
    return getattr(model, "lam_power", 4)


def target_of(model: Any) -> str:
    return getattr(model, "target", "responses")


def target_scale(model: Any) -> float:
    """The factor that the fit put on the similarity that it was given."""
    return getattr(model, "target_scale_", 1.0)


def search_grid(model: Any, lams: Array) -> dict[str, Sequence[Any]]:
    if hasattr(model, "search_grid"):
        return dict(model.search_grid(lams))
    return {"lam": list(lams)} if has_parameter(model, "lam") else {}


def theory_of(model: Any) -> Theory:
    theory = declared(model, "theory")
    return theory() if theory else Theory()


def circuit_of(model: Any) -> Circuit:
    circuit = declared(model, "circuit", since="connectivity_")
    if circuit:
        return circuit()
    Z = np.asarray(getattr(model, "connectivity_", np.nan), dtype=float)
    if Z.ndim != 2 or Z.shape[0] != Z.shape[1] or not np.isfinite(Z).all():
        raise InputError(
            f"{type(model).__name__} gives no circuit. Give it a circuit method, or set "
            "connectivity_ in fit to the square array Z, with finite entries."
        )
    return Circuit.of(Z)


def fitted(model: Any, params: Mapping[str, Any], X: Any, y: Any, blocks: Any = None) -> Any:
    """A copy of the model, fitted with these parameters."""
    model = clone(model).set_params(**params)
    return model.fit(X, y) if blocks is None else model.fit(X, y, blocks=blocks)


def fitted_along(model: Any, lams: Array | None, X: Array, y: Array, blocks: Any) -> Iterator[Any]:
    """A fitted copy for each λ in turn; or just one, for a model whose λ is not searched."""
    if lams is None:
        return iter([fitted(model, {}, X, y, blocks)])
    if path := declared(model, "path"):
        return iter(path(X, y, lams, blocks=blocks))
    return (fitted(model, {"lam": float(lam)}, X, y, blocks) for lam in lams)


def unwrap(model: Any, X: Any = None) -> tuple[Any, Any]:
    """The fitted model inside any searches and pipelines, and X as it reaches that model."""
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1] if X is not None else ():
            X = X if step in (None, "passthrough") else step.transform(X)
        return unwrap(model[-1], X)
    check_is_fitted(model)
    return unwrap(model.best_estimator_, X) if hasattr(model, "best_estimator_") else (model, X)


def require_methods(model: Any, check_parameters: bool = True) -> None:
    """Refuse, before any fit, an object that cannot be a model."""
    if isinstance(model, type | str):
        raise InputError(f"Give an instance of a model, such as FreeConnectivity(), not {model!r}.")
    if isinstance(model, Pipeline) or has_inner_model(model):
        raise InputError(
            f"Give the model itself, not a {type(model).__name__} around it: the preprocessing and "
            "the search are done for you. To use a pipeline, make ConnectivityCV its last step."
        )
    needed = (
        "get_params",
        "fit",
        "predict_similarity",
        *["predict_responses"] * fits_responses(model),
    )
    if missing := [name for name in needed if not hasattr(model, name)]:
        raise InputError(
            f"{type(model).__name__} lacks {', '.join(missing)}. A model is a scikit-learn "
            "estimator with fit, predict_similarity, transform and its circuit; "
            "connfit.check_model names all that is missing."
        )
    if check_parameters and (check := getattr(model, "_check_params", None)):
        check()


def has_inner_model(model: Any) -> bool:
    """Whether this is a search, which leaves its result in ``best_estimator_``."""
    return hasattr(model, "estimator") and hasattr(model, "cv")
