"""Least squares for Z ≈ D + Σ αᵢûᵢûᵢᵀ, on Z's factors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from connfit._arrays import Array, orientation, unit_rows
from connfit._checks import check_count
from connfit._validation import check_finite
from connfit.circuit.factored import among, offdiagonal_product, offdiagonal_sum
from connfit.errors import InputError
from connfit.estimators.contract import circuit_of, constant_columns, unwrap
from connfit.solvers.circuit import Circuit
from connfit.solvers.numerics import largest_eigenpairs
from connfit.solvers.threads import threads_for

_MAX_ROUNDS = 200
# A run's ``rank_curve`` goes at least as far as this many terms.
RANKS = 6
# Lanczos needs more channels than it keeps vectors.
_FEW_CHANNELS = 48


@dataclass(frozen=True, eq=False)
class Decomposition:
    """Z ≈ ``diag(diagonal) + modes.T @ diag(weights) @ modes``.

    Attributes:
        weights, modes: the largest |weight| first. A mode is a unit row whose largest entry is
            positive. Terms that Z has no use for are zero.
        r2, r2_offdiag: over all entries of Z, which is near 1 for any Z near I, and over the
            off-diagonal ones. The second is None if those do not vary, as for a diagonal Z.
        converged: false if the alternation was still drifting when it was stopped, as it can
            when there are too few channels to tell a mode from the diagonal.
    """

    diagonal: Array
    weights: Array
    modes: Array
    r2: float
    r2_offdiag: float | None
    converged: bool = True

    @property
    def circuit(self) -> Circuit:
        return Circuit(self.diagonal, self.weights, self.modes)


def decompose(model: Any, n_components: int = 2) -> Decomposition:
    """The diagonal plus rank-1 terms that minimise ‖Z − D − Σ αᵢûᵢûᵢᵀ‖².

    Args:
        model: a fitted model, a search or pipeline that ends in one, or Z as a square array. If Z
            is not symmetric, its symmetric part is decomposed. The constant column of an adjusted
            input takes part in the fit, and is left out of the result.
        n_components: the number of terms.
    """
    if hasattr(model, "fit"):
        circuit = circuit_of(unwrap(model)[0])
        return decompose_channels(
            circuit, len(circuit.base) - constant_columns(model), n_components
        )
    Z = np.asarray(model, dtype=np.float64)
    if Z.ndim != 2 or Z.shape[0] != Z.shape[1]:
        raise InputError(f"Give a fitted model or a square array; this has shape {Z.shape}.")
    check_finite("Z", Z)
    return decompose_channels(Circuit.of(Z), len(Z), n_components)


def decompose_channels(circuit: Circuit, n_channels: int, k: int) -> Decomposition:
    """Decompose any circuit into k terms, and describe its first ``n_channels`` rows."""
    Z, asymmetry = circuit.symmetric_part()
    return on_channels(decompose_circuit(Z, asymmetry, k), circuit, n_channels)


def on_channels(decomposition: Decomposition, circuit: Circuit, n_channels: int) -> Decomposition:
    """A circuit's decomposition without any constant column, with its R² over the channels."""
    if n_channels == len(circuit.base):
        return decomposition
    parts = parts_on_channels(decomposition.circuit, n_channels)
    Z, asymmetry = among(circuit, slice(n_channels)).symmetric_part()
    r2, r2_offdiag = _scores(Z, asymmetry, parts)
    return Decomposition(
        parts.base, parts.weights, parts.modes, r2, r2_offdiag, decomposition.converged
    )


def parts_on_channels(parts: Circuit, n_channels: int) -> Circuit:
    """A diagonal and unit modes without any constant column.

    The modes have length 1 again, and their weights keep the entries between channels as they were.
    """
    if n_channels == len(parts.base):
        return parts
    modes = parts.modes[:, :n_channels]
    weights = parts.weights * np.sum(modes**2, axis=1)
    return Circuit(parts.base[:n_channels], weights, unit_rows(modes))


def decompose_circuit(Z: Circuit, asymmetry: float, k: int) -> Decomposition:
    """Alternate between the k largest eigenpairs of Z − D and D = diag(Z − low rank).

    ``Z`` and ``asymmetry`` are what ``Circuit.symmetric_part`` returns.
    """
    check_count("n_components", k, 0)
    n = len(Z.base)
    if k > n:
        raise InputError(f"n_components={k} exceeds the {n} input channels. Use at most {n}.")
    target = Z.diagonal()
    fit, converged = Circuit(target, np.zeros(k), np.zeros((k, n))), True
    if k and Z.weights.any():
        # With terms to spare, Z's own base is already the answer.
        diagonal = Z.base if k >= np.count_nonzero(Z.weights) else target
        with threads_for(Z.modes.size**0.4):
            for _ in range(_MAX_ROUNDS):
                weights, modes = _largest(Circuit(Z.base - diagonal, Z.weights, Z.modes), k)
                previous, diagonal = diagonal, target - weights @ modes**2
                drift = np.abs(diagonal - previous).max()
                converged = bool(drift <= 1e-8 * abs(weights[0]) + 1e-15)
                if converged:
                    break
        useful = np.abs(weights) > max(1e-9 * abs(weights[0]), 1e-14 * np.abs(target).max())
        fit = Circuit(diagonal, weights * useful, modes * (orientation(modes) * useful)[:, None])
    r2, r2_offdiag = _scores(Z, asymmetry, fit)
    return Decomposition(fit.base, fit.weights, fit.modes, r2, r2_offdiag, converged)


def rank_curve(circuit: Circuit, n_channels: int, n_modes: int) -> dict[int, float]:
    """The off-diagonal R² of the decomposition, for each number of terms up to ``n_modes``."""
    Z, asymmetry = circuit.symmetric_part()
    curve = {}
    for rank in range(1, min(n_modes, n_channels) + 1):
        decomposition = on_channels(decompose_circuit(Z, asymmetry, rank), circuit, n_channels)
        if decomposition.r2_offdiag is not None:
            curve[rank] = decomposition.r2_offdiag
    return curve


def _largest(matrix: Circuit, k: int) -> tuple[Array, Array]:
    """A symmetric matrix's k eigenvalues of largest size, and their eigenvectors as rows."""
    n = len(matrix.base)
    if n <= max(_FEW_CHANNELS, 2 * k + 1):
        values, vectors = largest_eigenpairs(matrix.dense(), k)
    else:
        scale = np.abs(matrix.weights).max()
        base, weights, modes = matrix.base / scale, matrix.weights / scale, matrix.modes
        operator = LinearOperator(
            (n, n), lambda x: base * x + (weights * (modes @ x)) @ modes, dtype=float
        )
        values, vectors = largest_eigenpairs(operator, k)
        values = values * scale
    return values, np.ascontiguousarray(vectors.T)


def _scores(Z: Circuit, asymmetry: float, fit: Circuit) -> tuple[float, float | None]:
    """R² over all of Z's entries, and over those off the diagonal."""
    n, diagonal = len(Z.base), Z.diagonal()
    squares = offdiagonal_product(Z, Z) + asymmetry
    error = max(squares - 2 * offdiagonal_product(Z, fit) + offdiagonal_product(fit, fit), 0.0)
    total = offdiagonal_sum(Z)
    spread = squares + diagonal @ diagonal - (total + diagonal.sum()) ** 2 / n**2
    spread_off = squares - total**2 / max(n * (n - 1), 1)
    varies = spread_off > 1e-12 * float(Z.weights @ Z.weights)
    overall = float(1 - error / spread) if spread > 0 else 1.0
    return overall, 1 - error / spread_off if varies else None
