"""Split a circuit as Z = Q·S: a stretch S = (ZᵀZ)^½, followed by an orthogonal Q."""

import numpy as np

from connfit._arrays import Array
from connfit.solvers.circuit import Circuit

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
