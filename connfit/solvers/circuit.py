"""A symmetric matrix kept as a diagonal plus rank-1 terms, so that N × N is never needed."""

from dataclasses import dataclass

import numpy as np

from connfit._arrays import Array, Index


@dataclass(frozen=True, eq=False)
class Circuit:
    """``diag(base) + modes.T @ diag(weights) @ modes``, with one mode per row."""

    base: Array
    weights: Array
    modes: Array

    def apply(self, X: Array) -> Array:
        """The responses X Zᵀ."""
        return X * self.base + ((X @ self.modes.T) * self.weights) @ self.modes

    def mode_diagonal(self) -> Array:
        """What the rank-1 terms add to the diagonal."""
        return np.einsum("k,kn,kn->n", self.weights, self.modes, self.modes)

    def diagonal(self) -> Array:
        return self.base + self.mode_diagonal()

    def dense(self, channels: Index | slice = slice(None)) -> Array:
        """The matrix itself, or its rows and columns for some channels."""
        modes = self.modes[:, channels]
        matrix = (modes.T * self.weights) @ modes
        matrix.flat[:: len(matrix) + 1] += self.base[channels]
        return matrix
