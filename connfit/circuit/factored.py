"""Sums over a circuit's entries, taken from its factors."""

import numpy as np

from connfit.solvers.circuit import Circuit


def offdiagonal_sum(a: Circuit) -> float:
    """The sum of aᵢⱼ over all i ≠ j."""
    return float(a.weights @ (a.modes.sum(axis=1) * a.right.sum(axis=1)) - a.mode_diagonal().sum())


def offdiagonal_product(a: Circuit, b: Circuit) -> float:
    """The sum of aᵢⱼ·bᵢⱼ over all i ≠ j."""
    left = a.modes @ b.modes.T
    right = left if a.symmetric and b.symmetric else a.right @ b.right.T
    return float(a.weights @ (left * right) @ b.weights - a.mode_diagonal() @ b.mode_diagonal())


def squared_change(Z: Circuit) -> float:
    """‖Z − I‖²."""
    return max(offdiagonal_product(Z, Z), 0.0) + float(np.sum((Z.diagonal() - 1) ** 2))
