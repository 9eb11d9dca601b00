"""Grids of λ, and the choice of one from a curve of scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit._checks import check_choice, check_positive
from connfit._validation import check_fittable
from connfit.errors import InputError
from connfit.solvers.subspace import leading_singular_values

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
        if values is not None:
            if isinstance(values, str) or not np.iterable(values) or not list(values):
                raise InputError(f"The λ grid must be 'auto' or a list of numbers, not {values!r}.")
            for value in values:
                check_positive("Each λ", value)

    def build(self, X: Array, n_pairs: int = 1, power: int = 4, by_channel: bool = True) -> Array:
        """The grid for this training input, in decreasing order."""
        check_choice("The power with which λ scales (lam_power)", power, (2, 4))
        if self.values is not None and not self.relative:
            return np.unique(np.array(self.values, dtype=float))[::-1]
        check_fittable(X)
        s = leading_singular_values(X) / np.sqrt(n_pairs)
        if self.values is not None:
            return s[0] ** power * np.unique(np.array(self.values, dtype=float))[::-1]
        shares = s[: len(X) // n_pairs] / s[0]
        if power == 2:
            highest, lowest = 3, np.clip(np.floor(2 * np.log10(shares[-1])) - 2, -10, -3)
        else:
            typical = np.log10(np.median(shares))
            # A gain acts on one channel alone, so the more channels, the less λ holds it.
            per_stimulus = X.shape[1] * n_pairs / len(X) if by_channel else 1
            excess = np.floor(np.log10(max(per_stimulus, 1)))
            highest, lowest = 1, np.clip(np.round(4 * typical) - 2 - excess, -10, -4)
        count = round((highest - lowest) * self.per_decade) + 1
        return s[0] ** power * np.logspace(highest, lowest, max(count, 2))


def choose(lams: Array, scores: Array) -> tuple[int, str]:
    """The index of the λ to use from a decreasing grid, and where on the curve it lies.

    The place is ``fixed``, ``interior``, ``plateau`` (level for a decade or more up to an edge of
    the grid; its largest λ is taken), or ``lower edge`` or ``upper edge`` (still rising there).
    """
    if len(lams) == 1:
        return 0, "fixed"
    best = int(np.argmax(scores))
    level = scores >= scores[best] - PLATEAU
    first = last = best
    while first > 0 and level[first - 1]:
        first -= 1
    while last < len(lams) - 1 and level[last + 1]:
        last += 1
    if (first == 0 or last == len(lams) - 1) and lams[first] / lams[last] > 9.99:
        return first, "plateau"
    return best, {0: "upper edge", len(lams) - 1: "lower edge"}.get(best, "interior")


def edge_warning(lam: float, place: str) -> str | None:
    if place == "lower edge":
        advice = "Give smaller values (lam_grid=list, or lams)."
    elif place == "upper edge":
        advice = (
            "Give larger values (lam_grid=list, or lams); it may be that no circuit beats Z = I."
        )
    else:
        return None
    return f"The best λ, {lam:.3g}, is at the {place} of the grid, still rising. {advice}"
