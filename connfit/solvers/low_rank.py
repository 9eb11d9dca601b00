"""The diagonal plus low-rank model for one choice of signs. It is not convex, so a fit from
cold keeps the best of several starts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from connfit._arrays import Array
from connfit.solvers.boxed import BoxedLoss, BoxedPoint, join
from connfit.solvers.boxed_newton import GainCurvature, newton, quasi_newton
from connfit.solvers.diagonal import work_order
from connfit.solvers.free import linear_change
from connfit.solvers.iteration import Solution, waypoints
from connfit.solvers.threads import threads_for


@dataclass(frozen=True, eq=False, kw_only=True)
class LowRankSolution(Solution):
    """``components`` is k × r, in the problem's basis, in the order of ``signs``."""

    diagonal: Array
    components: Array
    signs: Array


def solve_low_rank(
    objective: BoxedLoss,
    solver: str,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
    start: LowRankSolution | None = None,
) -> LowRankSolution:
    """Minimise by ``newton`` or ``lbfgs``, or take the closed form with D = I (``linear``)."""
    problem = objective.problem
    with threads_for(work_order(problem)):
        if solver == "linear":
            u = _leading(linear_change(problem, objective.ridge), objective.signs)
            return _solution(objective.at(join(np.ones(problem.n_channels), u)), 1)
        curvature = GainCurvature(problem)

        def descend(unknowns: Array) -> tuple[BoxedPoint, int]:
            if solver == "lbfgs":
                # It aims past tol, though the loss's rounding may stall it on the way.
                return quasi_newton(objective, unknowns, tol / 10, max_iter)
            return newton(objective, unknowns, curvature, tol, max_iter)

        if start is None:
            starts = list(_cold_starts(objective, curvature, solver, max_iter, rng))
        else:
            starts = [_revived(objective.at(join(start.diagonal, start.components)), rng)]
        return _solution(*min(map(descend, starts), key=lambda fit: fit[0].loss))


def _cold_starts(
    objective: BoxedLoss,
    curvature: GainCurvature,
    solver: str,
    max_iter: int,
    rng: np.random.Generator,
) -> Iterator[Array]:
    """The closed form, with and without regard to how much each direction matters, and the end
    of a path from a large λ."""
    problem = objective.problem
    ones = np.ones(problem.n_channels)
    plain = _leading(linear_change(problem, objective.ridge), objective.signs)
    empty = join(ones, np.zeros_like(plain))
    yield _revived(objective.at(join(ones, plain)), rng)
    yield _revived(objective.at(empty), rng)
    stops = waypoints(10.0, objective.lam)
    if solver == "newton" and stops:
        unknowns = empty
        for stop in stops:
            rough = replace(objective, lam=stop)
            unknowns = _revived(rough.at(unknowns), rng)
            unknowns = newton(rough, unknowns, curvature, None, max_iter // 10)[0].unknowns
        yield _revived(objective.at(unknowns), rng)


def _leading(matrix: Array, signs: Array) -> Array:
    """For each sign in turn, the next eigenvector of that sign, with ‖u‖² = |eigenvalue|."""
    values, vectors = np.linalg.eigh(matrix)
    u = np.zeros((len(signs), len(matrix)))
    for sign in (1, -1):
        best = np.argsort(-sign * values)
        for slot, index in zip(np.flatnonzero(signs == sign), best, strict=False):
            u[slot] = vectors[:, index] * np.sqrt(max(sign * values[index], 0))
    return u


def _revived(point: BoxedPoint, rng: np.random.Generator) -> Array:
    """Move the components off the saddles at which a descent would stay: zero, and, for the
    literal loss, two of one sign at right angles."""
    objective, problem = point.objective, point.problem
    u = point.u.copy()
    lengths = np.linalg.norm(u, axis=1)
    dead = lengths <= point.noise
    if dead.any():
        # The weights sᵢ²sⱼ² + wλ are nearly a product hᵢ²hⱼ², for which eigenvectors are optimal.
        h = np.sqrt(problem.s**2 + np.sqrt(objective.ridge))
        pull = problem.pull_back(point.residual) + objective.ridge * (u.T * objective.signs) @ u
        u[dead] = _leading(-pull / np.outer(h, h), objective.signs[dead]) / h
    if not objective.orthogonal:
        u += 0.1 * rng.standard_normal((len(u), len(u))) @ u
    return join(point.d, u)


def _solution(point: BoxedPoint, n_iter: int) -> LowRankSolution:
    objective, u = point.objective, point.u
    if objective.orthogonal and len(u):
        span = np.linalg.qr(u.T)[0]
        inside = u @ span
        u = _leading((inside.T * objective.signs) @ inside, objective.signs) @ span.T
    u = u * (np.linalg.norm(u, axis=1, keepdims=True) > point.noise)
    return LowRankSolution(
        lam=objective.lam,
        loss=point.loss,
        error=point.error(),
        n_iter=max(n_iter, 1),
        diagonal=point.d,
        components=u,
        signs=objective.signs,
    )
