"""The free model by Newton's method on a factor Y: ½‖X YᵀY Xᵀ − C‖² + (λ/2)‖Y − T‖².

With T = I, Y is the circuit A in the span of X. This is slower than the other methods, but copes
with gains of very different sizes.

It also fits a centred output, ½‖X ZᵀJZ Xᵀ − C‖² + (λ/2)‖Z − I‖², where J = I − 11ᵀ/N. J hides what
Z adds to all channels alike, so the penalty leaves that part as it is in I. What remains is
Z = I + J(A − I) for a symmetric A. Then TᵀT is J in the span of X, and Y = T A.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from connfit._arrays import Array
from connfit.solvers.numerics import (
    MAX_CG,
    ROUGH,
    TINY,
    Step,
    conjugate_gradients,
    newton,
    waypoints,
)
from connfit.solvers.subspace import Problem

# The uniform direction counts as inside the span of X if no more than this of it is outside.
_INSIDE = 1e-6
# At this λ the circuit is nearly the identity, so a path can start there.
_FIRST_LAM = 10.0


@dataclass(frozen=True, eq=False)
class FactorLoss:
    """The loss at one λ. T is ``lengths[:, None] * axes[:len(lengths)]``.

    Attributes:
        axes: r × r, with orthonormal rows.
        lengths: the length of T along each of them. The last is left out if it is zero, and Y
            then has r − 1 rows.
    """

    problem: Problem
    lam: float
    axes: Array
    lengths: Array

    @classmethod
    def plain(cls, problem: Problem, lam: float) -> Self:
        """The free model's own loss, for which T = I."""
        return cls(problem, lam, np.eye(problem.rank), np.ones(problem.rank))

    @classmethod
    def centred(cls, problem: Problem, lam: float) -> Self:
        """The loss of an output that loses its mean over channels."""
        uniform = np.full(problem.n_channels, problem.n_channels**-0.5)
        inside = problem.basis.coordinates(uniform)
        outside = np.linalg.norm(uniform - problem.basis.vectors(inside))
        # J shortens one direction of the span, which is put last, and leaves the others alone.
        axes = np.linalg.qr(inside[:, None], mode="complete")[0].T[::-1]
        lengths = np.ones(problem.rank - 1)
        if outside > _INSIDE:
            lengths = np.append(lengths, outside)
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
        """A − I, r × r. Where J removes a direction, its own gain is left at 1."""
        upper = np.zeros_like(self.axes)
        upper[: len(Y)] = np.triu((Y - self.rest) @ self.axes.T) / self.lengths[:, None]
        return self.axes.T @ (upper + np.triu(upper, 1).T) @ self.axes


def solve_factor(
    objective: FactorLoss, tol: float, max_iter: int, start: tuple[float, Array] | None = None
) -> tuple["FactorPoint", int]:
    """Minimise ``½‖X YᵀY Xᵀ − C‖² + (λ/2)‖Y − T‖²``, following the path down from a larger λ.

    Args:
        tol: the share of the loss that the gradient may still promise to remove.
        start: another λ, and its circuit A (r × r).

    Returns:
        The last point, and the number of steps taken.
    """
    if start is None:
        first_lam, Y = _FIRST_LAM, objective.rest
    else:
        first_lam, A = start
        Y = objective.rest @ A
    n_iter = 0
    for lam in waypoints(first_lam, objective.lam):
        point = replace(objective, lam=lam).at(Y)
        point, n_steps = newton(point, tol, (max_iter - n_iter) // 2, enough=ROUGH)
        Y = point.Y
        n_iter += n_steps
    point, n_steps = newton(objective.at(Y), tol, max_iter - n_iter)
    return point, max(n_iter + n_steps, 1)


def linear_step(objective: FactorLoss) -> "FactorPoint":
    """The point that one Gauss-Newton step from Z = I reaches."""
    origin = FactorPoint(objective, objective.rest)
    # Without the residual's share of this, the Hessian is that of Gauss and Newton.
    origin.coupling = objective.lam * np.eye(objective.problem.rank)
    step, _ = conjugate_gradients(
        origin.hessian_product, origin.frame.inverse, -origin.gradient, 1e-10, 10 * MAX_CG
    )
    return FactorPoint(objective, objective.rest + step)


class FactorPoint:
    """The loss at one Y. Its derivatives are computed when asked for, and have Y's shape."""

    def __init__(self, objective: FactorLoss, Y: Array) -> None:
        self.objective = objective
        self.problem = problem = objective.problem
        self.Y = Y
        self.outputs = problem.project(Y.T)
        self.residual = self.outputs @ self.outputs.mT - problem.targets
        penalty = 0.5 * objective.lam * float(np.sum((Y - objective.rest) ** 2))
        self.loss = problem.data_term(self.residual) + penalty
        self.noise = problem.precision.noise(self.loss)

    @cached_property
    def coupling(self) -> Array:
        """λB = λI + 2 XᵀEX, r × r."""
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
        half_change = self.problem.project(direction.T) @ self.outputs.mT
        image = self.problem.gather((half_change + half_change.mT) @ self.outputs).T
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
        return promised / max(self.loss, TINY)


class OutputFrame:
    """The outputs' singular vectors, in which the Hessian nearly splits into 2 × 2 blocks.

    With Y S = U diag(μ) Wᵀ, a step U D Wᵀ S⁻¹ changes entry (i, j) of the similarity by
    μᵢDᵢⱼ + μⱼDⱼᵢ. The penalty is taken to act on each entry of D alone.

    Attributes:
        left, right, rows: U, Wᵀ and Wᵀ S⁻¹.
        mu: μ, as a column of r values.
        penalty: the penalty's curvature for each column of D.
    """

    def __init__(self, point: FactorPoint) -> None:
        self.s = point.problem.s
        self.left, mu, self.right = np.linalg.svd(point.Y * self.s)
        self.mu = np.append(mu, np.zeros(len(self.s) - len(mu)))[:, None]
        self.rows = self.right / self.s
        curvature = np.einsum("ij,ij->i", self.rows @ point.coupling, self.rows)
        least = 0.1 * point.objective.lam * np.einsum("ij,ij->i", self.rows, self.rows)
        self.penalty = np.maximum(np.abs(curvature), least)

    def inverse(self, gradient: Array) -> Array:
        """A rough inverse of the Hessian, which solves each block for Dᵢⱼ and Dⱼᵢ."""
        G = self._in_frame(gradient @ self.rows.T)
        mu, penalty = self.mu, self.penalty
        mixed = 2 * mu**2 * penalty[:, None]
        determinants = mixed + mixed.T + penalty[:, None] * penalty
        D = penalty[:, None] * G + 2 * mu.T * (mu.T * G - mu * G.T)
        D /= determinants
        return self.left @ D[: len(gradient)] @ self.rows

    def turn(self, step: Array) -> Array:
        """The antisymmetric Ω for which ΩY changes the outputs most nearly as ``step`` does."""
        D = self._in_frame((step * self.s) @ self.right.T)
        mu = self.mu
        turn = (D * mu.T - D.T * mu) / np.maximum(mu**2 + mu.T**2, TINY)
        return self.left @ turn[: len(step), : len(step)] @ self.left.T

    def _in_frame(self, matrix: Array) -> Array:
        """Uᵀ times the matrix, as r × r. If Y lacks a row, that is filled with zeros."""
        square = np.zeros_like(self.right)
        square[: len(matrix)] = self.left.T @ matrix
        return square
