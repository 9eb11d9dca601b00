"""Sums over a circuit's entries, taken from its factors."""

from collections.abc import Mapping

import numpy as np

from connfit._arrays import Array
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


def stored_circuit(arrays: Mapping[str, Array]) -> Circuit | None:
    """The whole Z in a result's arrays. A run whose input was a matrix has none."""
    if "z_base" not in arrays:
        return None
    if "whole_sources" in arrays:
        return Circuit(
            arrays["z_base"],
            arrays["whole_weights"],
            arrays["whole_modes"],
            arrays["whole_sources"],
        )
    return Circuit(arrays["z_base"], arrays["z_weights"], arrays["z_modes"])
