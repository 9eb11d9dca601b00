"""R² pooled over folds, kept as sums from which any resample of the stimuli can be scored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from connfit._arrays import Array, Mask

# With more pairs than this, the errors of baselines and modes are kept in single precision.
_LARGE = 1000**2
_BLOCK = 256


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
        """The sums of ``pairs``, ``unseen`` or ``responses`` in a result's arrays, if any."""
        if f"{kind}_count" not in arrays:
            return None
        errors = {
            predictor: arrays[f"{kind}_errors_{predictor}"]
            for predictor in ("model", "anchored")
            if f"{kind}_errors_{predictor}" in arrays
        }
        return cls(
            arrays[f"{kind}_count"], arrays[f"{kind}_sum"], arrays[f"{kind}_squares"], errors
        )

    def add(self, name: str, observed: Array, predicted: Array, scored: Mask) -> None:
        """Add a predictor's errors in one fold. The observed values are added with ``model``'s."""
        places = np.flatnonzero(scored)
        observed = observed.take(places)
        errors = (observed - predicted.take(places)) ** 2
        if name not in self.errors:
            compact = self.count.size > _LARGE and name not in ("model", "anchored")
            compact = compact and 1e-20 < errors.sum() < 1e20
            self.errors[name] = np.zeros(self.count.shape, "f4" if compact else "f8")
        added = [(self.errors[name], errors)]
        if name == "model":
            ones = np.ones(len(places))
            added += [(self.count, ones), (self.observed, observed), (self.squares, observed**2)]
        for sums, values in added:
            if sums.ndim == 2:
                sums.reshape(-1)[places] += values
            else:
                sums += np.bincount(places // scored.shape[1], values, len(sums))

    def r2(self, name: str) -> float | None:
        """Pooled R², or None if nothing was scored or the scored values do not vary."""
        if name not in self.errors:
            return None
        copies = np.ones((1, len(self.count)))
        unexplained = weighted(self.errors[name], copies)[0] / self.spread(copies)[0]
        return float(1 - unexplained) if np.isfinite(unexplained) else None

    def spread(self, copies: Array) -> Array:
        """SST for each resample; NaN where the values do not vary."""
        count, total, squares = (
            weighted(sums, copies) for sums in (self.count, self.observed, self.squares)
        )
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


class Mean:
    """The mean over folds of each entry of a matrix; NaN where it was never scored."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._sum, self._count = np.zeros(shape), np.zeros(shape, np.uint16)

    def add(self, values: Array, scored: Mask) -> None:
        np.add(self._sum, values, out=self._sum, where=scored)
        self._count += scored

    def value(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self._sum / self._count
