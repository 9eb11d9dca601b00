"""95% intervals on held-out R² and on its differences: over stimuli, and across animals."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from connfit._arrays import Array, Index
from connfit.evaluation.scores import Totals, weighted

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
class Interval:
    """A value with its 95% interval, or without one where there are too few data."""

    value: float
    low: float | None = None
    high: float | None = None

    def metrics(self, name: str) -> dict[str, float | None]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def text(self, form: str = ".3f") -> str:
        form = form.replace("z", "").replace(".", "z.")  # No minus sign on a rounded zero.
        ends = (
            "" if self.low is None else f" (95% interval {self.low:{form}} to {self.high:{form}})"
        )
        return f"{self.value:{form}}{ends}"


def why_no_intervals(units: Index) -> str | None:
    n_stimuli, n_units = len(units), len(np.unique(units))
    if n_stimuli < FEWEST_STIMULI:
        return f"resampling needs at least {FEWEST_STIMULI} stimuli, and there are {n_stimuli}"
    if n_units < FEWEST_GROUPS:
        return f"resampling needs at least {FEWEST_GROUPS} groups, and there are {n_units}"
    return None


class Bootstrap:
    """One set of resampled panels, shared by all predictors so that differences are paired.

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
        # The first row is the panel as recorded.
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
        gains = self.unexplained(others, other) - self.unexplained(totals, name)
        unit, t = np.nanstd(gains) or 1.0, self._reach(totals)
        limits = unit * np.sinh(_student(np.arcsinh(gains / unit), t))
        return self._spanning(gains, limits, special.ndtr(-t))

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
