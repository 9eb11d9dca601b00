"""The diagonal plus low-rank model for one choice of signs. It is not convex, so a fit from
cold keeps the best of several starts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from connfit._arrays import Array, unit_rows
from connfit.solvers.boxed import BoxedLoss, BoxedPoint, join
from connfit.solvers.diagonal import DiagonalSolution, solve_diagonal, work_order
from connfit.solvers.free import FreeSolution
from connfit.solvers.gains import GainLoss
from connfit.solvers.iteration import ROUGH, newton, quasi_newton, waypoints
from connfit.solvers.subspace import linear_change
from connfit.solvers.threads import threads_for

# A descent is losing once a step closes less than this share of what it trails by.
_PACE = 0.2


@dataclass(frozen=True, eq=False, kw_only=True)
class LowRankSolution(DiagonalSolution):
    """``components`` is k × r, in the problem's basis, in the order of ``signs``.

    ``earlier`` holds the λ, diagonal and components that came before these on a path.
    """

    components: Array
    signs: Array
    earlier: tuple[float, Array, Array] | None = None


def sign_counts(k: int) -> list[str]:
    """The k + 1 choices of signs that differ by more than their order, such as ++, +- and --."""
    return ["+" * (k - minus) + "-" * minus for minus in range(k + 1)]


def signs_of(count: str) -> Array:
    return np.array([1.0 if sign == "+" else -1.0 for sign in count])


def starts_near(free: FreeSolution, n_channels: int, k: int) -> dict[str, LowRankSolution]:
    """For each sign count, the free circuit's leading modes of those signs, with D = I."""
    return {
        count: LowRankSolution(
            lam=free.lam, loss=np.inf, error=np.inf, n_iter=0,
            diagonal=np.ones(n_channels), signs=signs_of(count),
            components=_strongest(free.gains**2 - 1, free.vectors, signs_of(count)),
        )
        for count in sign_counts(k)
    }  # fmt: skip


def solve_low_rank(
    objective: BoxedLoss,
    solver: str,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
    start: LowRankSolution | None = None,
    enough: float = 0.0,
    rival: float = np.inf,
) -> LowRankSolution:
    """Minimise by ``newton`` or ``lbfgs``, or take the closed form with D = I (``linear``).

    Newton's method stops short after a step that gains less than ``enough`` of the loss, or too
    little to catch up with a ``rival`` loss.
    """
    problem = objective.problem
    if not len(objective.signs) and solver != "linear":
        gains = GainLoss(problem, objective.lam)
        found = solve_diagonal(gains, solver, tol, max_iter, start)
        none = np.empty((0, problem.rank))
        return LowRankSolution(**vars(found), components=none, signs=objective.signs)
    with threads_for(work_order(problem)):
        if solver == "linear":
            u = _leading(linear_change(problem, objective.ridge), objective.signs)
            return _solution(objective.at(join(np.ones(problem.n_channels), u)), 1)

        fits: list[tuple[BoxedPoint, int]] = []

        def descend(point: BoxedPoint) -> tuple[BoxedPoint, int]:
            losses = [np.inf]

            def futile(point: BoxedPoint) -> bool:
                losses.append(point.loss)
                lost = rival < point.loss and losses[-2] - point.loss < _PACE * (point.loss - rival)
                return lost or any(_leads_to(point, fit) for fit, _ in fits)

            if solver == "newton":
                point, used = newton(point, tol, max_iter, enough, futile)
                if (np.linalg.norm(point.u, axis=1) > point.negligible).all():
                    return point, used
                # Now that the gains have moved, there may be a use for a component that had none.
                again, more = newton(_moved_off_saddles(point, rng), tol, max_iter - used, enough)
                return (again, used + more) if again.loss < point.loss else (point, used)
            # It aims past tol, though the loss's rounding may stall it on the way.
            unknowns, n_iter = quasi_newton(objective.at, point.unknowns, tol / 10, max_iter)
            d, u = objective.split(unknowns)
            # Similarities depend on d² alone, and the penalty prefers the positive root.
            return objective.at(join(np.abs(d), u)), n_iter

        if start is not None:
            found = _solution(*descend(_next_start(objective, start, rng)))
            return replace(found, earlier=(start.lam, start.diagonal, start.components))
        for point in reversed(list(_cold_starts(objective, solver, max_iter, rng))):
            fits.append(descend(point))
        return _solution(*min(fits, key=lambda fit: fit[0].loss))


def _leads_to(point: BoxedPoint, minimum: BoxedPoint) -> bool:
    """Whether a descent has come so near a known minimum that it would only find it again."""
    if not minimum.loss <= point.loss < 1.01 * minimum.loss:
        return False
    signs = point.objective.signs

    def inner(a: Array, b: Array) -> float:
        return float(signs @ (a @ b.T) ** 2 @ signs)

    size = inner(minimum.u, minimum.u)
    return size + inner(point.u, point.u) - 2 * inner(point.u, minimum.u) < 0.05**2 * size


def _next_start(
    objective: BoxedLoss, start: LowRankSolution, rng: np.random.Generator
) -> BoxedPoint:
    """The last solution of a path, moved on as the two last ones suggest if that is better."""
    d, u = start.diagonal, start.components
    point = objective.at(join(d, u))
    if start.earlier is not None and start.earlier[0] > start.lam > objective.lam:
        lam, old_d, old_u = start.earlier
        ratio = min(1.0, np.log(start.lam / objective.lam) / np.log(lam / start.lam))
        cosines = np.einsum("kr,kr->k", unit_rows(u), unit_rows(old_u))[:, None]
        change = (u - np.sign(cosines) * old_u) * (np.abs(cosines) > 0.8)
        ahead = objective.at(join(d * (d / old_d) ** ratio, u + ratio * change))
        point = min(point, ahead, key=lambda point: point.loss)
    return _moved_off_saddles(point, rng)


def _cold_starts(
    objective: BoxedLoss,
    solver: str,
    max_iter: int,
    rng: np.random.Generator,
) -> Iterator[BoxedPoint]:
    """The closed form, with and without regard to how much each direction matters, and the end
    of a path from a large λ."""
    problem = objective.problem
    ones = np.ones(problem.n_channels)
    plain = _leading(linear_change(problem, objective.ridge), objective.signs)
    empty = join(ones, np.zeros_like(plain))
    yield _moved_off_saddles(objective.at(join(ones, plain)), rng)
    yield _moved_off_saddles(objective.at(empty), rng)
    stops = waypoints(10.0, objective.lam)
    if solver == "newton" and stops:
        unknowns = empty
        for stop in stops:
            rough = replace(objective, lam=stop)
            point = _moved_off_saddles(rough.at(unknowns), rng)
            unknowns = newton(point, 0.0, max_iter // 10, ROUGH)[0].unknowns
        yield _moved_off_saddles(objective.at(unknowns), rng)


def _leading(matrix: Array, signs: Array) -> Array:
    return _strongest(*np.linalg.eigh(matrix), signs)


def _strongest(values: Array, vectors: Array, signs: Array) -> Array:
    """For each sign in turn, the next eigenvector of that sign, with ‖u‖² = |eigenvalue|."""
    u = np.zeros((len(signs), len(vectors)))
    for sign in (1, -1):
        best = np.argsort(-sign * values)
        for slot, index in zip(np.flatnonzero(signs == sign), best, strict=False):
            u[slot] = vectors[:, index] * np.sqrt(max(sign * values[index], 0))
    return u


def _moved_off_saddles(point: BoxedPoint, rng: np.random.Generator) -> BoxedPoint:
    """Move the components off the saddles at which a descent would stay: zero, and, for the
    literal loss, two of one sign at right angles."""
    objective, problem = point.objective, point.problem
    u = point.u.copy()
    lengths = np.linalg.norm(u, axis=1)
    dead = lengths <= point.negligible
    if dead.any():
        # The weights sᵢ²sⱼ² + wλ are nearly a product hᵢ²hⱼ², for which eigenvectors are optimal.
        h = np.sqrt(problem.s**2 + np.sqrt(objective.ridge))
        pull = problem.pull_back(point.residual) + objective.ridge * (u.T * objective.signs) @ u
        u[dead] = _leading(-pull / np.outer(h, h), objective.signs[dead]) / h
    if not objective.orthogonal:
        alike = (objective.signs[:, None] == objective.signs) & ~np.eye(len(u), dtype=bool)
        u += 0.1 * (rng.standard_normal(alike.shape) * alike) @ u
    return point if np.array_equal(u, point.u) else objective.at(join(point.d, u))


def _solution(point: BoxedPoint, n_iter: int) -> LowRankSolution:
    objective, u = point.objective, point.u
    if objective.orthogonal and len(u):
        span = np.linalg.qr(u.T)[0]
        inside = u @ span
        u = _leading((inside.T * objective.signs) @ inside, objective.signs) @ span.T
    u = u * (np.linalg.norm(u, axis=1, keepdims=True) > point.negligible)
    return LowRankSolution(
        lam=objective.lam,
        loss=point.loss,
        error=point.error() if len(u) else 1.0,
        n_iter=max(n_iter, 1),
        diagonal=point.d,
        components=u,
        signs=objective.signs,
    )
