"""How the data term curves in the squared gains g = d².

Its Hessian there is (XXᵀ)∘(XXᵀ) = ΦᵀΦ, where a row of Φ is the product of two principal
components of X, channel by channel.
"""

from functools import cached_property

import numpy as np

from connfit._arrays import Array
from connfit.solvers.cholesky import inverse_root

_MAX_ROWS = 280
# Up to so many channels, an N × N array takes no memory to speak of.
_SMALL = 1200


class GainCurvature:
    """That Hessian, for K × m × N ``channels`` whose K × m rows are principal components."""

    def __init__(self, channels: Array) -> None:
        self.channels = channels
        n_pairs, height, _ = channels.shape
        first, second = np.triu_indices(height)
        squares = np.einsum("kmn,kmn->km", channels, channels)
        strengths = squares[:, first] * squares[:, second]
        order = np.argsort(-strengths, axis=None)[:_MAX_ROWS]
        self.strengths = strengths.ravel()[order]
        self.pair, entry = np.unravel_index(order, strengths.shape)
        self.first, self.second = first[entry], second[entry]
        self.weights = np.sqrt(np.where(self.first == self.second, 1, 2) / n_pairs)
        self.diagonal = (np.einsum("kmn,kmn->kn", channels, channels) ** 2).mean(axis=0)
        self.n_rows = strengths.size
        self._rows = np.empty((0, channels.shape[2]))

    @cached_property
    def matrix(self) -> Array | None:
        """The N × N Hessian itself, where it is the quicker, and small or at most 8 times X."""
        n_pairs, height, n = self.channels.shape
        if n > min(n_pairs * height**2 / 2, max(_SMALL, 8 * n_pairs * height)):
            return None
        return sum(((pair.T @ pair) ** 2 for pair in self.channels), np.zeros((n, n))) / n_pairs

    def strongest(self, count: int) -> Array:
        """So many rows of Φ, the strongest first. For few channels, they are made only once."""
        if len(self._rows) >= count:
            return self._rows[:count]
        small = self.channels.shape[2] <= _SMALL
        wanted = slice(None if small else count)
        rows = self.channels[self.pair[wanted], self.first[wanted]]
        rows *= self.channels[self.pair[wanted], self.second[wanted]]
        rows *= self.weights[wanted, None]
        if small:
            self._rows = rows
        return rows[:count]

    def overlaps(self, residual: Array) -> Array:
        """xᵢᵀ E xᵢ for each channel, averaged over the pairs."""
        return np.einsum("kmn,kmn->n", self.channels, residual @ self.channels) / len(residual)

    def product(self, change: Array) -> Array:
        if self.matrix is not None:
            return self.matrix @ change
        return self.overlaps((self.channels * change) @ self.channels.mT)


class GainInverse:
    """A rough inverse of the Hessian in d, 4·ddᵀ∘ΦᵀΦ + diag(penalty).

    The ``count`` strongest rows of Φ are inverted exactly, by Woodbury's identity, and the others
    by their diagonal. An infinite penalty holds a gain still.
    """

    def __init__(
        self, curvature: GainCurvature, d: Array, penalty: Array, most: int = _MAX_ROWS
    ) -> None:
        n = len(d)
        n_moving = int(np.isfinite(penalty).sum())
        # A row adds about its strength over N to the spectrum; the weak ones are not worth it.
        worth = 0.5 * n / np.mean(d * d / penalty)
        self.count = count = max(1, min(int(np.sum(curvature.strengths > worth)), n - 1, most))
        rows = curvature.strongest(count)
        rest = np.maximum(curvature.diagonal - np.einsum("qn,qn->n", rows, rows), 0)
        # With more channels than rows left, those rows fill only that share of the directions.
        share = min(1.0, (curvature.n_rows - count) / n_moving)
        self.scale = 1 / np.sqrt(penalty + d * d * (4 * share * rest + 1e-12 * curvature.diagonal))
        rows = rows * (2 * d * self.scale)
        inner = rows @ rows.T
        # The slight excess keeps this positive definite where rows nearly repeat.
        inner.flat[:: count + 1] = 1 + (1 + 1e-13) * inner.diagonal()
        root = inverse_root(inner)
        self.rows, self.root = rows, np.diag(inner.diagonal() ** -0.5) if root is None else root

    def __call__(self, vector: Array) -> Array:
        return self.finish(vector, self.begin(vector))

    def begin(self, vector: Array) -> Array:
        """The vector's part along the strong rows, whitened."""
        return self.root @ (self.rows @ (self.scale * vector))

    def finish(self, vector: Array, strong: Array) -> Array:
        return self.scale * (self.scale * vector - (strong @ self.root) @ self.rows)
