"""Work with a circuit's factors, with no N × N array: its entries, their sums, and storage."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from connfit._arrays import Array, Index
from connfit.solvers.circuit import Circuit


def entries(circuit: Circuit, rows: ArrayLike, columns: ArrayLike) -> Array:
    """The entries at (rows[0], columns[0]), (rows[1], columns[1]), and so on."""
    i, j = np.asarray(rows, dtype=np.intp), np.asarray(columns, dtype=np.intp)
    terms = np.einsum("k,k...,k...->...", circuit.weights, circuit.modes[:, i], circuit.right[:, j])
    n = len(circuit.base)
    # A negative index counts from the end.
    on_diagonal = i % n == j % n
    return terms + np.where(on_diagonal, circuit.base[i], 0.0)


def among(circuit: Circuit, channels: Index | slice) -> Circuit:
    """The rows and columns of some channels."""
    sources = None if circuit.sources is None else circuit.sources[:, channels]
    return Circuit(circuit.base[channels], circuit.weights, circuit.modes[:, channels], sources)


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


def circuit_arrays(Z: Circuit) -> dict[str, Array]:
    """What a run stores: the symmetric part's factors and, if there is more to Z, the whole's."""
    part, _ = Z.symmetric_part()
    arrays = {"z_base": part.base, "z_weights": part.weights, "z_modes": part.modes}
    if not Z.symmetric:
        arrays |= {"whole_weights": Z.weights, "whole_modes": Z.modes, "whole_sources": Z.right}
    return arrays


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
