"""A matrix kept as a diagonal plus rank-1 terms, so that no N × N array is needed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from connfit._arrays import Array, Index


@dataclass(frozen=True, eq=False)
class Circuit:
    """The matrix ``diag(base) + modes.T @ diag(weights) @ sources``.

    Each rank-1 term reads the input along a row of ``sources``, and adds the same row of
    ``modes`` to the output. A symmetric circuit leaves ``sources`` out: they are its modes.
    """

    base: Array
    weights: Array
    modes: Array
    sources: Array | None = None

    @classmethod
    def of(cls, matrix: Array) -> Self:
        """The factored form of any square array."""
        base = matrix.diagonal().copy()
        rest = matrix - np.diag(base)
        if np.abs(rest - rest.T).max() <= 1e-14 * np.abs(matrix).max():
            weights, vectors = np.linalg.eigh((rest + rest.T) / 2)
            return cls(base, weights[weights != 0], vectors.T[weights != 0])
        left, weights, right = np.linalg.svd(rest)
        return cls(base, weights, left.T, right)

    @property
    def symmetric(self) -> bool:
        return self.sources is None

    @property
    def right(self) -> Array:
        """The sources, also of a symmetric circuit."""
        return self.modes if self.sources is None else self.sources

    def apply(self, X: Array) -> Array:
        """The responses X Zᵀ."""
        return X * self.base + ((X @ self.right.T) * self.weights) @ self.modes

    def mode_diagonal(self) -> Array:
        """What the rank-1 terms add to the diagonal."""
        return np.einsum("k,kn,kn->n", self.weights, self.modes, self.right)

    def diagonal(self) -> Array:
        return self.base + self.mode_diagonal()

    def dense(self, channels: Index | slice = slice(None)) -> Array:
        """The matrix itself, or its rows and columns for some channels."""
        matrix = (self.modes[:, channels].T * self.weights) @ self.right[:, channels]
        matrix.flat[:: len(matrix) + 1] += self.base[channels]
        return matrix

    def symmetric_part(self) -> tuple["Circuit", float]:
        """(Z + Zᵀ)/2, and the squared norm of the rest of Z."""
        if self.sources is None or not len(self.weights):
            return Circuit(self.base, self.weights, self.modes), 0.0
        span = np.linalg.qr(np.vstack([self.modes, self.sources]).T)[0]
        inside = ((self.modes @ span).T * self.weights) @ (self.sources @ span)
        weights, vectors = np.linalg.eigh((inside + inside.T) / 2)
        kept = np.abs(weights) > 1e-14 * np.abs(inside).max()
        rest = float(np.sum((inside - inside.T) ** 2)) / 4
        return Circuit(self.base, weights[kept], (span @ vectors[:, kept]).T), rest
