"""The gains-only model, Z = diag(d). It is convex in d², and certified by its duality gap."""

from dataclasses import dataclass

import numpy as np

from connfit._arrays import Array
from connfit.solvers.boxed import BoxedLoss
from connfit.solvers.boxed_newton import GainCurvature, newton, quasi_newton
from connfit.solvers.iteration import Solution, conjugate_gradients, waypoints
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
    problem: Problem,
    lam: float,
    solver: str,
    tol: float,
    max_iter: int,
    start: DiagonalSolution | None = None,
) -> DiagonalSolution:
    """Minimise by ``newton`` or ``lbfgs``, or take one Gauss-Newton step from 1 (``linear``)."""
    objective = BoxedLoss(problem, lam, np.empty(0))
    ones = np.ones(problem.n_channels)
    d = ones if start is None else start.diagonal
    with threads_for(work_order(problem)):
        curvature = GainCurvature(problem)
        if solver == "linear":
            origin = objective.at(ones)
            step, _ = conjugate_gradients(
                lambda direction: origin.hessian_product(direction, ones),
                curvature.inverse(ones, lam * ones),
                -origin.gradient,
                1e-10,
                5000,
            )
            point, used = objective.at(ones + step), 1
        elif solver == "lbfgs":
            point, used = quasi_newton(objective, d, tol, max_iter)
        else:
            used = 0
            for stop in waypoints(0.1 if start is None else start.lam, lam):
                rough = BoxedLoss(problem, stop, np.empty(0))
                point, steps = newton(rough, d, curvature, None, (max_iter - used) // 2)
                d, used = point.d, used + steps
            point, steps = newton(objective, d, curvature, tol, max_iter - used)
            used += steps
        return DiagonalSolution(
            lam=lam, loss=point.loss, error=point.error(), n_iter=max(used, 1), diagonal=point.d
        )
