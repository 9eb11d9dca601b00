"""95% intervals on held-out R², and on differences of it, by resampling stimuli."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from connfit._arrays import Array
from connfit.evaluation.scores import PairTotals

FEWEST_STIMULI = 8
# An SSE/SST this small is rounding.
_EXACT = 1e-15


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


class Bootstrap:
    """One set of resampled panels, shared by all predictors so that differences are paired.

    Predictions stay those of the outer folds. An interval spans both the percentile interval and
    Student's t times the bootstrap's standard error: few stimuli make either too short by itself.
    """

    def __init__(self, n_stimuli: int, n_resamples: int, seed: int) -> None:
        chances = np.full(n_stimuli, 1 / n_stimuli)
        draws = np.random.default_rng([seed, 2]).multinomial(n_stimuli, chances, n_resamples)
        # The first row is the panel as recorded.
        self.copies = np.vstack([np.ones(n_stimuli), draws])
        self.t = float(stats.t.ppf(0.975, n_stimuli - 1))

    def r2(self, pairs: PairTotals) -> Interval:
        unexplained = pairs.unexplained("model", self.copies)
        return _spanning(1 - unexplained, 1 - self._t_limits(unexplained))

    def difference(self, pairs: PairTotals, other: PairTotals, name: str) -> Interval:
        """The model's R² minus that of the predictor ``name`` in ``other``."""
        ours, theirs = pairs.unexplained("model", self.copies), other.unexplained(name, self.copies)
        ratios = self._t_limits((theirs + _EXACT) / (ours + _EXACT))
        # The larger error sets the size of the difference, and the ratio decides its sign.
        limits = theirs[0] * (1 - 1 / ratios) if theirs[0] > ours[0] else ours[0] * (ratios - 1)
        return _spanning(theirs - ours, limits)

    def _t_limits(self, ratios: Array) -> Array:
        """Student's interval for a ratio of variances, which is taken on a log scale."""
        logs = np.log(ratios + _EXACT)
        return np.exp(logs[0] + self.t * np.nanstd(logs) * np.array([-1, 1]))


def _spanning(values: Array, limits: Array) -> Interval:
    ends = [*np.nanquantile(values, [0.025, 0.975]), *limits]
    return Interval(float(values[0]), float(min(ends)), float(max(ends)))
