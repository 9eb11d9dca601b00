"""What connfit asks of a model. No other code asks which class a model is.

A model is a scikit-learn estimator with:

- ``fit(X, y)``, for stimuli × input channels and stimuli × output channels;
- ``predict_similarity(X)``, the predicted output similarity of those stimuli;
- ``transform(X)``, their responses after the circuit;
- its circuit Z: ``circuit()``, which returns a ``Circuit``, or the dense ``connectivity_``.

A run sets the parameters ``n_components``, ``target`` and ``solver`` if there are such, and uses
``fit(X, y, blocks)`` for several trials. A search or a stored pipeline has ``predict`` if its model
has. All else that a model can do is in its ``Capabilities``.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from connfit._arrays import Array
from connfit.errors import InputError
from connfit.solvers.circuit import Circuit

# A subclass that overrides one of these methods, or a private one, may be another model.
_BEHAVIOUR = (
    "fit",
    "transform",
    "predict_similarity",
    "predict_responses",
    "circuit",
    "connectivity_",
)
# These capabilities fit a model without calling its ``fit``, so they would bypass such a subclass.
_SHORTCUTS = ("path", "similarity_path")
# These may be false of it.
_CLAIMS = (
    "needs_channels",
    "description",
    "advice",
    "theory",
    "predict_responses",
    "predict_anchored",
    "predict_by_modes",
)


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


@dataclass(frozen=True, eq=False, kw_only=True)
class Capabilities:
    """What a model can do beyond the four things that every model does.

    A model returns this from ``capabilities()``. One without that method is described by those of
    its attributes and methods that have these names.

    A subclass inherits all of this, unless it overrides ``fit``, a prediction, the circuit or a
    private method. It may then be another model, so it loses its parent's ``theory``, optional
    predictions, ``description`` and ``advice``, and is taken to need channels. If its overrides
    change no result, as when they only log, set ``fits_like_parent = True`` in its class to keep
    them. It never inherits ``path`` or ``similarity_path``, so its own ``fit`` makes every fit.

    Attributes:
        predicts: ``"responses"`` if it is fitted to the responses of matched channels, and so is
            chosen by how well it predicts them.
        lam_power: the power of the data's unit with which λ scales.
        needs_channels: false if its predicted similarity depends on X only through X Xᵀ, so that
            the input can be a similarity matrix.
        adjusted_input: true if ``preprocess="auto"`` should compress its input and add a constant
            column; false if it fits these itself, or needs each column to be a channel.
        description: what was fitted and how, for a paper's methods: a phrase that can follow
            "we fitted".
        advice: a sentence on when to pick this model.
        check_params: raises ``InputError`` for a bad parameter, before any fit.
        search_grid: takes the run's grid of λ, and returns the values to try for each searched
            parameter, simplest first. Without it, ``lam`` is searched if the model has one.
        path: takes X, y, lams and blocks, and yields a fitted copy for each λ.
        similarity_path: takes those and X_test, and yields the similarity predicted for X_test at
            each λ, closely enough to score that λ. It may leave the model half fitted.
        theory: returns a ``Theory`` of why the fitted circuit looks as it does.
        predict_responses: the predicted output responses to X.
        predict_anchored: the predicted similarity of X to each training row's recorded output.
        predict_by_modes: takes X and counts, and yields the similarity with so many modes kept.
        reported: returns fitted numbers by name; each becomes the metric ``fit_NAME``.
        sign_losses: returns the boxed loss for each count of signs, if the fit minimised that.
    """

    predicts: str = "similarity"
    lam_power: int = 4
    needs_channels: bool = True
    adjusted_input: bool = False
    description: str = ""
    advice: str = ""
    check_params: Callable[[], None] | None = None
    search_grid: Callable[[Array], Mapping[str, Sequence[Any]]] | None = None
    path: Callable[..., Iterable[Any]] | None = None
    similarity_path: Callable[..., Iterable[Array]] | None = None
    theory: Callable[[], Theory] | None = None
    predict_responses: Callable[..., Array] | None = None
    predict_anchored: Callable[[Array], Array] | None = None
    predict_by_modes: Callable[[Array, Sequence[int]], Iterable[Array]] | None = None
    reported: Callable[[], Mapping[str, float]] = dict
    sign_losses: Callable[[], dict[str, float]] = dict

    @classmethod
    def of(cls, model: Any, **stated: Any) -> Self:
        """What is stated, and the model's attributes that are named like a capability."""
        for field in fields(cls):
            if hasattr(model, field.name):
                stated[field.name] = getattr(model, field.name)
        return cls(**stated)


def capabilities_of(model: Any) -> Capabilities:
    """What the model can do, without what it inherits from a parent that it may differ from."""
    stated = model.capabilities() if hasattr(model, "capabilities") else Capabilities.of(model)
    lost = [name for name in _SHORTCUTS + _CLAIMS if _is_lost(type(model), name)]
    if stated.predicts == "responses" and "predict_responses" in lost:
        # For a model that is fitted to responses, these are no option but its main prediction.
        lost.remove("predict_responses")
    return replace(stated, **{name: getattr(Capabilities, name) for name in lost})


def _is_lost(model_class: type, capability: str) -> bool:
    """Whether a capability comes from a class whose behaviour a subclass has overridden."""
    lineage = model_class.__mro__
    describers = [cls for cls in lineage if "capabilities" in vars(cls)]
    behaviour: tuple[str, ...] = _BEHAVIOUR
    if capability in _SHORTCUTS:
        # A ``capabilities`` that extends a parent's hands on that parent's shortcuts.
        describers = describers[-1:]
        behaviour += ("path",)

    overridden: set[str] = set()
    for cls in lineage:
        if capability in vars(cls) or cls in describers:
            return any(hasattr(cls, name) for name in overridden)
        if capability in _CLAIMS and vars(cls).get("fits_like_parent"):
            continue
        for name, value in vars(cls).items():
            is_private = name.startswith("_") and not name.startswith("__")
            if name in behaviour or (is_private and inspect.isfunction(value)):
                overridden.add(name)
    return False


def has_parameter(model: Any, name: str) -> bool:
    """Whether the model's constructor takes this parameter."""
    return name in model.get_params(deep=False)


def fits_responses(model: Any) -> bool:
    """Whether the model is fitted to the responses of matched channels."""
    return capabilities_of(model).predicts == "responses"


def target_of(model: Any) -> str:
    """What the model takes as y: ``"responses"``, or ``"precomputed"`` for their similarity."""
    return getattr(model, "target", "responses")


def target_scale(model: Any) -> float:
    """The factor that the fit put on the similarity that it was given."""
    return getattr(model, "target_scale_", 1.0)


def search_grid(model: Any, lams: Array) -> dict[str, Sequence[Any]]:
    """The values to try for each of the model's searched parameters, given a grid of λ."""
    if own_grid := capabilities_of(model).search_grid:
        return dict(own_grid(lams))
    return {"lam": list(lams)} if has_parameter(model, "lam") else {}


def response_predictor(model: Any) -> Callable[[Any], Array] | None:
    """The model's ``predict`` or else its ``predict_responses``, if it has either."""
    if target_of(model) != "responses":
        return None
    return getattr(model, "predict", None) or capabilities_of(model).predict_responses


def theory_of(model: Any) -> Theory:
    """What a fitted model says about its own circuit, which may be nothing."""
    theory = capabilities_of(model).theory
    return Theory() if theory is None else theory()


def circuit_of(model: Any) -> Circuit:
    """Z from ``circuit`` or ``connectivity_``, whichever the model's class defined last."""
    for cls in type(model).__mro__:
        if "circuit" in vars(cls):
            return model.circuit()
        if "connectivity_" in vars(cls):
            break
    Z = np.asarray(getattr(model, "connectivity_", np.nan), dtype=float)
    if Z.ndim != 2 or Z.shape[0] != Z.shape[1] or not np.isfinite(Z).all():
        raise InputError(
            f"{type(model).__name__} gives no circuit. Give it a circuit method, or set "
            "connectivity_ in fit to the square array Z, with finite entries."
        )
    return Circuit.of(Z)


def fit_copy(model: Any, params: Mapping[str, Any], X: Any, y: Any, blocks: Any = None) -> Any:
    """A copy of the model, fitted with these parameters."""
    model = clone(model).set_params(**params)
    return model.fit(X, y) if blocks is None else model.fit(X, y, blocks=blocks)


def fitted_along(model: Any, lams: Array | None, X: Array, y: Array, blocks: Any) -> Iterator[Any]:
    """A fitted copy for each λ in turn; or just one, for a model whose λ is not searched."""
    if lams is None:
        return iter([fit_copy(model, {}, X, y, blocks)])
    if path := capabilities_of(model).path:
        return iter(path(X, y, lams, blocks=blocks))
    return (fit_copy(model, {"lam": float(lam)}, X, y, blocks) for lam in lams)


def unwrap(model: Any, X: Any = None) -> tuple[Any, Any]:
    """The fitted model inside any searches and pipelines, and X as it reaches that model."""
    if isinstance(model, Pipeline):
        return unwrap(model[-1], None if X is None else preprocessed(model, X))
    check_is_fitted(model)
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_, X)
    return model, X


def constant_columns(model: Any) -> int:
    """How many of the last columns of a fitted circuit's input are constants, and not channels.

    A preprocessing step that appends such columns counts them in ``n_constant_columns_``.
    """
    if isinstance(model, Pipeline):
        return sum(constant_columns(step) for _, step in model.steps)
    if hasattr(model, "best_estimator_"):
        return constant_columns(model.best_estimator_)
    return getattr(model, "n_constant_columns_", 0)


def preprocessed(pipeline: Pipeline, X: Any) -> Any:
    """X as it reaches the pipeline's last step."""
    for _, step in pipeline.steps[:-1]:
        if step not in (None, "passthrough"):
            X = step.transform(X)
    return X


def require_methods(model: Any, check_parameters: bool = True) -> None:
    """Refuse, before any fit, an object that cannot be a model."""
    if isinstance(model, type | str):
        raise InputError(f"Give an instance of a model, such as FreeConnectivity(), not {model!r}.")
    if isinstance(model, Pipeline) or has_inner_model(model):
        raise InputError(
            f"Give the model itself, not a {type(model).__name__} around it: the search is done "
            "for you. In a pipeline, make ConnectivityCV the last step."
        )
    needed = ["get_params", "fit", "predict_similarity"]
    if fits_responses(model):
        needed.append("predict_responses")
    if missing := [name for name in needed if not hasattr(model, name)]:
        raise InputError(
            f"{type(model).__name__} lacks {', '.join(missing)}. A model is a scikit-learn "
            "estimator with fit, predict_similarity, transform and its circuit; "
            "connfit.check_model names all that is missing."
        )
    if check_parameters and (check := capabilities_of(model).check_params):
        check()


def has_inner_model(model: Any) -> bool:
    """Whether this is a search, which leaves its result in ``best_estimator_``."""
    return hasattr(model, "estimator") and hasattr(model, "cv")
