"""The free model by Newton's method on a factor Y: ½‖X YᵀY Xᵀ − C‖² + (λ/2)‖Y − T‖².

With T = I, Y is the circuit A in the span of X. This is slower than the other methods, but copes
with gains of very different sizes.

It also fits a centred output, ½‖X ZᵀJZ Xᵀ − C‖² + (λ/2)‖Z − I‖², where J = I − 11ᵀ/N. J hides what
Z adds to all channels alike, so the penalty leaves that part as it is in I. What remains is
Z = I + J(A − I) for a symmetric A. Then TᵀT is J in the span of X, and Y = T A.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from connfit._arrays import Array
from connfit.solvers.iteration import MAX_CG, ROUGH, Step, conjugate_gradients, newton, waypoints
from connfit.solvers.subspace import Problem

# The uniform direction counts as inside the span of X if no more than this of it is outside.
_INSIDE = 1e-6


@dataclass(frozen=True, eq=False)
class FactorLoss:
    """T is ``lengths[:, None] * axes[:len(lengths)]``, for the orthonormal rows ``axes``."""

    problem: Problem
    lam: float
    axes: Array
    lengths: Array

    @classmethod
    def plain(cls, problem: Problem, lam: float) -> "FactorLoss":
        return cls(problem, lam, np.eye(problem.rank), np.ones(problem.rank))

    @classmethod
    def centred(cls, problem: Problem, lam: float) -> "FactorLoss":
        uniform = np.full(problem.n_channels, problem.n_channels**-0.5)
        inside = problem.basis.coordinates(uniform)
        outside = np.linalg.norm(uniform - problem.basis.vectors(inside))
        # J shortens one direction of the span, which is put last, and leaves the others alone.
        axes = np.linalg.qr(inside[:, None], mode="complete")[0].T[::-1]
        lengths = np.append(np.ones(problem.rank - 1), [outside] if outside > _INSIDE else [])
        return cls(problem, lam, np.ascontiguousarray(axes), lengths)

    @cached_property
    def rest(self) -> Array:
        """T, which is Y at Z = I."""
        return self.lengths[:, None] * self.axes[: len(self.lengths)]

    def at(self, Y: Array) -> "FactorPoint":
        """The point with Y's similarities that lies nearest to T."""
        left, _, right = np.linalg.svd(self.rest @ Y.T)
        return FactorPoint(self, left @ right @ Y)

    def change(self, Y: Array) -> Array:
        """A − I. Where J removes a direction, its own gain is left at 1."""
        upper = np.zeros_like(self.axes)
        upper[: len(Y)] = np.triu((Y - self.rest) @ self.axes.T) / self.lengths[:, None]
        return self.axes.T @ (upper + np.triu(upper, 1).T) @ self.axes


class FactorPoint:
    """The loss at one Y; its derivatives are computed when asked for."""

    def __init__(self, objective: FactorLoss, Y: Array) -> None:
        self.objective, self.problem, self.Y = objective, objective.problem, Y
        self.outputs = self.problem.project(Y.T)
        self.residual = self.outputs @ self.outputs.mT - self.problem.targets
        penalty = 0.5 * objective.lam * float(np.sum((Y - objective.rest) ** 2))
        self.loss = self.problem.data_term(self.residual) + penalty
        self.noise = self.problem.precision.noise(self.loss)

    @cached_property
    def coupling(self) -> Array:
        """λB = λI + 2 X E Xᵀ."""
        pull = self.problem.pull_back(self.residual)
        return pull + pull.T + self.objective.lam * np.eye(len(pull))

    @cached_property
    def gradient(self) -> Array:
        pull = self.problem.gather(self.residual @ self.outputs).T
        return 2 * pull + self.objective.lam * (self.Y - self.objective.rest)

    @cached_property
    def frame(self) -> "OutputFrame":
        return OutputFrame(self)

    def hessian_product(self, direction: Array) -> Array:
        half = self.problem.project(direction.T) @ self.outputs.mT
        image = self.problem.gather((half + half.mT) @ self.outputs).T
        return 2 * image + direction @ self.coupling

    def step(self, rtol: float) -> Step["FactorPoint"]:
        step, _ = conjugate_gradients(
            self.hessian_product, self.frame.inverse, -self.gradient, rtol, MAX_CG
        )
        # Turning the outputs changes no similarity, but a straight step along a turn would. So
        # the turn is left out here, and ``at`` makes the best one.
        stretch = step - self.frame.turn(step) @ self.Y
        slope = -float(np.vdot(self.gradient, step))
        return Step(lambda length: self.objective.at(self.Y + length * stretch), slope)

    def error(self) -> float:
        """The decrease that the gradient still promises, as a share of the loss."""
        promised = 0.5 * float(np.vdot(self.gradient, self.frame.inverse(self.gradient)))
        return promised / max(self.loss, 1e-300)


class OutputFrame:
    """The outputs' singular vectors, in which the Hessian nearly splits into 2 × 2 blocks.

    With Y S = U diag(μ) Wᵀ, a step U D Wᵀ S⁻¹ changes entry (i, j) of the similarity by
    μᵢDᵢⱼ + μⱼDⱼᵢ. The penalty is taken to act on each entry of D alone.
    """

    def __init__(self, point: FactorPoint) -> None:
        self.s = s = point.problem.s
        self.left, mu, self.right = np.linalg.svd(point.Y * s)
        self.mu = np.append(mu, np.zeros(len(s) - len(mu)))[:, None]
        self.rows = rows = self.right / s
        least = 0.1 * point.objective.lam * np.einsum("ij,ij->i", rows, rows)
        self.penalty = np.maximum(np.abs(np.einsum("ij,ij->i", rows @ point.coupling, rows)), least)

    def _square(self, matrix: Array) -> Array:
        """Y may lack a row, which is filled with zeros."""
        square = np.zeros_like(self.right)
        square[: len(matrix)] = self.left.T @ matrix
        return square

    def inverse(self, gradient: Array) -> Array:
        G, mu, p = self._square(gradient @ self.rows.T), self.mu, self.penalty
        own = 2 * mu**2 * p[:, None]
        D = p[:, None] * G + 2 * mu.T * (mu.T * G - mu * G.T)
        D /= own + own.T + p[:, None] * p
        return self.left @ D[: len(gradient)] @ self.rows

    def turn(self, step: Array) -> Array:
        """The antisymmetric Ω for which ΩY changes the outputs most nearly as ``step`` does."""
        D, mu = self._square((step * self.s) @ self.right.T), self.mu
        turn = (D * mu.T - D.T * mu) / np.maximum(mu**2 + mu.T**2, 1e-300)
        return self.left @ turn[: len(step), : len(step)] @ self.left.T


def descend(
    objective: FactorLoss, tol: float, max_iter: int, start: tuple[float, Array] | None = None
) -> tuple[FactorPoint, int]:
    """Follow the path down from a large λ, or from the λ and the A of a ``start``."""
    lam, Y = (10.0, objective.rest) if start is None else (start[0], objective.rest @ start[1])
    used = 0
    for stop in waypoints(lam, objective.lam):
        point, steps = newton(
            replace(objective, lam=stop).at(Y), tol, (max_iter - used) // 2, ROUGH
        )
        Y, used = point.Y, used + steps
    point, steps = newton(objective.at(Y), tol, max_iter - used)
    return point, max(used + steps, 1)


def linear_step(objective: FactorLoss) -> FactorPoint:
    """One Gauss-Newton step from Z = I."""
    origin = FactorPoint(objective, objective.rest)
    origin.coupling = objective.lam * np.eye(objective.problem.rank)
    product, inverse = origin.hessian_product, origin.frame.inverse
    step, _ = conjugate_gradients(product, inverse, -origin.gradient, 1e-10, 10 * MAX_CG)
    return FactorPoint(objective, objective.rest + step)
