"""95% intervals on held-out R², and on differences of it, by resampling stimuli."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from connfit._arrays import Array
from connfit.evaluation.scores import PairTotals

FEWEST_STIMULI = 8
# Resampling fixed predictions misses how the fits would vary with the panel. These factors on the
# width make up for that; they were set on simulations, and experiments/calibration.py tests them.
_SCORE_ALLOWANCE, _DIFFERENCE_ALLOWANCE = 1.25, 1.12


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


class Bootstrap:
    """One set of resampled panels, shared by all predictors so that differences are paired.

    Predictions stay those of the outer folds. An interval spans both the percentile interval and
    Student's interval on a scale that removes skew: with few stimuli, either alone is too short.
    """

    def __init__(self, n_stimuli: int, n_resamples: int, seed: int) -> None:
        chances = np.full(n_stimuli, 1 / n_stimuli)
        draws = np.random.default_rng([seed, 2]).multinomial(n_stimuli, chances, n_resamples)
        # The first row is the panel as recorded.
        self.copies = np.vstack([np.ones(n_stimuli), draws])
        self.t = float(stats.t.ppf(0.975, n_stimuli - 1))

    def r2(self, pairs: PairTotals) -> Interval:
        """SSE/SST is a ratio of variances, so its scale is the logarithm."""
        unexplained = pairs.unexplained("model", self.copies)
        limits = np.exp(
            _student(np.log(np.maximum(unexplained, 1e-300)), _SCORE_ALLOWANCE * self.t)
        )
        return _spanning(1 - unexplained, 1 - limits, 0.025)

    def difference(self, pairs: PairTotals, other: PairTotals, name: str) -> Interval:
        """The model's R² minus that of the predictor ``name`` in ``other``.

        Its scale is arcsinh, which is linear near 0 and logarithmic far from it.
        """
        gains = other.unexplained(name, self.copies) - pairs.unexplained("model", self.copies)
        unit, t = np.nanstd(gains) or 1.0, _DIFFERENCE_ALLOWANCE * self.t
        limits = unit * np.sinh(_student(np.arcsinh(gains / unit), t))
        return _spanning(gains, limits, stats.norm.sf(t))


def _student(values: Array, t: float) -> Array:
    return values[0] + t * np.nanstd(values) * np.array([-1, 1])


def _spanning(values: Array, limits: Array, tail: float) -> Interval:
    ends = [*np.nanquantile(values, [tail, 1 - tail]), *limits]
    return Interval(float(values[0]), float(min(ends)), float(max(ends)))
