"""The free model, ½‖X ZᵀZ Xᵀ − C‖² + (λ/2)‖Z − I‖².

The optimum is the identity outside the span of X. Inside it, Z is an r × r symmetric matrix A.
Three forms of Newton's method are tried in turn, until one certifies its answer:

1. ``free_dual``, on the dual problem, is the quickest.
2. ``free_primal``, on A itself, also handles several pairs, and gains near zero.
3. ``free_factor``, on a factor of A², copes with the widest range of gains.

``solve_dense`` assumes none of this, and so can test it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from connfit._arrays import Array
from connfit.errors import InputError
from connfit.solvers import certificate
from connfit.solvers.free_dual import DualSolution, solve_dual
from connfit.solvers.free_factor import FactorLoss, linear_step, solve_factor
from connfit.solvers.free_primal import SMALLEST_GAIN, PrimalPoint, solve_primal
from connfit.solvers.numerics import TINY, Solution, lbfgs, squared_norm
from connfit.solvers.subspace import Problem, linear_change
from connfit.solvers.threads import threads_for

# L-BFGS-B keeps about 35 copies of Z: 4.5 GB at this size.
MAX_DENSE_CHANNELS = 4000


@dataclass(frozen=True, eq=False, kw_only=True)
class FreeSolution(Solution):
    """A = ``vectors @ diag(gains) @ vectors.T``, in the problem's basis.

    Attributes:
        gains: A's r eigenvalues.
        vectors: r × r, its eigenvectors as columns.
        dual: the dual solver's state, if that found the solution.
    """

    gains: Array
    vectors: Array
    dual: DualSolution | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseSolution(Solution):
    """``matrix`` is Z, N × N."""

    matrix: Array


def solve_free(
    problem: Problem, lam: float, tol: float, max_iter: int, start: FreeSolution | None = None
) -> FreeSolution:
    """Minimise ``½‖X A² Xᵀ − C‖² + (λ/2)‖A − I‖²`` over the symmetric r × r matrix A.

    Args:
        tol: the relative duality gap to reach.
        max_iter: the most steps of each of the three methods.
        start: a solution at another λ.
    """
    with threads_for(problem.rank):
        # Once the dual method has given up on a path, it is not tried at a smaller λ.
        if start is None or start.dual is not None:
            dual = solve_dual(problem, lam, tol, max_iter, start.dual if start else None)
            if dual is not None:
                by_dual = _from_dual(problem, dual)
                if by_dual.error <= tol:
                    return by_dual

        first = PrimalPoint(problem, start.lam, start.gains, start.vectors) if start else None
        point, gap, n_iter = solve_primal(problem, lam, tol, max_iter, first)
        by_primal = _solution(point, gap, n_iter)
        if by_primal.error <= tol:
            return by_primal

        # The gap asks more of a point than this method's own estimate does.
        factor, n_iter = solve_factor(FactorLoss.plain(problem, lam), 1e-12 * tol, max_iter)
        gains, vectors = np.linalg.eigh((factor.Y + factor.Y.T) / 2)
        point = PrimalPoint(problem, lam, np.maximum(np.abs(gains), SMALLEST_GAIN), vectors)
        by_factor = _solution(point, point.gap(point.coupling()), n_iter)
        return min(by_primal, by_factor, key=lambda solution: (solution.error, solution.loss))


def solve_free_linear(problem: Problem, lam: float) -> FreeSolution:
    """One Gauss-Newton step from A = I on the loss of ``solve_free``, with its duality gap."""
    with threads_for(problem.rank):
        changes_of_squares, vectors = np.linalg.eigh(linear_change(problem, lam / 4))
        point = PrimalPoint(problem, lam, 1 + changes_of_squares / 2, vectors)
        return _solution(point, point.gap(point.coupling()), n_iter=1)


def solve_centred(
    problem: Problem,
    lam: float,
    solver: str,
    tol: float,
    max_iter: int,
    start: FreeSolution | None = None,
) -> FreeSolution:
    """Minimise ``½‖X ZᵀJZ Xᵀ − C‖² + (λ/2)‖Z − I‖²``, where J takes away the mean over channels.

    The solution holds the symmetric A for which Z = I + J(A − I).

    Args:
        solver: ``newton`` for a local minimum, or ``linear`` for one Gauss-Newton step from I.
        tol: the share of the loss that the gradient may still promise to remove.
        start: a solution at another λ.
    """
    with threads_for(problem.rank):
        objective = FactorLoss.centred(problem, lam)
        if solver == "linear":
            point, n_iter = linear_step(objective), 1
        elif start is None:
            point, n_iter = solve_factor(objective, tol, max_iter)
        else:
            A = (start.vectors * start.gains) @ start.vectors.T
            point, n_iter = solve_factor(objective, tol, max_iter, start=(start.lam, A))
        changes, vectors = np.linalg.eigh(objective.change(point.Y))
        return FreeSolution(
            lam=lam,
            loss=point.loss,
            error=point.error(),
            n_iter=n_iter,
            gains=1 + changes,
            vectors=vectors,
        )


def _from_dual(problem: Problem, dual: DualSolution) -> FreeSolution:
    """The circuit of a dual point, certified anew in the form in which it is kept."""
    gains, vectors = np.linalg.eigh(dual.circuit)
    point = PrimalPoint(problem, dual.lam, gains, vectors)
    gap = 0.5 * squared_norm(point.residual[0] - 0.5 * dual.lam * dual.multiplier)
    return _solution(point, point.relative(gap), dual.n_iter, dual)


def _solution(
    point: PrimalPoint, gap: float, n_iter: int, dual: DualSolution | None = None
) -> FreeSolution:
    return FreeSolution(
        lam=point.lam,
        loss=point.loss,
        error=gap,
        n_iter=max(n_iter, 1),
        gains=point.gains,
        vectors=point.vectors,
        dual=dual,
    )


def solve_dense(
    pairs: Sequence[tuple[Array, Array]],
    lam: float,
    tol: float,
    max_iter: int,
    start: Array | None = None,
    centred: bool = False,
) -> DenseSolution:
    """Minimise the free loss by L-BFGS-B on all N² entries of Z, assuming nothing about them.

    Args:
        pairs: each pair's X (M × N) and C (M × M), scaled so that s₁ is about 1.
        tol: the relative duality gap to reach. A ``centred`` loss has no such gap, and stops on
            the decrease that its gradient promises.
        start: N × N; by default the identity.
        centred: whether each stimulus's outputs lose their mean over channels.
    """
    n_channels = pairs[0][0].shape[1]
    if n_channels > MAX_DENSE_CHANNELS:
        raise InputError(
            f"The free model's lbfgs solver handles at most {MAX_DENSE_CHANNELS} input channels, "
            f"and these data have {n_channels}. Use solver=newton, which finds the same circuit."
        )
    first = np.eye(n_channels) if start is None else start
    latest, promised = first, np.inf

    def evaluate(entries: Array) -> tuple[float, Array]:
        nonlocal latest, promised
        latest = entries.reshape(first.shape)
        loss, gradient = loss_and_gradient(latest, pairs, lam, centred)
        promised = _promised_decrease(loss, gradient, lam)
        return loss, gradient.ravel()

    def done() -> bool:
        # The gap costs N³, so it waits until the gradient is small enough to give it a chance.
        return promised <= tol and _certified(latest, pairs, lam, centred, n_iter=0).error <= tol

    # SciPy and NumPy have a thread pool each, and alternating between the two is slow.
    with threads_for(0):
        entries, n_iter = lbfgs(evaluate, first.ravel(), done, max_iter)
        return _certified(entries.reshape(first.shape), pairs, lam, centred, n_iter)


def loss_and_gradient(
    Z: Array, pairs: Sequence[tuple[Array, Array]], lam: float, centred: bool = False
) -> tuple[float, Array]:
    """The free loss at any N × N matrix Z, and its gradient 2 Z XᵀEX + λ(Z − I).

    The other arguments are those of ``solve_dense``.
    """
    change = Z - np.eye(len(Z))
    loss = 0.5 * lam * squared_norm(change)
    gradient = lam * change
    for X, C in pairs:
        outputs = X @ Z.T
        if centred:
            outputs -= outputs.mean(axis=1, keepdims=True)
        residual = outputs @ outputs.T - C
        loss += 0.5 * squared_norm(residual) / len(pairs)
        gradient += outputs.T @ ((2 / len(pairs)) * residual @ X)
    return loss, gradient


def _promised_decrease(loss: float, gradient: Array, lam: float) -> float:
    """The share of the loss that a step could remove, if only the penalty curved."""
    return squared_norm(gradient) / (2 * lam * max(loss, TINY))


def _certified(
    Z: Array, pairs: Sequence[tuple[Array, Array]], lam: float, centred: bool, n_iter: int
) -> DenseSolution:
    """Z with its loss, and with the error on which ``solve_dense`` stops."""
    loss, gradient = loss_and_gradient(Z, pairs, lam, centred)
    if centred:
        error = _promised_decrease(loss, gradient, lam)
    else:
        B = np.eye(len(Z))
        for X, C in pairs:
            outputs = X @ Z.T
            B += X.T @ ((outputs @ outputs.T - C) @ X) * (2 / (lam * len(pairs)))
        gap = certificate.residual_gap(gradient / lam, B, lam)
        precision = certificate.Precision(max(float(np.linalg.norm(C)) for _, C in pairs))
        largest_gain = 1 + float(np.linalg.norm(Z - np.eye(len(Z))))
        error = precision.relative(gap, loss, lam, largest_gain)
    return DenseSolution(lam=lam, loss=loss, error=error, n_iter=n_iter, matrix=Z)
