"""The gains-only model, Z = diag(d). Unless centred, it is convex in d², and so certified."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import Bounds

from connfit._arrays import Array
from connfit.solvers.gain_curvature import GainInverse
from connfit.solvers.gains import GainLoss
from connfit.solvers.iteration import (
    MAX_CG,
    ROUGH,
    Solution,
    conjugate_gradients,
    newton,
    quasi_newton,
    waypoints,
)
from connfit.solvers.subspace import Problem
from connfit.solvers.threads import threads_for


@dataclass(frozen=True, eq=False, kw_only=True)
class DiagonalSolution(Solution):
    diagonal: Array


def work_order(problem: Problem) -> float:
    """The order of a square matrix product that costs as much as one Hessian product."""
    n_pairs, height, _ = problem.inputs.shape
    return (n_pairs * height**2 * problem.n_channels) ** (1 / 3)


def solve_diagonal(
    objective: GainLoss,
    solver: str,
    tol: float,
    max_iter: int,
    start: DiagonalSolution | None = None,
    enough: float = 0.0,
) -> DiagonalSolution:
    """Minimise by ``newton`` or ``lbfgs``, or take one Gauss-Newton step from 1 (``linear``)."""
    problem, lam = objective.problem, objective.lam
    d = np.ones(problem.n_channels) if start is None else start.diagonal
    with threads_for(work_order(problem)):
        if solver == "linear":
            point, used = objective.at(1 + _linear_change(objective)), 1
        elif solver == "lbfgs":
            bounds = Bounds(0, 1) if objective.bounded else None
            d, used = quasi_newton(objective.at, d, tol, max_iter, bounds)
            # Without centring, similarities depend on d² alone, and the penalty prefers |d|.
            point = objective.at(d if objective.centred else np.abs(d))
        else:
            used = 0
            for stop in waypoints(0.1 if start is None else start.lam, lam):
                rough = replace(objective, lam=stop).at(d)
                point, steps = newton(rough, tol, (max_iter - used) // 2, ROUGH)
                d, used = point.d, used + steps
            point, steps = newton(objective.at(d), tol, max_iter - used, enough)
            used += steps
        return DiagonalSolution(
            lam=lam, loss=point.loss, error=point.error(), n_iter=max(used, 1), diagonal=point.d
        )


def _linear_change(objective: GainLoss) -> Array:
    ones = np.ones(objective.problem.n_channels)
    origin = objective.at(ones)
    descent = -origin.gradient
    # Where the residual is zero, the Hessian is that of Gauss and Newton.
    origin.residual = np.zeros_like(origin.residual)
    inverse = GainInverse(objective.problem.gain_curvature, ones, objective.lam * ones)
    product = partial(origin.hessian_product, b=ones)
    return conjugate_gradients(product, inverse, descent, 1e-10, 10 * MAX_CG)[0]
