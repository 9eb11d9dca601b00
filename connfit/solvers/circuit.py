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


_MOST_DENSE_CHANNELS = 2000
_ROUNDING = 1e-13


def nearest_orthogonal(matrix: Array, rotation: bool = False) -> Array:
    """The orthogonal matrix nearest to a square one; with ``rotation``, of determinant +1."""
    left, _, right = np.linalg.svd(matrix)
    if rotation and np.linalg.det(left @ right) < 0:
        left[:, -1] *= -1
    return left @ right


def circuit_in(basis: Array, base: Array, change: Array, symmetric: bool) -> Circuit:
    """``diag(base) + basis.T @ change @ basis``, for a basis of orthonormal rows.

    The strongest term comes first, and terms that are only rounding are left out.
    """
    if symmetric:
        weights, left = np.linalg.eigh((change + change.T) / 2)
    else:
        left, weights, right = np.linalg.svd(change)
    sizes = np.abs(weights)
    order = np.argsort(-sizes, kind="stable")
    kept = order[sizes[order] > _ROUNDING * sizes.max(initial=np.abs(base).max())]
    sources = None if symmetric else right[kept] @ basis
    return Circuit(base, weights[kept], left.T[kept] @ basis, sources)


def polar_split(circuit: Circuit) -> tuple[Circuit, Circuit] | None:
    """Q and S. Where a singular Z leaves Q open, it is the one nearest to the identity.

    Rank-1 terms on a diagonal that varies have no factored split. Such a circuit is split as a
    dense matrix if it has at most 2,000 channels, and otherwise gives None.
    """
    base = circuit.base
    if not circuit.weights.any():
        none = np.empty(0), np.empty((0, len(base)))
        return Circuit(np.where(base < 0, -1.0, 1.0), *none), Circuit(np.abs(base), *none)
    if not np.ptp(base):
        terms = circuit.modes if circuit.symmetric else np.vstack([circuit.modes, circuit.right])
        basis, rest = np.linalg.qr(terms.T)[0].T, float(base[0])
        inside = ((basis @ circuit.modes.T) * circuit.weights) @ (circuit.right @ basis.T)
        inside += rest * np.eye(len(basis))
    elif len(base) <= _MOST_DENSE_CHANNELS:
        basis, rest, inside = np.eye(len(base)), 1.0, circuit.dense()
    else:
        return None

    left, gains, right = np.linalg.svd(inside)
    null = gains <= _ROUNDING * max(gains[0], abs(rest))
    if null.any():
        left[:, null] = left[:, null] @ nearest_orthogonal((right[null] @ left[:, null]).T)
    sign, ones, identity = -1.0 if rest < 0 else 1.0, np.ones(len(base)), np.eye(len(basis))
    stretch = (right.T * gains) @ right
    return (
        circuit_in(basis, sign * ones, left @ right - sign * identity, symmetric=False),
        circuit_in(basis, abs(rest) * ones, stretch - abs(rest) * identity, symmetric=True),
    )
