"""The loss of Z = diag(d), its derivatives, and its Newton step.

    ½‖X D J D Xᵀ − C‖² + (λ/2)‖d − 1‖²

J is the identity or, for a centred output, takes away the mean over channels.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from connfit._arrays import Array, Mask
from connfit.solvers import certificate
from connfit.solvers.gain_curvature import GainInverse
from connfit.solvers.iteration import MAX_CG, Step, conjugate_gradients
from connfit.solvers.subspace import Problem


@dataclass(frozen=True, eq=False)
class GainLoss:
    """If ``bounded``, every gain lies between 0 and 1."""

    problem: Problem
    lam: float
    bounded: bool = False
    centred: bool = False

    def at(self, d: Array) -> "GainPoint":
        return GainPoint(self, np.clip(d, 0, 1) if self.bounded else d)


def stepped(d: Array, step: Array) -> Array:
    """Move d² by 2·d·step, since the data term is quadratic in d².

    A gain that would fall by much follows a curve of the same slope that stays positive.
    """
    change = 2 * step / d
    ratio = np.where(change > -0.75, 1 + change, 0.0625 / (-0.5 - np.minimum(change, -0.75)))
    return np.maximum(d * np.sqrt(ratio), 1e-100)


class GainPoint:
    """The loss at one setting of the gains; its derivatives are computed when asked for."""

    def __init__(self, objective: GainLoss, d: Array) -> None:
        self.objective, self.problem, self.d = objective, objective.problem, d
        self.outputs = self.problem.channels * d
        if objective.centred:
            self.outputs -= self.outputs.mean(axis=2, keepdims=True)
        self.residual = self.outputs @ self.outputs.mT - self.problem.targets
        penalty = 0.5 * objective.lam * float((d - 1) @ (d - 1))
        self.loss = self.problem.data_term(self.residual) + penalty
        self.noise = self.problem.precision.noise(self.loss)

    @cached_property
    def b(self) -> Array:
        """1 + 2xᵢᵀExᵢ/λ. Without centring, it is 1/d at the optimum."""
        return 1 + (2 / self.objective.lam) * self.problem.overlaps(self.residual)

    @cached_property
    def gradient(self) -> Array:
        lam = self.objective.lam
        if self.objective.centred:
            return self._back(self.residual @ self.outputs) + lam * (self.d - 1)
        return lam * (self.d * self.b - 1)

    @cached_property
    def held(self) -> Mask:
        """The gains that the loss presses against their bounds."""
        return self._leaving(-self.gradient)

    def _leaving(self, step: Array) -> Mask:
        outward = ((self.d >= 1) & (step > 0)) | ((self.d <= 0) & (step < 0))
        return outward & self.objective.bounded

    def _back(self, images: Array) -> Array:
        """2xᵢᵀ(images)ᵢ for each channel, averaged over the pairs."""
        return 2 * np.einsum("kmn,kmn->n", self.problem.channels, images) / len(images)

    def hessian_product(self, direction: Array, b: Array | None = None) -> Array:
        """The Hessian times ``direction``. A positive ``b`` may stand in for the true one."""
        channels = self.problem.channels
        image = self.objective.lam * (self.b if b is None else b) * direction
        if not self.objective.centred:
            return image + 4 * self.d * self.problem.gain_curvature.product(self.d * direction)
        half = (channels * direction) @ self.outputs.mT
        image += self._back((half + half.mT) @ self.outputs)
        means = (channels @ direction)[:, :, None] / len(direction)
        return image - 2 * (channels.mT @ (self.residual @ means)).mean(axis=0)[:, 0]

    def step(self, rtol: float) -> Step["GainPoint"]:
        objective, d, held = self.objective, self.d, self.held
        # Without centring b = 1/d at the optimum, so this stand-in keeps convergence quadratic.
        b = np.maximum(self.b, 0.1 if objective.centred else 0.3 / d)
        product = partial(self.hessian_product, b=b)
        while True:
            penalty = np.where(held, np.inf, objective.lam * b)
            inverse = GainInverse(self.problem.gain_curvature, d, penalty)
            step, _ = conjugate_gradients(product, inverse, -self.gradient, rtol, MAX_CG)
            # Each gain's step counts on the others', so none may be stopped at once by its bound.
            leaving = self._leaving(step)
            if not leaving.any() or (held | leaving).all():
                break
            held = held | leaving

        def arc(length: float) -> GainPoint:
            if not objective.centred:
                return objective.at(stepped(d, length * step))
            # A centred output can make use of a negative gain, so a long step goes straight.
            short = np.abs(length * step) < 0.3 * np.abs(d)
            squares = np.abs(d * (d + 2 * length * step))
            return objective.at(np.where(short, np.sign(d) * np.sqrt(squares), d + length * step))

        return Step(arc, -float(self.gradient @ step))

    def error(self) -> float:
        """The relative duality gap. A centred loss has none, and gives the decrease that its
        gradient still promises, as a share of the loss."""
        objective = self.objective
        if objective.centred:
            promised = self.gradient**2 / (2 * objective.lam * np.maximum(self.b, 1))
            return float(promised[~self.held].sum()) / max(self.loss, 1e-300)
        gap = certificate.diagonal_gap(self.d, self.b, objective.lam, objective.bounded)
        return self.problem.precision.relative(gap, self.loss, objective.lam, abs(self.d).max())
