"""The post's equations, checked at a fit, and the size of each term that it drops."""

from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.solvers.circuit import Circuit
from connfit.solvers.subspace import Problem


def ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole > 0 else None


def equation_residuals(
    problem: Problem, parts: Circuit, squares: Array, pull: Array, eigenvalues: Array
) -> dict[str, list[float | None]]:
    """Per mode, each as a share of the eigenvalue's side of its equation.

    Args:
        parts: D and the unit modes.
        squares: each mode's σ‖u‖².
        pull: X E Xᵀ at the fit, in the problem's basis.
        eigenvalues: the eigenvalue that the model implies for each mode.
    """
    norm = np.linalg.norm
    u = problem.basis.coordinates(parts.modes)
    v = problem.project(u.T)
    from_gains = (problem.channels * (parts.base**2 - 1)) @ problem.channels.mT
    found: dict[str, list[float | None]] = {}
    for i, (mode, value) in enumerate(zip(u, eigenvalues, strict=True)):

        def in_stimuli(residual: Array, mode: Array = mode) -> Array:
            """XᵀX · residual · v, up to a rotation."""
            return problem.s * (problem.pull_back(residual) @ mode)

        others = np.arange(len(u)) != i
        own = in_stimuli((v[..., [i]] * squares[i]) @ v[..., [i]].mT)
        coupling = in_stimuli((v[..., others] * squares[others]) @ v[..., others].mT)
        gains = in_stimuli(from_gains)
        right = value * problem.s * mode
        left = in_stimuli(problem.identity_residual) + gains + own + coupling
        outside = norm(parts.modes[i] - problem.basis.vectors(mode))
        sizes = {
            "eigen_residual": ratio(
                np.hypot(norm(pull @ mode - value * mode), value * outside), abs(value)
            ),
            "notquite_residual": ratio(norm(left - right), norm(right)),
            "dropped_coupling": ratio(norm(coupling), norm(right)),
            "dropped_self": ratio(norm(own), norm(right)),
            "dropped_gains": ratio(norm(gains), norm(right)),
        }
        for name, size in sizes.items():
            found.setdefault(name, []).append(size)
    return found


def dropped_terms(parts: Circuit, squares: Array) -> dict[str, float | None]:
    """The cross terms of Z² and the trace term of the penalty, each over what is kept."""
    change, modes, weights = parts.base - 1, parts.modes, parts.weights
    overlaps = modes @ modes.T
    once, twice = (modes * change) @ modes.T, (modes * change**2) @ modes.T
    # ‖(D − I)L + L(D − I)‖² for L = Σαûûᵀ.
    cross = float(2 * weights @ (twice * overlaps + once**2) @ weights)
    kept = float(squares @ overlaps**2 @ squares)
    return {
        "dropped_cross": ratio(np.sqrt(max(cross, 0)), np.sqrt(kept)),
        "dropped_trace": ratio(2 * abs(squares @ once.diagonal()), change @ change + kept),
    }
