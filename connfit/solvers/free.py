"""The free model, ½‖X ZᵀZ Xᵀ − C‖² + (λ/2)‖Z − I‖², solved inside the span of X.

There Z is an r × r symmetric matrix A. Three forms of Newton's method are tried in turn, until one
certifies its answer. That on the dual problem is the quickest. That on A itself also handles
several pairs, and gains near zero. That on a factor of A² copes with the widest range of gains.
"""

from dataclasses import dataclass

import numpy as np

from connfit._arrays import Array
from connfit.solvers.free_dual import Ascent, ascend
from connfit.solvers.free_factor import FactorLoss, descend, linear_step
from connfit.solvers.free_primal import Point, follow
from connfit.solvers.iteration import Solution
from connfit.solvers.linear import linear_change
from connfit.solvers.subspace import Problem
from connfit.solvers.threads import threads_for


@dataclass(frozen=True, eq=False, kw_only=True)
class FreeSolution(Solution):
    """A = ``vectors @ diag(gains) @ vectors.T``, in the problem's basis.

    ``ascent`` is the dual solver's state, if that found the solution.
    """

    gains: Array
    vectors: Array
    ascent: Ascent | None = None


def solve_free(
    problem: Problem, lam: float, tol: float, max_iter: int, start: FreeSolution | None = None
) -> FreeSolution:
    """Minimise to a relative duality gap of ``tol``, in at most ``max_iter`` steps of a method."""
    with threads_for(problem.rank):
        if start is None or start.ascent is not None:
            ascent = ascend(problem, lam, tol, max_iter, start.ascent if start else None)
            if ascent and (found := _from_dual(problem, ascent)).error <= tol:
                return found
        last = Point(problem, start.lam, start.gains, start.vectors) if start else None
        found = _solution(*follow(problem, lam, tol, max_iter, last))
        if found.error <= tol:
            return found
        # The gap asks more of a point than this method's own estimate does.
        objective = FactorLoss.plain(problem, lam)
        factor, n_iter = descend(objective, 1e-12 * tol, max_iter)
        gains, vectors = np.linalg.eigh((factor.Y + factor.Y.T) / 2)
        point = Point(problem, lam, np.maximum(np.abs(gains), 1e-150), vectors)
        other = _solution(point, point.gap(point.coupling()), n_iter)
        return min(found, other, key=lambda fit: (fit.error, fit.loss))


def solve_free_linear(problem: Problem, lam: float) -> FreeSolution:
    """One Gauss-Newton step from I. Its gap says how good that is."""
    with threads_for(problem.rank):
        change, vectors = np.linalg.eigh(linear_change(problem, lam / 4))
        point = Point(problem, lam, 1 + change / 2, vectors)
        return _solution(point, point.gap(point.coupling()), 1)


def solve_centred(
    problem: Problem,
    lam: float,
    solver: str,
    tol: float,
    max_iter: int,
    start: FreeSolution | None = None,
) -> FreeSolution:
    """For a centred output: a local minimum (``newton``), or one step from I (``linear``)."""
    with threads_for(problem.rank):
        objective = FactorLoss.centred(problem, lam)
        if solver == "linear":
            point, n_iter = linear_step(objective), 1
        else:
            last = (start.lam, (start.vectors * start.gains) @ start.vectors.T) if start else None
            point, n_iter = descend(objective, tol, max_iter, last)
        change, vectors = np.linalg.eigh(objective.change(point.Y))
        return FreeSolution(
            lam=lam, loss=point.loss, error=point.error(), n_iter=n_iter,
            gains=1 + change, vectors=vectors,
        )  # fmt: skip


def _from_dual(problem: Problem, ascent: Ascent) -> FreeSolution:
    """The circuit of a dual point, certified anew in the form in which it is kept."""
    point = Point(problem, ascent.lam, *np.linalg.eigh(ascent.circuit))
    difference = point.residual[0] - 0.5 * ascent.lam * ascent.multiplier
    gap = point.relative(0.5 * float(np.vdot(difference, difference)))
    return _solution(point, gap, ascent.n_iter, ascent)


def _solution(point: Point, gap: float, n_iter: int, ascent: Ascent | None = None) -> FreeSolution:
    return FreeSolution(
        lam=point.lam, loss=point.loss, error=gap, n_iter=max(n_iter, 1),
        gains=point.z, vectors=point.vectors, ascent=ascent,
    )  # fmt: skip
