"""Descent on the boxed loss from a given start, by Newton-CG or L-BFGS-B."""

from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from connfit._arrays import Array
from connfit.solvers.boxed import BoxedLoss, BoxedPoint, join
from connfit.solvers.iteration import ROUNDING, Operator, conjugate_gradients, lbfgs
from connfit.solvers.subspace import Problem

_MAX_CG = 500
_MAX_FEATURES = 280


class GainCurvature:
    """The data term's Hessian in g = d², (XXᵀ)∘(XXᵀ), as its strongest part and a diagonal.

    That Hessian is ΦᵀΦ, where a row of Φ is the product of two principal components of X. The
    strongest rows are inverted exactly, by Woodbury's identity, and the others by their diagonal.
    """

    def __init__(self, problem: Problem) -> None:
        self.channels = channels = problem.channels
        n_pairs, height, _ = channels.shape
        first, second = np.triu_indices(height)
        sizes = np.linalg.norm(problem.inputs, axis=2)
        strengths = (sizes[:, first] * sizes[:, second]) ** 2
        order = np.argsort(-strengths, axis=None)[:_MAX_FEATURES]
        self.strengths = strengths.ravel()[order]
        self.pair, entry = np.unravel_index(order, strengths.shape)
        self.first, self.second = first[entry], second[entry]
        self.weights = np.sqrt(np.where(self.first == self.second, 1, 2) / n_pairs)
        self.diagonal = (np.einsum("kmn,kmn->kn", channels, channels) ** 2).mean(axis=0)
        self.n_rows = strengths.size

    def inverse(self, d: Array, penalty: Array) -> Operator:
        """Roughly invert 4·ddᵀ∘ΦᵀΦ + diag(penalty)."""
        # A row adds about its strength over N to the spectrum; the weak ones are not worth it.
        count = int(np.sum(self.strengths / len(d) > 0.3 * np.median(penalty)))
        count = max(1, min(count, len(d) - 1))
        pair = self.pair[:count]
        rows = self.channels[pair, self.first[:count]] * self.channels[pair, self.second[:count]]
        rows *= 2 * d
        rows *= self.weights[:count, None]
        rest = np.maximum(4 * d * d * self.diagonal - np.einsum("qn,qn->n", rows, rows), 0)
        # With more channels than rows left, those rows fill only that share of the directions.
        share = min(1.0, (self.n_rows - count) / len(d))
        root = 1 / np.sqrt(penalty + share * rest + 1e-12 * d * d * self.diagonal)
        rows *= root
        factor = cho_factor(np.eye(count) + rows @ rows.T, check_finite=False)

        def apply(vector: Array) -> Array:
            vector = root * vector
            return root * (vector - cho_solve(factor, rows @ vector, check_finite=False) @ rows)

        return apply


def _preconditioner(point: BoxedPoint, for_d: Operator) -> Operator:
    """Apply ``for_d`` to the gains, and the Hessian's rough inverse diagonal to the components."""
    problem, objective = point.problem, point.objective
    squares = problem.s**2
    pulled = np.abs(problem.pull_back(point.residual).diagonal())
    lengths = np.einsum("kr,kr->k", point.u, point.u)[:, None] + point.noise**2
    reach = (point.u**2 @ squares)[:, None]
    inverse = 0.5 / (reach * squares + objective.ridge * lengths + pulled)
    n = len(point.d)
    return lambda vector: join(for_d(vector[:n]), inverse.ravel() * vector[n:])


def newton(
    objective: BoxedLoss, start: Array, curvature: GainCurvature, tol: float | None, max_iter: int
) -> tuple[BoxedPoint, int]:
    """Newton-CG with a line search. With ``tol=None`` it stops when roughly there."""
    point = objective.at(start)
    promised, idle = 1.0, 0
    for_d: Operator | None = None
    for count in range(max_iter):
        if tol is not None and (point.error() <= tol or idle >= 6):
            return point, count
        # At the optimum b = 1/d, so this positive stand-in keeps convergence quadratic.
        b = np.maximum(point.b, 0.3 / point.d)
        if for_d is None or promised > 1e-3:
            for_d = curvature.inverse(point.d, objective.lam * b)
        step, _ = conjugate_gradients(
            partial(point.hessian_product, b=b),
            _preconditioner(point, for_d),
            -point.gradient,
            min(0.2, max(promised, 1e-8) ** 0.35),
            _MAX_CG,
        )
        slope = -float(point.gradient @ step)
        promised = 0.5 * slope / max(point.loss, point.problem.loss_floor)
        idle += promised < ROUNDING
        moved = _line_search(point, step, slope)
        if moved is None:
            return point, count + 1
        point = moved
        if tol is None and promised < 1e-3:
            return point, count + 1
    return point, max(max_iter, 0)


def _line_search(point: BoxedPoint, step: Array, slope: float) -> BoxedPoint | None:
    allowed = point.loss + ROUNDING * max(point.loss, np.sqrt(point.loss))
    d = point.d
    for halvings in range(40):
        length = 0.5**halvings
        unknowns = point.unknowns + length * step
        # The data term is quadratic in d², so d² takes the step. A gain that would fall by much
        # follows a curve of the same slope that stays positive.
        change = 2 * length * step[: len(d)] / d
        ratio = np.where(change > -0.75, 1 + change, 0.0625 / (-0.5 - np.minimum(change, -0.75)))
        unknowns[: len(d)] = d * np.sqrt(ratio)
        moved = point.objective.at(unknowns)
        if moved.loss <= allowed - 1e-4 * length * slope:
            return moved
    return None


def quasi_newton(
    objective: BoxedLoss, start: Array, tol: float, max_iter: int
) -> tuple[BoxedPoint, int]:
    """L-BFGS-B on the same unknowns."""
    last = [objective.at(start)]

    def evaluate(unknowns: Array) -> tuple[float, Array]:
        last[0] = objective.at(unknowns)
        return last[0].loss, last[0].gradient

    unknowns, n_iter = lbfgs(evaluate, start, lambda: last[0].error() <= tol, max_iter)
    d, u = objective.split(unknowns)
    # Similarities depend on d² alone, and the penalty prefers the positive root.
    return objective.at(join(np.abs(d), u)), n_iter
