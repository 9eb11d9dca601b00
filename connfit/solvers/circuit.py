"""A circuit kept as a diagonal plus rank-1 terms, so that no N × N array is needed.

Any circuit is also a stretch S = (ZᵀZ)^½ followed by an orthogonal Q. Similarity sees only S.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from connfit._arrays import Array, Index
from connfit.solvers.numerics import add_to_diagonal

_MOST_DENSE_CHANNELS = 2000
# Shares of a matrix's size below which an asymmetry, or a rank-1 term, is only rounding.
_ASYMMETRY = 1e-14
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Circuit:
    """The matrix ``diag(base) + modes.T @ diag(weights) @ sources``.

    Each rank-1 term reads the input along a row of ``sources``, and adds the same row of
    ``modes`` to the output. A symmetric circuit leaves ``sources`` out: they are its modes.

    Attributes:
        base: one gain for each of the N channels.
        weights: one weight for each of the k terms.
        modes: k × N.
        sources: k × N, or None.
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
        if np.abs(rest - rest.T).max() <= _ASYMMETRY * np.abs(matrix).max():
            weights, vectors = np.linalg.eigh((rest + rest.T) / 2)
            used = weights != 0
            return cls(base, weights[used], vectors.T[used])
        left, weights, right = np.linalg.svd(rest)
        return cls(base, weights, left.T, right)

    @classmethod
    def of_gains(cls, gains: Array) -> Self:
        """The circuit diag(gains), which has no rank-1 terms."""
        return cls(gains, np.empty(0), np.empty((0, len(gains))))

    @property
    def symmetric(self) -> bool:
        """Whether the sources are the modes."""
        return self.sources is None

    @property
    def right(self) -> Array:
        """The sources, also of a symmetric circuit."""
        return self.modes if self.sources is None else self.sources

    def apply(self, X: Array) -> Array:
        """The responses X Zᵀ to stimuli × channels."""
        return X * self.base + ((X @ self.right.T) * self.weights) @ self.modes

    def mode_diagonal(self) -> Array:
        """What the rank-1 terms add to the diagonal."""
        return np.einsum("k,kn,kn->n", self.weights, self.modes, self.right)

    def diagonal(self) -> Array:
        """The diagonal of the whole matrix."""
        return self.base + self.mode_diagonal()

    def dense(self, channels: Index | slice = slice(None)) -> Array:
        """The matrix itself, or its rows and columns for some channels."""
        matrix = (self.modes[:, channels].T * self.weights) @ self.right[:, channels]
        add_to_diagonal(matrix, self.base[channels])
        return matrix

    def symmetric_part(self) -> tuple["Circuit", float]:
        """(Z + Zᵀ)/2, and the squared norm of the rest of Z."""
        if self.sources is None or not len(self.weights):
            return Circuit(self.base, self.weights, self.modes), 0.0
        span = np.linalg.qr(np.vstack([self.modes, self.sources]).T)[0]
        terms = ((self.modes @ span).T * self.weights) @ (self.sources @ span)
        weights, vectors = np.linalg.eigh((terms + terms.T) / 2)
        kept = np.abs(weights) > _ASYMMETRY * np.abs(terms).max()
        asymmetry = float(np.sum((terms - terms.T) ** 2)) / 4
        return Circuit(self.base, weights[kept], (span @ vectors[:, kept]).T), asymmetry


def circuit_in(basis: Array, base: Array, change: Array, symmetric: bool) -> Circuit:
    """The circuit ``diag(base) + basis.T @ change @ basis``.

    The strongest term comes first, and terms that are only rounding are left out.

    Args:
        basis: r × N, with orthonormal rows.
        base: N gains.
        change: r × r.
        symmetric: whether ``change`` is symmetric, but for rounding.
    """
    if symmetric:
        weights, left = np.linalg.eigh((change + change.T) / 2)
    else:
        left, weights, right = np.linalg.svd(change)
    sizes = np.abs(weights)
    largest = sizes.max(initial=np.abs(base).max())
    order = np.argsort(-sizes, kind="stable")
    kept = order[sizes[order] > _ROUNDING * largest]
    sources = None if symmetric else right[kept] @ basis
    return Circuit(base, weights[kept], left.T[kept] @ basis, sources)


def nearest_orthogonal(matrix: Array, rotation: bool = False) -> Array:
    """The orthogonal Q that minimises ‖Q − matrix‖; with ``rotation``, of determinant +1."""
    left, _, right = np.linalg.svd(matrix)
    if rotation and np.linalg.det(left @ right) < 0:
        left[:, -1] *= -1
    return left @ right


def polar_split(circuit: Circuit) -> tuple[Circuit, Circuit] | None:
    """Q and S in Z = Q·S. Where a singular Z leaves Q open, it is the one nearest to the identity.

    Rank-1 terms on a diagonal that varies have no factored split. Such a circuit is split as a
    dense matrix if it has at most 2,000 channels, and otherwise gives None.
    """
    base = circuit.base
    if not circuit.weights.any():
        return Circuit.of_gains(np.where(base < 0, -1.0, 1.0)), Circuit.of_gains(np.abs(base))

    # Z is `inside` within the span of `basis`, and a multiple of the identity outside it.
    if np.ptp(base) == 0:
        terms = circuit.modes if circuit.symmetric else np.vstack([circuit.modes, circuit.right])
        basis = np.linalg.qr(terms.T)[0].T
        outside = float(base[0])
        inside = ((basis @ circuit.modes.T) * circuit.weights) @ (circuit.right @ basis.T)
        inside += outside * np.eye(len(basis))
    elif len(base) <= _MOST_DENSE_CHANNELS:
        basis = np.eye(len(base))
        outside = 1.0
        inside = circuit.dense()
    else:
        return None

    left, gains, right = np.linalg.svd(inside)
    null = gains <= _ROUNDING * max(gains[0], abs(outside))
    if null.any():
        left[:, null] = left[:, null] @ nearest_orthogonal((right[null] @ left[:, null]).T)

    def extended(matrix: Array, gain: float, symmetric: bool) -> Circuit:
        change = matrix - gain * np.eye(len(basis))
        return circuit_in(basis, np.full(len(base), gain), change, symmetric)

    rotation = extended(left @ right, -1.0 if outside < 0 else 1.0, symmetric=False)
    stretch = extended((right.T * gains) @ right, abs(outside), symmetric=True)
    return rotation, stretch
