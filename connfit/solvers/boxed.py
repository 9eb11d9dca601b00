"""The boxed loss and its derivatives. With no components it is the diagonal model's loss.

    ½‖X(D² + Σσuuᵀ)Xᵀ − C‖² + (λ/2)‖d − 1‖² + (wλ/2)·P(u)

P is ‖Σσuuᵀ‖² when the components are to be orthogonal, and Σ‖u‖⁴ as the post writes it.
The unknowns are one vector: d, then each u in the coordinates of the problem's basis.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from connfit._arrays import Array
from connfit.solvers import certificate
from connfit.solvers.subspace import Problem


@dataclass(frozen=True, eq=False)
class BoxedLoss:
    problem: Problem
    lam: float
    signs: Array
    mode_penalty: float = 1.0
    orthogonal: bool = True

    @property
    def ridge(self) -> float:
        return self.mode_penalty * self.lam

    @cached_property
    def coupled(self) -> Array:
        """The weights of the (uᵢ·uⱼ)² in P."""
        return np.outer(self.signs, self.signs) if self.orthogonal else np.eye(len(self.signs))

    def split(self, unknowns: Array) -> tuple[Array, Array]:
        n = self.problem.n_channels
        return unknowns[:n], unknowns[n:].reshape(len(self.signs), self.problem.rank)

    def at(self, unknowns: Array) -> "BoxedPoint":
        return BoxedPoint(self, unknowns)


def join(d: Array, u: Array) -> Array:
    return np.concatenate([d, u.ravel()])


class BoxedPoint:
    """The loss at one setting of the unknowns; its derivatives are computed when asked for."""

    def __init__(self, objective: BoxedLoss, unknowns: Array) -> None:
        problem = objective.problem
        self.objective, self.problem, self.unknowns = objective, problem, unknowns
        self.d, self.u = d, u = objective.split(unknowns)
        self.v = problem.project(u.T)
        # Starting from the residual at I keeps the digits of a small change.
        self.residual = (
            problem.identity_residual
            + (problem.channels * (d * d - 1)) @ problem.channels.mT
            + (self.v * objective.signs) @ self.v.mT
        )
        products = u @ u.T
        self.overlap = objective.coupled * products
        self.loss = (
            problem.data_term(self.residual)
            + 0.5 * objective.lam * float((d - 1) @ (d - 1))
            + 0.5 * objective.ridge * float(np.vdot(self.overlap, products))
        )

    @cached_property
    def b(self) -> Array:
        """1 + 2xᵢᵀExᵢ/λ, which is 1/d at the optimum."""
        return 1 + (2 / self.objective.lam) * self.problem.overlaps(self.residual)

    @cached_property
    def gradient(self) -> Array:
        objective = self.objective
        for_u = self._back(self.residual @ self.v) + 2 * objective.ridge * self.overlap @ self.u
        return join(objective.lam * (self.d * self.b - 1), for_u)

    def _back(self, images: Array) -> Array:
        """2σᵢ X (images)ᵢ in the basis, averaged over the pairs."""
        return 2 * self.objective.signs[:, None] * (images.mT @ self.problem.inputs).mean(axis=0)

    def hessian_product(self, direction: Array, b: Array | None = None) -> Array:
        """The Hessian times ``direction``. A positive ``b`` may stand in for the true one."""
        objective, problem, u = self.objective, self.problem, self.u
        dd, du = objective.split(direction)
        dv = problem.project(du.T)
        half = (dv * objective.signs) @ self.v.mT
        change = (problem.channels * (2 * self.d * dd)) @ problem.channels.mT + half + half.mT
        for_d = 2 * self.d * problem.overlaps(change)
        for_d += objective.lam * (self.b if b is None else b) * dd
        turned = objective.coupled * (du @ u.T + u @ du.T)
        for_u = self._back(change @ self.v + self.residual @ dv)
        return join(for_d, for_u + 2 * objective.ridge * (turned @ u + self.overlap @ du))

    def error(self) -> float:
        """The relative duality gap without components; else the worst relative residual of the
        diagonal law and the eigenvalue equation."""
        objective = self.objective
        if not len(self.u):
            gap = certificate.diagonal_gap(self.d, self.b, objective.lam)
            return certificate.relative(gap, self.loss, self.problem.loss_floor)
        for_d, for_u = objective.split(self.gradient)
        sizes = np.linalg.norm(self.u, axis=1)
        # A component that the data have no use for shrinks to zero, where "relative" means nothing.
        scales = 2 * objective.ridge * np.maximum(sizes, max(1e-2 * sizes.max(), self.noise)) ** 3
        law = np.abs(for_d).max() / objective.lam
        return float(max(law, (np.linalg.norm(for_u, axis=1) / scales).max()))

    @property
    def noise(self) -> float:
        """A length of u that changes neither the circuit nor the loss to speak of."""
        return (
            1e-3
            * min(1.0, (max(self.loss, 1e-9) / self.objective.ridge) ** 0.25)
            / max(1.0, self.objective.ridge**0.25)
        )
