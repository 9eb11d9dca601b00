"""R² over pairs of stimuli. The diagonal of C is inflated by noise, and is never scored."""

import numpy as np

from connfit._arrays import Array, Mask


def blind_prediction(observed: Array, train: Mask) -> Array:
    """The baseline that ignores the input, for pairs with a held-out stimulus.

    With a training stimulus it predicts that one's mean similarity to the other training
    stimuli; for two held-out stimuli, the grand mean.
    """
    known = observed[np.ix_(train, train)]
    means = (known.sum(axis=1) - known.diagonal()) / max(len(known) - 1, 1)
    prediction = np.full(observed.shape, means.mean())
    prediction[np.ix_(train, ~train)] = means[:, None]
    prediction[np.ix_(~train, train)] = means
    return prediction


class PairTotals:
    """Sums over folds for each pair of stimuli, from which pooled R² follows for any resample."""

    def __init__(self, n_stimuli: int) -> None:
        self.count, self.observed, self.squares = np.zeros((3, n_stimuli, n_stimuli))
        self.predicted: dict[str, Array] = {}
        self.errors: dict[str, Array] = {}

    def add(self, observed: Array, predictions: dict[str, Array], scored: Mask) -> None:
        self.count += scored
        self.observed += scored * observed
        self.squares += scored * observed**2
        for name, predicted in predictions.items():
            self.predicted[name] = self.predicted.get(name, 0) + scored * predicted
            self.errors[name] = self.errors.get(name, 0) + scored * (observed - predicted) ** 2

    def r2(self, name: str) -> float | None:
        """Pooled R², or None if no pairs were scored or they do not vary."""
        unexplained = self.unexplained(name, np.ones((1, len(self.count))))[0]
        return float(1 - unexplained) if np.isfinite(unexplained) else None

    def unexplained(self, name: str, copies: Array) -> Array:
        """SSE/SST for each resample, given as a row with each stimulus's number of copies.

        Only pairs of two different stimuli are in the totals, so none meets its own copy.
        """
        count, total, squares, errors = (
            np.einsum("bi,bi->b", copies @ sums, copies)
            for sums in (self.count, self.observed, self.squares, self.errors[name])
        )
        with np.errstate(all="ignore"):
            spread = squares - total**2 / count
            return np.where(spread > 1e-13 * squares, errors / spread, np.nan)

    def mean(self, sums: Array) -> Array:
        """A symmetric matrix of each pair's mean over folds; NaN where it was never scored."""
        with np.errstate(invalid="ignore"):
            return (sums + sums.T) / (self.count + self.count.T)
