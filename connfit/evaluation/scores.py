"""R² pooled over folds, kept as sums from which any resample of the stimuli can be scored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from connfit._arrays import Array, Mask


@dataclass(eq=False)
class Totals:
    """Sums over folds: one for each pair of stimuli or, for responses, one for each stimulus.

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

    def add(self, observed: Array, predictions: Mapping[str, Array], scored: Mask) -> None:
        def summed(values: Array | float) -> Array:
            values = np.where(scored, values, 0.0)
            return values if self.count.ndim == 2 else values.sum(axis=1)

        self.count += summed(1.0)
        self.observed += summed(observed)
        self.squares += summed(observed**2)
        for name, predicted in predictions.items():
            self.errors[name] = self.errors.get(name, 0) + summed((observed - predicted) ** 2)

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
    return copies @ sums if sums.ndim == 1 else np.einsum("bi,bi->b", copies @ sums, copies)


class Mean:
    """The mean over folds of each entry of a matrix; NaN where it was never scored."""

    def __init__(self) -> None:
        self._sum: Array | float = 0.0
        self._count: Array | float = 0.0

    def add(self, values: Array, scored: Mask) -> None:
        self._sum = self._sum + np.where(scored, values, 0.0)
        self._count = self._count + np.asarray(scored, dtype=float)

    def value(self) -> Array | None:
        if not np.any(self._count):
            return None
        with np.errstate(invalid="ignore"):
            return np.asarray(self._sum / self._count)
