"""The free model, ½‖X ZᵀZ Xᵀ − C‖² + (λ/2)‖Z − I‖², solved inside the span of X.

There Z is an r × r symmetric matrix A. Three forms of Newton's method are tried in turn, until one
certifies its answer. That on the dual problem is the quickest. That on A itself also handles
several pairs, and gains near zero. That on a factor of A² copes with the widest range of gains.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from connfit._arrays import Array
from connfit.errors import InputError
from connfit.solvers import certificate
from connfit.solvers.free_dual import Ascent, ascend
from connfit.solvers.free_factor import FactorLoss, descend, linear_step
from connfit.solvers.free_primal import Point, follow
from connfit.solvers.iteration import Solution, lbfgs
from connfit.solvers.subspace import Problem, linear_change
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


# L-BFGS-B keeps about 35 copies of Z: 4.5 GB at this size.
MAX_CHANNELS = 4000


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseSolution(Solution):
    matrix: Array


def loss_and_gradient(
    Z: Array, pairs: Sequence[tuple[Array, Array]], lam: float, centred: bool = False
) -> tuple[float, Array]:
    """The loss at any square Z, and its gradient 2 Z X E Xᵀ + λ(Z − I).

    If ``centred``, each stimulus's outputs lose their mean over channels.
    """
    change = Z - np.eye(len(Z))
    loss, gradient = 0.5 * lam * float(np.vdot(change, change)), lam * change
    for X, C in pairs:
        outputs = X @ Z.T
        if centred:
            outputs -= outputs.mean(axis=1, keepdims=True)
        residual = outputs @ outputs.T - C
        loss += 0.5 * float(np.vdot(residual, residual)) / len(pairs)
        gradient += outputs.T @ ((2 / len(pairs)) * residual @ X)
    return loss, gradient


def solve_dense(
    pairs: Sequence[tuple[Array, Array]],
    lam: float,
    tol: float,
    max_iter: int,
    start: Array | None = None,
    centred: bool = False,
) -> DenseSolution:
    """Minimise from ``start``, or from I, until the relative duality gap is at most ``tol``.

    A ``centred`` loss has no such gap, and stops on the decrease that its gradient promises.
    """
    n = pairs[0][0].shape[1]
    if n > MAX_CHANNELS:
        raise InputError(
            f"The free model's lbfgs solver handles at most {MAX_CHANNELS} input channels, and "
            f"these data have {n}. Use solver=newton, which finds the same circuit."
        )
    precision = certificate.Precision(max(float(np.linalg.norm(C)) for _, C in pairs))
    last: dict[str, Array] = {}

    def objective(flat: Array) -> tuple[float, Array]:
        loss, gradient = loss_and_gradient(flat.reshape(n, n), pairs, lam, centred)
        estimate = np.vdot(gradient, gradient) / (2 * lam * max(loss, 1e-300))
        last.update(Z=flat.reshape(n, n), estimate=estimate)
        return loss, gradient.ravel()

    def certify(Z: Array) -> tuple[float, float]:
        loss, gradient = loss_and_gradient(Z, pairs, lam, centred)
        if centred:
            return loss, float(np.vdot(gradient, gradient)) / (2 * lam * max(loss, 1e-300))
        B = np.eye(n)
        for X, C in pairs:
            outputs = X @ Z.T
            B += X.T @ ((outputs @ outputs.T - C) @ X) * (2 / (lam * len(pairs)))
        gap = certificate.residual_gap(gradient / lam, B, lam)
        return loss, precision.relative(gap, loss, lam, 1 + float(np.linalg.norm(Z - np.eye(n))))

    def done() -> bool:
        # The gap costs N³, so it waits until the gradient is small enough to give it a chance.
        return bool(last["estimate"] <= tol) and certify(last["Z"])[1] <= tol

    # SciPy and NumPy have a thread pool each, and alternating between the two is slow.
    with threads_for(0):
        flat, n_iter = lbfgs(
            objective, (np.eye(n) if start is None else start).ravel(), done, max_iter
        )
        loss, gap = certify(flat.reshape(n, n))
    return DenseSolution(lam=lam, loss=loss, error=gap, n_iter=n_iter, matrix=flat.reshape(n, n))
