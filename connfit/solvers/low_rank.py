"""The diagonal plus low-rank model, for one choice of signs.

Its loss, in ``boxed``, is not convex. So a fit from cold keeps the best of several starts, and
every start is first moved off the saddles at which a descent would stay.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from connfit._arrays import Array, unit_rows
from connfit.solvers.boxed import BoxedLoss, BoxedPoint, join
from connfit.solvers.diagonal import DiagonalSolution, GainLoss, solve_diagonal, work_order
from connfit.solvers.free import FreeSolution
from connfit.solvers.numerics import ROUGH, newton, quasi_newton, waypoints
from connfit.solvers.subspace import linear_change
from connfit.solvers.threads import threads_for

# A descent is losing once a step closes less than this share of what it trails by.
_PACE = 0.2
# At this λ the circuit is nearly the identity, so a path can start there.
_FIRST_LAM = 10.0


@dataclass(frozen=True, eq=False, kw_only=True)
class LowRankSolution(DiagonalSolution):
    """The gains, and the rank-1 terms.

    Attributes:
        components: k × r, in the problem's basis, and in the order of ``signs``.
        signs: k values of ±1.
        earlier: the solution that came before this one on a path.
    """

    components: Array
    signs: Array
    earlier: "LowRankSolution | None" = None


def sign_counts(k: int) -> list[str]:
    """The k + 1 choices of signs that differ by more than their order, such as ++, +- and --."""
    return ["+" * (k - n_negative) + "-" * n_negative for n_negative in range(k + 1)]


def signs_of(count: str) -> Array:
    """The values ±1 of a choice of signs such as ``"+-"``."""
    return np.array([1.0 if sign == "+" else -1.0 for sign in count])


def starts_near(free: FreeSolution, n_channels: int, k: int) -> dict[str, LowRankSolution]:
    """For each sign count, the free circuit's leading modes of those signs, with D = I."""
    starts = {}
    for count in sign_counts(k):
        signs = signs_of(count)
        components = _strongest(free.gains**2 - 1, free.vectors, signs)
        starts[count] = LowRankSolution(
            lam=free.lam, diagonal=np.ones(n_channels), components=components, signs=signs
        )
    return starts


def solve_low_rank(
    objective: BoxedLoss,
    solver: str,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
    start: LowRankSolution | None = None,
    enough: float = 0.0,
    rival_loss: float = np.inf,
) -> LowRankSolution:
    """Minimise ``½‖X(D² + Σσuuᵀ)Xᵀ − C‖² + (λ/2)‖d − 1‖² + (wλ/2)·P(u)`` over d and the u.

    Args:
        solver: ``newton``, ``lbfgs``, or ``linear`` for the closed form with D = I.
        tol: the largest relative residual of the stationarity equations.
        rng: nudges components of one sign away from right angles, under the literal loss.
        start: a solution at another λ. Without it, the best of several starts is kept.
        enough: Newton's method also stops after a step that gains less than this share of the loss.
        rival_loss: it also stops once its steps gain too little to catch up with this loss.
    """
    problem = objective.problem
    if not len(objective.signs) and solver != "linear":
        gains_only = solve_diagonal(GainLoss(problem, objective.lam), solver, tol, max_iter, start)
        no_components = np.empty((0, problem.rank))
        return LowRankSolution(**vars(gains_only), components=no_components, signs=objective.signs)

    descent = _Descent(solver, tol, max_iter, rng, enough, rival_loss)
    with threads_for(work_order(problem)):
        if solver == "linear":
            return _solution(_closed_form(objective), n_iter=1)
        if start is not None:
            point, n_iter = descent.run(_next_start(objective, start, rng))
            return replace(_solution(point, n_iter), earlier=replace(start, earlier=None))

        minima: list[BoxedPoint] = []
        n_iters = []
        # The last start is usually the best, and then cuts the others short.
        for first in reversed(_cold_starts(objective, solver, max_iter, rng)):
            point, n_iter = descent.run(first, minima)
            minima.append(point)
            n_iters.append(n_iter)
        best = int(np.argmin([point.loss for point in minima]))
        return _solution(minima[best], n_iters[best])


@dataclass(frozen=True, eq=False)
class _Descent:
    """How to go downhill from a start. The fields are arguments of ``solve_low_rank``."""

    solver: str
    tol: float
    max_iter: int
    rng: np.random.Generator
    enough: float
    rival_loss: float

    def run(self, start: BoxedPoint, minima: Sequence[BoxedPoint] = ()) -> tuple[BoxedPoint, int]:
        """The point reached and the steps taken. ``minima`` need not be found again."""
        return self._newton(start, minima) if self.solver == "newton" else self._lbfgs(start)

    def _newton(self, start: BoxedPoint, minima: Sequence[BoxedPoint]) -> tuple[BoxedPoint, int]:
        previous_loss = np.inf

        def futile(point: BoxedPoint) -> bool:
            nonlocal previous_loss
            gained = previous_loss - point.loss
            previous_loss = point.loss
            behind = point.loss - self.rival_loss
            if behind > 0 and gained < _PACE * behind:
                return True
            return any(_leads_to(point, minimum) for minimum in minima)

        point, n_iter = newton(start, self.tol, self.max_iter, self.enough, futile)
        if (np.linalg.norm(point.u, axis=1) > point.negligible_length).all():
            return point, n_iter
        # Now that the gains have moved, there may be a use for a component that had none.
        revived = _moved_off_saddles(point, self.rng)
        revived, n_more = newton(revived, self.tol, self.max_iter - n_iter, self.enough)
        if revived.loss < point.loss:
            return revived, n_iter + n_more
        return point, n_iter

    def _lbfgs(self, start: BoxedPoint) -> tuple[BoxedPoint, int]:
        objective = start.objective
        # It aims past tol, though the loss's rounding may stall it on the way.
        unknowns, n_iter = quasi_newton(objective.at, start.unknowns, self.tol / 10, self.max_iter)
        d, u = objective.split(unknowns)
        # Similarities depend on d² alone, and the penalty prefers the positive root.
        return objective.at(join(np.abs(d), u)), n_iter


def _leads_to(point: BoxedPoint, minimum: BoxedPoint) -> bool:
    """Whether a descent has come so near a known minimum that it would only find it again."""
    if not minimum.loss <= point.loss < 1.01 * minimum.loss:
        return False
    signs = point.objective.signs

    def inner(first: Array, second: Array) -> float:
        """The inner product of the matrices Σσuuᵀ of two sets of components."""
        return float(signs @ (first @ second.T) ** 2 @ signs)

    squared_size = inner(minimum.u, minimum.u)
    squared_distance = squared_size + inner(point.u, point.u) - 2 * inner(point.u, minimum.u)
    return squared_distance < 0.05**2 * squared_size


def _closed_form(objective: BoxedLoss) -> BoxedPoint:
    """D = I, and the leading eigenvectors of the best change of ZᵀZ."""
    problem = objective.problem
    u = _components_of(linear_change(problem, objective.ridge), objective.signs)
    return objective.at(join(np.ones(problem.n_channels), u))


def _cold_starts(
    objective: BoxedLoss, solver: str, max_iter: int, rng: np.random.Generator
) -> list[BoxedPoint]:
    """The closed form, without and with regard to how much each direction matters, and the end
    of a path from a large λ."""
    closed_form = _closed_form(objective)
    identity = join(closed_form.d, np.zeros_like(closed_form.u))
    starts = [
        _moved_off_saddles(closed_form, rng),
        _moved_off_saddles(objective.at(identity), rng),
    ]
    lams = waypoints(_FIRST_LAM, objective.lam)
    if solver == "newton" and lams:
        unknowns = identity
        for lam in lams:
            point = _moved_off_saddles(replace(objective, lam=lam).at(unknowns), rng)
            point, _ = newton(point, tol=0.0, max_iter=max_iter // 10, enough=ROUGH)
            unknowns = point.unknowns
        starts.append(_moved_off_saddles(objective.at(unknowns), rng))
    return starts


def _next_start(
    objective: BoxedLoss, last: LowRankSolution, rng: np.random.Generator
) -> BoxedPoint:
    """The last solution of a path, moved on as the two last ones suggest if that is better."""
    d, u, earlier = last.diagonal, last.components, last.earlier
    point = objective.at(join(d, u))
    if earlier is not None and earlier.lam > last.lam > objective.lam:
        ratio = min(1.0, np.log(last.lam / objective.lam) / np.log(earlier.lam / last.lam))
        cosines = np.einsum("kr,kr->k", unit_rows(u), unit_rows(earlier.components))[:, None]
        # A component that has turned far, or changed places, gives no trend.
        trend = (u - np.sign(cosines) * earlier.components) * (np.abs(cosines) > 0.8)
        ahead = objective.at(join(d * (d / earlier.diagonal) ** ratio, u + ratio * trend))
        if ahead.loss < point.loss:
            point = ahead
    return _moved_off_saddles(point, rng)


def _moved_off_saddles(point: BoxedPoint, rng: np.random.Generator) -> BoxedPoint:
    """Move the components off the saddles at which a descent would stay: zero, and, for the
    literal loss, two of one sign at right angles."""
    objective, problem = point.objective, point.problem
    u = point.u.copy()
    unused = np.linalg.norm(u, axis=1) <= point.negligible_length
    if unused.any():
        # The weights sᵢ²sⱼ² + wλ are nearly a product hᵢ²hⱼ², for which eigenvectors are optimal.
        h = np.sqrt(problem.s**2 + np.sqrt(objective.ridge))
        pull = problem.pull_back(point.residual) + objective.ridge * (u.T * objective.signs) @ u
        u[unused] = _components_of(-pull / np.outer(h, h), objective.signs[unused]) / h
    if not objective.orthogonal:
        same_sign = objective.signs[:, None] == objective.signs
        np.fill_diagonal(same_sign, False)
        u += 0.1 * (rng.standard_normal(same_sign.shape) * same_sign) @ u
    if np.array_equal(u, point.u):
        return point
    return objective.at(join(point.d, u))


def _components_of(matrix: Array, signs: Array) -> Array:
    """The components u (k × r) whose Σσuuᵀ is nearest to a symmetric r × r matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return _strongest(values, vectors, signs)


def _strongest(values: Array, vectors: Array, signs: Array) -> Array:
    """For each sign in turn, the next eigenvector of that sign, with ‖u‖² = |eigenvalue|."""
    u = np.zeros((len(signs), len(vectors)))
    for sign in (1, -1):
        ranking = np.argsort(-sign * values)
        for row, column in zip(np.flatnonzero(signs == sign), ranking, strict=False):
            u[row] = vectors[:, column] * np.sqrt(max(sign * values[column], 0))
    return u


def _solution(point: BoxedPoint, n_iter: int) -> LowRankSolution:
    """The point with its components made orthogonal, if they are to be, and tiny ones zero."""
    objective, u = point.objective, point.u
    if objective.orthogonal and len(u):
        span = np.linalg.qr(u.T)[0]
        in_span = u @ span
        u = _components_of((in_span.T * objective.signs) @ in_span, objective.signs) @ span.T
    used = np.linalg.norm(u, axis=1, keepdims=True) > point.negligible_length
    return LowRankSolution(
        lam=objective.lam,
        loss=point.loss,
        error=point.error() if len(u) else 1.0,
        n_iter=max(n_iter, 1),
        diagonal=point.d,
        components=u * used,
        signs=objective.signs,
    )
