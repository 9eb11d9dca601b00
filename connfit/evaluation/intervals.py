"""95% intervals on held-out R², and on differences of it, by resampling stimuli."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from connfit._arrays import Array
from connfit.evaluation.scores import PairTotals

FEWEST_STIMULI = 8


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
        """SSE/SST is a ratio of variances, so its interval is taken on a log scale."""
        logs = self._interval(np.log(np.maximum(pairs.unexplained("model", self.copies), 1e-300)))
        return Interval(*(float(1 - np.exp(x)) for x in (logs.value, logs.high, logs.low)))

    def difference(self, pairs: PairTotals, other: PairTotals, name: str) -> Interval:
        """The model's R² minus that of the predictor ``name`` in ``other``."""
        ours = pairs.unexplained("model", self.copies)
        return self._interval(other.unexplained(name, self.copies) - ours)

    def _interval(self, values: Array) -> Interval:
        value, draws = values[0], values[np.isfinite(values)]
        low, high = np.quantile(draws, [0.025, 0.975])
        reach = self.t * draws.std()
        return Interval(
            float(value), float(min(low, value - reach)), float(max(high, value + reach))
        )
