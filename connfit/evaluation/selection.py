"""Search a grid of parameters: score each point on some folds, and choose one."""

import inspect
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone

from connfit._arrays import Array
from connfit._checks import check_choice, check_positive
from connfit._progress import Tick, no_tick
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators import contract
from connfit.evaluation.folds import Fold, Sample
from connfit.evaluation.lam_grid import PLATEAU, LamGrid, choose
from connfit.evaluation.parallel import parallel_map


@dataclass(frozen=True, eq=False)
class Grid:
    """The points to try: each candidate, simplest first, at each λ.

    A candidate is one setting of the searched parameters other than λ. The λ decrease, and there
    are none for a model whose λ is not searched.
    """

    candidates: list[dict[str, Any]]
    lams: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.candidates), max(len(self.lams), 1)

    def point(self, candidate: int, index: int) -> dict[str, Any]:
        lam = {"lam": float(self.lams[index])} if len(self.lams) else {}
        return self.candidates[candidate] | lam


@dataclass(frozen=True, eq=False)
class Search:
    """A model, the λ grid that it is offered, and values for any other parameters to search."""

    model: Any
    lam_grid: LamGrid = field(default_factory=LamGrid)
    more: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    @property
    def uses_lam_grid(self) -> bool:
        own = contract.capabilities_of(self.model).search_grid
        return contract.has_parameter(self.model, "lam") or own is not None

    def grid(self, sample: Sample) -> Grid:
        lams = np.empty(0)
        if self.uses_lam_grid:
            can = contract.capabilities_of(self.model)
            lams = self.lam_grid.build(sample.X, sample.n_blocks, can.lam_power, can.needs_channels)
        searched = contract.search_grid(self.model, lams) | dict(self.more)
        for name, values in searched.items():
            what = f"A searched parameter of {type(self.model).__name__}"
            check_choice(what, name, self.model.get_params())
            if isinstance(values, str) or not np.iterable(values) or not len(values):
                raise InputError(f"Give a list of values to try for {name}, not {values!r}.")
        if "lam" in searched:
            for lam in searched["lam"]:
                check_positive("Each λ", lam)
            lams = np.unique(np.array(searched.pop("lam"), dtype=float))[::-1]
        else:
            lams = np.empty(0)
        points = product(*searched.values())
        return Grid([dict(zip(searched, point, strict=True)) for point in points], lams)


def given_lam(model: Any) -> float | None:
    """The λ that the user gave a model, if any. Only the default object itself is not one."""
    default = inspect.signature(type(model)).parameters.get("lam")
    if default is None or isinstance(model.lam, str) or model.lam is default.default:
        return None
    return model.lam


def default_lam_note(model: Any) -> str | None:
    """What became of a number that equals the class's default λ.

    Python may share one object between equal constants, and a pickle copies the default, so
    ``given_lam`` can mistake this one value.
    """
    default = inspect.signature(type(model)).parameters.get("lam")
    if default is None or not isinstance(model.lam, Real) or model.lam != default.default:
        return None
    start = f"λ = {model.lam:g} is {type(model).__name__}'s default"
    if given_lam(model) is None:
        return f"{start}, so λ was searched. To keep that value, pass lam_grid={model.lam:g}."
    return f"{start}, but was given, so it was kept. To search λ, pass lam_grid='auto'."


@dataclass(frozen=True, eq=False)
class Selection:
    """Pooled held-out R² for each candidate (rows) and λ (columns), and the choice made.

    ``place`` is where the chosen λ lies on its curve; see ``lam_grid.choose``.
    """

    candidates: list[dict[str, Any]]
    lams: Array
    scores: Array
    unseen_scores: Array
    candidate: int = 0
    index: int = 0
    place: str = "fixed"

    @property
    def params(self) -> dict[str, Any]:
        return Grid(self.candidates, self.lams).point(self.candidate, self.index)

    @property
    def lam(self) -> float | None:
        return self.params.get("lam")

    @property
    def searched(self) -> list[str]:
        """The parameters for which there was a choice."""
        first = self.candidates[0]
        others = [name for name in first if any(c[name] != first[name] for c in self.candidates)]
        return ["lam", *others] if len(self.lams) > 1 else others


def select(
    model: Any, grid: Grid, folds: Iterable[Fold], n_jobs: int | None = None, tick: Tick = no_tick
) -> Selection:
    """Choose by R² pooled over the folds: of the responses if the model is fitted to those, and
    else of the similarities. Of candidates that score alike, the first is taken."""
    parts = parallel_map(partial(_fold_errors, model, grid), folds, tick, n_jobs)
    if not parts:
        raise InputError("cv gave no folds. Pass a splitter, or a list and not a used generator.")
    observed = [np.concatenate([part[kind][0] for part in parts]) for kind in (0, 1)]
    if not _varies(observed[0]):
        raise InputError(
            "The held-out similarities do not vary, so they cannot be scored. Check the output "
            "responses, or use more stimuli."
        )
    scores, unseen_scores = (
        _pooled(observed[kind], sum(part[kind][1] for part in parts)) for kind in (0, 1)
    )
    ranked = _ranked(scores, type(model).__name__)
    best = ranked.max(axis=1)
    candidate = int(np.argmax(best >= best.max() - PLATEAU))
    index, place = choose(grid.lams, ranked[candidate]) if len(grid.lams) else (0, "fixed")
    return Selection(grid.candidates, grid.lams, scores, unseen_scores, candidate, index, place)


def _fold_errors(model: Any, grid: Grid, fold: Fold) -> list[tuple[Array, Array]]:
    """The observed values and the grid's squared errors: for all that is scored, and for the
    pairs of two held-out stimuli."""
    if contract.fits_responses(model):
        assert fold.responses is not None
        observed = fold.responses
        masks = (~np.isnan(observed), np.zeros(observed.shape, dtype=bool))
    else:
        observed, masks = fold.observed, (fold.scored, fold.unseen)
    errors, scale = np.empty((2, *grid.shape)), 1.0
    lams = grid.lams if len(grid.lams) else None
    for row, params in enumerate(grid.candidates):
        candidate = clone(model).set_params(**params)
        for column, (predicted, scale) in enumerate(_predictions(candidate, lams, fold)):
            squares = (np.asarray(predicted) - scale * observed) ** 2
            errors[:, row, column] = [squares[mask].sum() for mask in masks]
    return [(scale * observed[mask], error) for mask, error in zip(masks, errors, strict=True)]


def _predictions(model: Any, lams: Array | None, fold: Fold) -> Iterator[tuple[Any, float]]:
    """What the model predicts at each λ, and the factor that it put on what it was fitted to."""
    train, similarities = fold.train, not contract.fits_responses(model)
    shortcut = contract.capabilities_of(model).similarity_path
    if similarities and lams is not None and shortcut:
        for predicted in shortcut(train.X, train.y, lams, train.blocks, fold.X_test):
            yield predicted, contract.target_scale(model)
        return
    for fit in contract.fitted_along(model, lams, train.X, train.y, train.blocks):
        if similarities:
            yield fit.predict_similarity(fold.X_test), contract.target_scale(fit)
        else:
            yield fit.predict_responses(fold.X_test), 1.0


def _varies(observed: Array) -> bool:
    return len(observed) > 1 and np.ptp(observed) > 1e-12 * np.abs(observed).max()


def _pooled(observed: Array, errors: Any) -> Array:
    if not _varies(observed):
        return np.full(errors.shape, np.nan)
    scores = 1 - errors / np.sum((observed - observed.mean()) ** 2)
    return np.where(np.isfinite(scores), scores, np.nan)


def _ranked(scores: Array, name: str) -> Array:
    """The scores, with any that could not be computed ranked last."""
    failed = np.isnan(scores)
    if failed.all():
        raise InputError(
            f"{name} predicted NaN or infinity at every point of its grid. Check its fit, with "
            "connfit.check_model, or give it another grid."
        )
    if failed.any():
        warnings.warn(
            f"{name} predicted NaN or infinity at {failed.sum()} of the {failed.size} points of "
            "its grid. They were left out of the choice.",
            ConnfitWarning,
            stacklevel=4,
        )
    return np.where(failed, -np.inf, scores)
