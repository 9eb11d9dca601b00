"""Held-out R² and its differences, with 95% intervals over stimuli and across animals.

R² is pooled over folds. It is kept as sums, from which any resample of the stimuli can be scored.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from connfit._arrays import Array, Index, Mask
from connfit.estimators import contract

# With more pairs than this, the errors of baselines and modes are kept in single precision.
_LARGE = 1000**2
_BLOCK = 256

FEWEST_STIMULI = 8
FEWEST_GROUPS = 4
FEWEST_ANIMALS = 3
# Resampling fixed predictions misses how the fits themselves would vary. These factors on the width
# make up for that, and experiments/calibration.py tests them. Resampled pairs vary more than real
# ones, which makes up for a part of it; responses have no such margin.
WIDENING = {"pairs": 1.25, "responses": 2.25}
# Scores are skewed across animals, which leaves Student's interval a little short.
WIDENING_FOR_SKEW = 1.25


@dataclass(frozen=True)
class Scope:
    """One way to score a model.

    Attributes:
        totals: which values are scored: ``pairs``, ``unseen`` or ``responses``.
        predictor: which of the model's predictions: ``model`` or ``anchored``.
        title: the scope's name in the column ``scored_on`` of a run's tables.
        score: the metric that holds the model's R².
        opponent_score, delta: the metrics of an opponent's R², and of the model's R² minus that.
            The opponent's name takes the place of the braces.
    """

    totals: str
    predictor: str
    title: str
    score: str
    opponent_score: str
    delta: str


SCOPES = {
    "pairs": Scope("pairs", "model", "held-out pairs", "r2_test", "r2_{}", "delta_{}"),
    "anchored": Scope(
        "pairs",
        "anchored",
        "held-out pairs, anchored to the recorded output",
        "r2_test_anchored",
        "r2_{}",
        "delta_{}_anchored",
    ),
    "unseen": Scope(
        "unseen",
        "model",
        "pairs of two held-out stimuli",
        "r2_test_unseen",
        "r2_{}_unseen",
        "delta_{}_unseen",
    ),
    "responses": Scope(
        "responses",
        "model",
        "held-out responses",
        "r2_responses",
        "r2_responses_{}",
        "delta_responses_{}",
    ),
}


@dataclass(eq=False)
class Totals:
    """Sums over folds: one for each pair, above the diagonal, or for each stimulus's responses.

    Attributes:
        count, observed, squares: how many values were scored, their sum, and that of their squares.
        errors: each predictor's sum of squared errors.
    """

    count: Array
    observed: Array
    squares: Array
    errors: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def empty(cls, *shape: int) -> Self:
        return cls(np.zeros(shape), np.zeros(shape), np.zeros(shape))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], kind: str) -> Self | None:
        """The sums of ``pairs``, ``unseen`` or ``responses`` in a result's arrays, if any.

        The predictor ``cut`` is the model with only as many modes as the run explains.
        """
        if f"{kind}_count" not in arrays:
            return None
        errors = {
            predictor: arrays[f"{kind}_errors_{predictor}"]
            for predictor in ("model", "anchored", "cut")
            if f"{kind}_errors_{predictor}" in arrays
        }
        return cls(
            arrays[f"{kind}_count"], arrays[f"{kind}_sum"], arrays[f"{kind}_squares"], errors
        )

    def to_arrays(self, kind: str) -> dict[str, Array | None]:
        """The reverse of ``from_arrays``. Comparing runs needs only the model's own errors."""
        return {
            f"{kind}_count": self.count,
            f"{kind}_sum": self.observed,
            f"{kind}_squares": self.squares,
            f"{kind}_errors_model": self.errors.get("model"),
            f"{kind}_errors_anchored": self.errors.get("anchored"),
        }

    def add(self, name: str, observed: Array, predicted: Array, scored: Mask) -> None:
        """Add a predictor's errors in one fold. The observed values are added with ``model``'s."""
        places = np.flatnonzero(scored)
        observed = observed.take(places)
        errors = (observed - predicted.take(places)) ** 2
        if name not in self.errors:
            worth_shrinking = self.count.size > _LARGE and name not in ("model", "anchored")
            fits_single = 1e-20 < errors.sum() < 1e20
            dtype = np.float32 if worth_shrinking and fits_single else np.float64
            self.errors[name] = np.zeros(self.count.shape, dtype)

        def accumulate(sums: Array, values: Array) -> None:
            if sums.ndim == 2:
                sums.reshape(-1)[places] += values
            else:
                rows = places // scored.shape[1]
                sums += np.bincount(rows, values, len(sums))

        accumulate(self.errors[name], errors)
        if name == "model":
            accumulate(self.count, np.ones(len(places)))
            accumulate(self.observed, observed)
            accumulate(self.squares, observed**2)

    def r2(self, name: str) -> float | None:
        """Pooled R², or None if nothing was scored or the scored values do not vary."""
        if name not in self.errors:
            return None
        copies = np.ones((1, len(self.count)))
        unexplained = weighted(self.errors[name], copies)[0] / self.spread(copies)[0]
        return float(1 - unexplained) if np.isfinite(unexplained) else None

    def spread(self, copies: Array) -> Array:
        """SST for each resample; NaN where the values do not vary."""
        count = weighted(self.count, copies)
        total = weighted(self.observed, copies)
        squares = weighted(self.squares, copies)
        with np.errstate(all="ignore"):
            spread = squares - total**2 / count
            return np.where(spread > 1e-13 * squares, spread, np.nan)


def weighted(sums: Array, copies: Array) -> Array:
    """The grand total for each resample, given as a row with each stimulus's number of copies.

    Only pairs of two different stimuli are ever scored, so no stimulus meets its own copy.
    """
    if sums.ndim == 1:
        return copies @ sums
    copies, total = copies.astype(sums.dtype, copy=False), np.zeros(len(copies))
    for start in range(0, len(sums), _BLOCK):
        # Blocks below the diagonal are zero.
        end = start + _BLOCK
        columns = copies[:, :end] @ sums[:end, start:end]
        total += np.einsum("bi,bi->b", columns, copies[:, start:end], dtype=float)
    return total


@dataclass(frozen=True)
class Interval:
    """A value with its 95% interval, or without one where there are too few data."""

    value: float
    low: float | None = None
    high: float | None = None

    def metrics(self, name: str) -> dict[str, float | None]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def text(self, form: str = ".3f") -> str:
        """The value and its interval in words, with each number in this format."""
        form = form.replace("z", "").replace(".", "z.")  # No minus sign on a rounded zero.
        if self.low is None:
            return f"{self.value:{form}}"
        return f"{self.value:{form}} (95% interval {self.low:{form}} to {self.high:{form}})"


def why_no_intervals(units: Index) -> str | None:
    """The reason, if stimuli in these units are too few to resample."""
    n_stimuli, n_units = len(units), len(np.unique(units))
    if n_stimuli < FEWEST_STIMULI:
        return f"resampling needs at least {FEWEST_STIMULI} stimuli, and there are {n_stimuli}"
    if n_units < FEWEST_GROUPS:
        return f"resampling needs at least {FEWEST_GROUPS} groups, and there are {n_units}"
    return None


class Bootstrap:
    """One set of resamples of the stimuli, shared by all predictors so that differences are paired.

    Stimuli with the same number in ``units`` are drawn together. Predictions stay those of the
    outer folds. With few stimuli, both the percentile interval and Student's are too short at one
    end or the other, so an interval spans the two.
    """

    def __init__(self, units: Index, n_resamples: int, seed: int) -> None:
        units = np.unique(units, return_inverse=True)[1]
        n = int(units.max()) + 1
        self.enough = n_resamples > 0 and why_no_intervals(units) is None
        rng = np.random.default_rng([seed, 2])
        draws = rng.multinomial(n, np.full(n, 1 / n), n_resamples if self.enough else 0)
        # The first row is the stimuli as recorded.
        self.copies = np.vstack([np.ones(n), draws])[:, units]
        self.t = float(special.stdtrit(n - 1, 0.975))
        self.widened = True
        self._spreads: dict[Totals, Array] = {}
        self._unexplained: dict[tuple[Totals, str], Array] = {}

    def r2(self, totals: Totals, name: str = "model") -> Interval:
        """SSE/SST is a ratio of variances, so Student's interval is taken on its logarithm."""
        unexplained = self.unexplained(totals, name)
        logs = np.log(np.maximum(unexplained, 1e-300))
        limits = np.exp(np.minimum(_student(logs, self._reach(totals)), 700))
        return self._spanning(1 - unexplained, 1 - limits, 0.025)

    def difference(self, totals: Totals, name: str, others: Totals, other: str) -> Interval:
        """The R² of ``name`` in ``totals`` minus that of ``other`` in ``others``.

        Student's interval is taken on its arcsinh, which is linear near 0 and logarithmic beyond.
        """
        leads = self.unexplained(others, other) - self.unexplained(totals, name)
        unit, reach = np.nanstd(leads) or 1.0, self._reach(totals)
        limits = unit * np.sinh(_student(np.arcsinh(leads / unit), reach))
        return self._spanning(leads, limits, special.ndtr(-reach))

    def unexplained(self, totals: Totals, name: str) -> Array:
        """SSE/SST in each resample."""
        if totals not in self._spreads:
            self._spreads[totals] = totals.spread(self.copies)
        if (totals, name) not in self._unexplained:
            errors = weighted(totals.errors[name], self.copies)
            self._unexplained[totals, name] = errors / self._spreads[totals]
        return self._unexplained[totals, name]

    def _reach(self, totals: Totals) -> float:
        """Half an interval's width, in standard errors."""
        factor = WIDENING["pairs" if totals.count.ndim == 2 else "responses"]
        return self.t * factor if self.widened else self.t

    def _spanning(self, values: Array, limits: Array, tail: float) -> Interval:
        if not self.enough:
            return Interval(float(values[0]))
        ends = [*np.nanquantile(values, [tail, 1 - tail]), *limits]
        return Interval(float(values[0]), float(min(ends)), float(max(ends)))


def _student(values: Array, t: float) -> Array:
    return values[0] + t * np.nanstd(values) * np.array([-1, 1])


def across_animals(values: Array, n_folds: int | None = None) -> Interval:
    """The mean of one value from each animal, with Student's interval, widened.

    If the animals were held out in ``n_folds`` folds, each was predicted from nearly the same
    others, so the values are not independent. Nadeau and Bengio's correction allows for that: it
    adds the ratio of held-out to training animals to the usual 1/n.
    """
    n, mean = len(values), float(np.mean(values))
    if n < FEWEST_ANIMALS:
        return Interval(mean)
    share = 1 / n + 1 / (n_folds - 1) if n_folds else WIDENING_FOR_SKEW**2 / n
    reach = float(special.stdtrit(n - 1, 0.975) * np.std(values, ddof=1) * np.sqrt(share))
    return Interval(mean, mean - reach, mean + reach)


@dataclass(frozen=True)
class Comparison:
    """The model against a baseline or a second model, on the same held-out values.

    Attributes:
        scope: a key of ``SCOPES``.
        opponent: its name in metrics, such as ``ridge`` or ``versus``.
        difference: the model's R² minus ``opponent_r2``.
    """

    scope: str
    opponent: str
    opponent_r2: float
    difference: Interval

    @property
    def verdict(self) -> str:
        """``better``, ``worse`` or ``inconclusive``, by the interval alone."""
        low, high = self.difference.low, self.difference.high
        if low is None or high is None or low <= 0 <= high:
            return "inconclusive"
        return "better" if low > 0 else "worse"


def comparisons_table(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """A row for each comparison, as in a run's tables ``scores`` and ``animal_differences``."""
    return pd.DataFrame(
        {
            "scored_on": SCOPES[comparison.scope].title,
            "against": comparison.opponent,
            "r2": comparison.opponent_r2 + comparison.difference.value,
            "their_r2": comparison.opponent_r2,
            "difference": comparison.difference.value,
            "low": comparison.difference.low,
            "high": comparison.difference.high,
            "verdict": comparison.verdict,
        }
        for comparison in comparisons
    )


def chief_scope(model: Any, available: Sequence[str]) -> str:
    """The scope by which a model is judged: the responses, for a model fitted to them.

    Otherwise it is the pairs: anchored, as the baselines' are, if the model can predict so.
    """
    wanted = "responses" if contract.fits_responses(model) else "anchored"
    return wanted if wanted in available else "pairs"


def on_equal_terms(comparisons: pd.DataFrame, scope: str) -> pd.DataFrame:
    """One row for each opponent, from a table such as ``scores``: the row that is in this scope.

    An opponent that has no anchored prediction is compared with the model's plain prediction.
    """
    in_scope = comparisons[comparisons["scored_on"] == SCOPES[scope].title]
    if scope != "anchored":
        return in_scope
    plain = comparisons[comparisons["scored_on"] == SCOPES["pairs"].title]
    anchored_rows = dict(zip(in_scope["against"], in_scope.index, strict=True))
    rows = [anchored_rows.get(opponent, row) for row, opponent in plain["against"].items()]
    return comparisons.loc[rows]
