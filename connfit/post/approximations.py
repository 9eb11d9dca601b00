"""The post's equations, checked at a fit, and the size of each term that it drops."""

import numpy as np

from connfit._arrays import Array
from connfit.circuit.metrics import ratio
from connfit.solvers.circuit import Circuit
from connfit.solvers.subspace import Problem


def eigen_residuals(
    problem: Problem, parts: Circuit, pull: Array, eigenvalues: Array
) -> list[float | None]:
    """For each mode u, ‖XᵀEXu − μu‖/|μ|, where ``pull`` is XᵀEX and μ is its implied eigenvalue."""
    norm, found = np.linalg.norm, []
    for mode, value in zip(parts.modes, eigenvalues, strict=True):
        u = problem.basis.coordinates(mode)
        outside = norm(mode - problem.basis.vectors(u))
        found.append(ratio(np.hypot(norm(pull @ u - value * u), value * outside), abs(value)))
    return found


def not_quite_terms(
    problem: Problem, parts: Circuit, squares: Array, eigenvalues: Array
) -> dict[str, list[float | None]]:
    """For each mode, the residual of the post's "not-quite" relation and the three terms that its
    closing approximation drops, each as a share of the side that it keeps.

    Args:
        parts: D and the unit modes.
        squares: each mode's σ‖u‖².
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
        sizes = {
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
