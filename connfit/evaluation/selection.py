"""Search a grid of parameters: score each point on some folds, and choose one."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from connfit._arrays import Array
from connfit._checks import check_choice, check_positive
from connfit._progress import Tick, no_tick
from connfit._validation import check_fittable
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators import contract
from connfit.evaluation.folds import Fold, TrainingSet
from connfit.solvers.subspace import leading_singular_values
from connfit.solvers.threads import threads_for

# Scores this close to the best count as level with it.
PLATEAU = 1e-3


@dataclass(frozen=True)
class LamGrid:
    """Either given ``values``, or ``per_decade`` values over the range in which λ matters.

    λ scales as a power of the data's unit: the fourth for a model fitted to similarities, and the
    second for one fitted to responses. ``relative`` values are multiples of that power of s₁, the
    top singular value of X.

    The automatic range starts where Z is nearly I, and ends where the penalty no longer binds. For
    similarities, it runs from 10·s₁⁴ to a hundredth of the median singular value's fourth power,
    and, if the model acts ``by_channel``, a decade lower for each tenfold excess of channels over
    stimuli. For responses, it runs from 1000·s₁² to a hundredth of the smallest singular value's
    square. Singular values that may be rounding error are not counted.
    """

    values: Sequence[float] | None = None
    per_decade: float = 2
    relative: bool = False

    def __post_init__(self) -> None:
        check_positive("per_decade", self.per_decade)
        values: Any = self.values
        if values is None:
            return
        if isinstance(values, str) or not np.iterable(values) or not list(values):
            raise InputError(f"The λ grid must be 'auto' or a list of numbers, not {values!r}.")
        for value in values:
            check_positive("Each λ", value)

    def build(self, X: Array, n_pairs: int = 1, power: int = 4, by_channel: bool = True) -> Array:
        """The grid for a training input of ``n_pairs`` stacked trials, in decreasing order."""
        check_choice("The power with which λ scales (lam_power)", power, (2, 4))
        if self.values is not None and not self.relative:
            return _decreasing(self.values)
        check_fittable(X)
        s = leading_singular_values(X) / np.sqrt(n_pairs)
        if self.values is not None:
            return s[0] ** power * _decreasing(self.values)
        shares = s[: len(X) // n_pairs] / s[0]
        # The ends of the range are powers of ten.
        if power == 2:
            highest = 3
            lowest = np.clip(np.floor(2 * np.log10(shares[-1])) - 2, -10, -3)
        else:
            # A gain acts on one channel alone, so the more channels, the less λ holds it.
            channels_per_stimulus = X.shape[1] * n_pairs / len(X) if by_channel else 1
            excess = np.floor(np.log10(max(channels_per_stimulus, 1)))
            highest = 1
            lowest = np.clip(np.round(4 * np.log10(np.median(shares))) - 2 - excess, -10, -4)
        count = round((highest - lowest) * self.per_decade) + 1
        return s[0] ** power * np.logspace(highest, lowest, max(count, 2))


def lam_unit(model: Any, train: TrainingSet) -> float:
    """The power of X's top singular value in which the model's λ is measured."""
    power = contract.capabilities_of(model).lam_power
    return float(LamGrid([1.0], relative=True).build(train.X, train.n_blocks, power)[0])


def _decreasing(lams: Sequence[float]) -> Array:
    return np.unique(np.array(lams, dtype=float))[::-1]


def given_lam(model: Any) -> float | None:
    """The λ that the user gave a model, if any. One that equals its class's default is not one."""
    parameter = inspect.signature(type(model)).parameters.get("lam")
    if parameter is None or isinstance(model.lam, str) or model.lam == parameter.default:
        return None
    return model.lam


def default_lam_note(model: Any) -> str | None:
    """Say that a number was not kept as λ, since it equals the default of the model's class."""
    if not contract.has_parameter(model, "lam") or not isinstance(model.lam, Real):
        return None
    if given_lam(model) is not None:
        return None
    return (
        f"λ = {model.lam:g} is {type(model).__name__}'s default, so λ was searched. To keep that "
        f"value, pass lam_grid={model.lam:g}."
    )


@dataclass(frozen=True, eq=False)
class SearchPoints:
    """The points to try: each candidate, simplest first, at each λ.

    A candidate is one setting of the searched parameters other than λ. The λ decrease, and there
    are none for a model whose λ is not searched.
    """

    candidates: list[dict[str, Any]]
    lams: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.candidates), max(len(self.lams), 1)

    @property
    def offers_choice(self) -> bool:
        return self.shape != (1, 1)

    def point(self, candidate: int, index: int) -> dict[str, Any]:
        """The parameters of one candidate, at the λ with this index."""
        lam = {"lam": float(self.lams[index])} if len(self.lams) else {}
        return self.candidates[candidate] | lam


@dataclass(frozen=True, eq=False)
class Search:
    """A model, the λ grid that it is offered, and values for any ``more`` parameters to search."""

    model: Any
    lam_grid: LamGrid = field(default_factory=LamGrid)
    more: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    @property
    def uses_lam_grid(self) -> bool:
        has_own_grid = contract.capabilities_of(self.model).search_grid is not None
        return has_own_grid or contract.has_parameter(self.model, "lam")

    def grid(self, train: TrainingSet) -> SearchPoints:
        """The points to try for this training set, whose size sets the range of λ."""
        offered = np.empty(0)
        if self.uses_lam_grid:
            capabilities = contract.capabilities_of(self.model)
            offered = self.lam_grid.build(
                train.X, train.n_blocks, capabilities.lam_power, capabilities.needs_channels
            )
        searched = contract.search_grid(self.model, offered) | dict(self.more)
        for name, values in searched.items():
            role = f"A searched parameter of {type(self.model).__name__}"
            check_choice(role, name, self.model.get_params())
            if isinstance(values, str) or not np.iterable(values) or not len(values):
                raise InputError(f"Give a list of values to try for {name}, not {values!r}.")
        lams = searched.pop("lam", [])
        for lam in lams:
            check_positive("Each λ", lam)
        settings = product(*searched.values())
        candidates = [dict(zip(searched, setting, strict=True)) for setting in settings]
        return SearchPoints(candidates, _decreasing(lams))


@dataclass(frozen=True, eq=False)
class Selection(SearchPoints):
    """The points that were tried, with their scores and the choice made.

    Attributes:
        scores: the pooled held-out R², candidates × λ.
        unseen_scores: the same for pairs of two held-out stimuli; NaN if there are none.
        candidate, index: the row and the column of the choice.
        place: where the chosen λ lies on its curve; see ``choose_lam``.
    """

    scores: Array
    unseen_scores: Array
    candidate: int = 0
    index: int = 0
    place: str = "fixed"

    @property
    def params(self) -> dict[str, Any]:
        return self.point(self.candidate, self.index)

    @property
    def lam(self) -> float | None:
        return self.params.get("lam")

    @property
    def searched(self) -> list[str]:
        """The parameters for which there was a choice."""
        names = ["lam"] if len(self.lams) > 1 else []
        for name, first in self.candidates[0].items():
            if any(candidate[name] != first for candidate in self.candidates):
                names.append(name)
        return names


def select(
    model: Any,
    grid: SearchPoints,
    folds: Iterable[Fold],
    n_jobs: int | None = None,
    tick: Tick = no_tick,
) -> Selection:
    """Choose by R² pooled over the folds: of the responses if the model is fitted to those, and
    else of the similarities. Of candidates that score alike, the first is taken."""
    by_fold = parallel_map(partial(_fold_errors, model, grid), folds, tick, n_jobs)
    if not by_fold:
        raise InputError("cv gave no folds. Pass a splitter, or a list and not a used generator.")
    scored, unseen = zip(*by_fold, strict=True)
    if not _varies(np.concatenate([errors.observed for errors in scored])):
        raise InputError(
            "The held-out similarities do not vary, so they cannot be scored. Check the output "
            "responses, or use more stimuli."
        )
    scores = _pooled_r2(scored)
    ranked = _failures_last(scores, type(model).__name__)
    best = ranked.max(axis=1)
    candidate = int(np.argmax(best >= best.max() - PLATEAU))
    index, place = choose_lam(grid.lams, ranked[candidate])
    return Selection(
        grid.candidates, grid.lams, scores, _pooled_r2(unseen), candidate, index, place
    )


def choose_lam(lams: Array, scores: Array) -> tuple[int, str]:
    """The index of the λ to use from a decreasing grid, and where on the curve it lies.

    The place is ``fixed``, ``interior``, ``plateau`` (level for a decade or more up to an edge of
    the grid; its largest λ is taken), or ``lower edge`` or ``upper edge`` (still rising there).
    """
    if len(lams) <= 1:
        return 0, "fixed"
    best, end = int(np.argmax(scores)), len(lams) - 1
    level = scores >= scores[best] - PLATEAU
    first = last = best
    while first > 0 and level[first - 1]:
        first -= 1
    while last < end and level[last + 1]:
        last += 1
    if (first == 0 or last == end) and lams[first] / lams[last] > 9.99:
        return first, "plateau"
    if best == 0:
        return best, "upper edge"
    if best == end:
        return best, "lower edge"
    return best, "interior"


def edge_warning(lam: float, place: str) -> str | None:
    """What to tell the user if the best λ may lie outside the grid."""
    if place == "lower edge":
        return (
            f"The best λ, {lam:.3g}, is at the lower edge of the grid, so a weaker penalty may "
            "predict better. Give smaller values with lam_grid=list, or with lams in Python."
        )
    if place == "upper edge":
        return (
            f"The best λ, {lam:.3g}, is at the upper edge of the grid: the nearer the circuit was "
            "kept to the identity, the better it predicted. That is usual if there is no circuit "
            "to find. If you chose the grid yourself, give it larger values."
        )
    return None


def parallel_map(
    work: Callable[[Any], Any], items: Iterable[Any], tick: Tick, n_jobs: int | None = None
) -> list[Any]:
    """The work's result for each item, in order. Workers that share the cores get one each."""
    results = []
    with threads_for(0) if effective_n_jobs(n_jobs) > 1 else nullcontext():
        jobs = (delayed(work)(item) for item in items)
        for result in Parallel(n_jobs, return_as="generator", pre_dispatch="n_jobs")(jobs):
            results.append(result)
            tick()
    return results


class _Errors(NamedTuple):
    """Some observed values of a fold, and the sum of squared errors on them, candidates × λ."""

    observed: Array
    sums: Array


def _fold_errors(model: Any, grid: SearchPoints, fold: Fold) -> tuple[_Errors, _Errors]:
    """The errors on all that is scored, and on the pairs of two held-out stimuli."""
    observed, scored, unseen = fold.observed, fold.scored, fold.unseen
    if contract.fits_responses(model):
        assert fold.responses is not None
        observed = fold.responses
        scored, unseen = ~np.isnan(observed), np.zeros(observed.shape, dtype=bool)
    values, among_unseen = observed[scored], unseen[scored]
    sums, unseen_sums, scale = np.empty(grid.shape), np.empty(grid.shape), 1.0
    lams = grid.lams if len(grid.lams) else None
    for row, params in enumerate(grid.candidates):
        candidate = clone(model).set_params(**params)
        for column, (predicted, scale) in enumerate(_predictions(candidate, lams, fold)):
            squares = (np.asarray(predicted)[scored] - scale * values) ** 2
            sums[row, column] = squares.sum()
            unseen_sums[row, column] = squares[among_unseen].sum()
    return _Errors(scale * values, sums), _Errors(scale * values[among_unseen], unseen_sums)


def _predictions(model: Any, lams: Array | None, fold: Fold) -> Iterator[tuple[Any, float]]:
    """What the model predicts at each λ, and the factor that it put on what it was fitted to."""
    train, fits_responses = fold.train, contract.fits_responses(model)
    shortcut = contract.capabilities_of(model).similarity_path
    if shortcut and lams is not None and not fits_responses:
        for predicted in shortcut(train.X, train.y, lams, train.blocks, fold.X_test):
            yield predicted, contract.target_scale(model)
        return
    for fit in contract.fitted_along(model, lams, train.X, train.y, train.blocks):
        if fits_responses:
            yield fit.predict_responses(fold.X_test), 1.0
        else:
            yield fit.predict_similarity(fold.X_test), contract.target_scale(fit)


def _varies(observed: Array) -> bool:
    return len(observed) > 1 and np.ptp(observed) > 1e-12 * np.abs(observed).max()


def _pooled_r2(by_fold: Sequence[_Errors]) -> Array:
    """R² over the values of all folds, candidates × λ; NaN where it cannot be computed."""
    observed = np.concatenate([errors.observed for errors in by_fold])
    sums = np.sum([errors.sums for errors in by_fold], axis=0)
    if not _varies(observed):
        return np.full(sums.shape, np.nan)
    scores = 1 - sums / np.sum((observed - observed.mean()) ** 2)
    return np.where(np.isfinite(scores), scores, np.nan)


def _failures_last(scores: Array, model_name: str) -> Array:
    """The scores, with any that could not be computed ranked last."""
    failed = np.isnan(scores)
    if failed.all():
        raise InputError(
            f"{model_name} predicted NaN or infinity at every point of its grid. Check its fit, "
            "with connfit.check_model, or give it another grid."
        )
    if failed.any():
        warnings.warn(
            f"{model_name} predicted NaN or infinity at {failed.sum()} of the {failed.size} points "
            "of its grid. They were left out of the choice.",
            ConnfitWarning,
            stacklevel=4,
        )
    return np.where(failed, -np.inf, scores)
