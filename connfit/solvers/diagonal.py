"""The gains-only model, Z = diag(d):

    ½‖X D J D Xᵀ − C‖² + (λ/2)‖d − 1‖²

J is the identity or, for a centred output, takes away the mean over channels. Unless it is
centred, the loss is convex in d², and so a fit is certified by its duality gap.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.optimize import Bounds

from connfit._arrays import Array, Mask
from connfit.solvers import certificate
from connfit.solvers.numerics import (
    MAX_CG,
    ROUGH,
    TINY,
    Solution,
    Step,
    conjugate_gradients,
    inverse_root,
    newton,
    quasi_newton,
    waypoints,
)
from connfit.solvers.subspace import MAX_STRONG_ROWS, GainCurvature, Problem
from connfit.solvers.threads import gram_order, threads_for

# Down to this λ, Newton's method needs no better start than d = 1.
_EASY_LAM = 0.1


@dataclass(frozen=True, eq=False)
class GainLoss:
    """The loss at one λ.

    Attributes:
        bounded: whether every gain must lie between 0 and 1.
        centred: whether the output loses its mean over channels.
    """

    problem: Problem
    lam: float
    bounded: bool = False
    centred: bool = False

    def at(self, d: Array) -> "GainPoint":
        """The point with these N gains, put within their bounds."""
        return GainPoint(self, np.clip(d, 0, 1) if self.bounded else d)


@dataclass(frozen=True, eq=False, kw_only=True)
class DiagonalSolution(Solution):
    """``diagonal`` holds the N gains d."""

    diagonal: Array


def solve_diagonal(
    objective: GainLoss,
    solver: str,
    tol: float,
    max_iter: int,
    start: DiagonalSolution | None = None,
    enough: float = 0.0,
) -> DiagonalSolution:
    """Minimise ``½‖X D J D Xᵀ − C‖² + (λ/2)‖d − 1‖²`` over the N gains d.

    Args:
        solver: ``newton``, ``lbfgs``, or ``linear`` for one Gauss-Newton step from d = 1.
        tol: the relative duality gap to reach.
        start: a solution at another λ. Without it, the gains start at 1.
        enough: Newton's method also stops after a step that gains less than this share of the loss.
    """
    problem = objective.problem
    d = np.ones(problem.n_channels) if start is None else start.diagonal
    with threads_for(work_order(problem)):
        if solver == "linear":
            point, n_iter = objective.at(1 + _linear_step(objective)), 1
        elif solver == "lbfgs":
            bounds = Bounds(0, 1) if objective.bounded else None
            d, n_iter = quasi_newton(objective.at, d, tol, max_iter, bounds)
            # Without centring, similarities depend on d² alone, and the penalty prefers |d|.
            point = objective.at(d if objective.centred else np.abs(d))
        else:
            n_iter = 0
            for lam in waypoints(_EASY_LAM if start is None else start.lam, objective.lam):
                point = replace(objective, lam=lam).at(d)
                point, n_steps = newton(point, tol, (max_iter - n_iter) // 2, enough=ROUGH)
                d = point.d
                n_iter += n_steps
            point, n_steps = newton(objective.at(d), tol, max_iter - n_iter, enough)
            n_iter += n_steps
        return DiagonalSolution(
            lam=objective.lam,
            loss=point.loss,
            error=point.error(),
            n_iter=max(n_iter, 1),
            diagonal=point.d,
        )


def work_order(problem: Problem) -> float:
    """The order of one Hessian product in the gains, for ``threads_for``."""
    return gram_order(problem.pair_rank, problem.n_pairs * problem.n_channels)


def _linear_step(objective: GainLoss) -> Array:
    """The change of the gains in one Gauss-Newton step from d = 1."""
    ones = np.ones(objective.problem.n_channels)
    origin = objective.at(ones)
    descent = -origin.gradient
    # Where the residual is zero, the Hessian is that of Gauss and Newton.
    origin.residual = np.zeros_like(origin.residual)
    inverse = GainInverse(objective.problem.gain_curvature, ones, objective.lam * ones)
    product = partial(origin.hessian_product, b=ones)
    step, _ = conjugate_gradients(product, inverse, descent, 1e-10, 10 * MAX_CG)
    return step


def stepped(d: Array, step: Array) -> Array:
    """The gains after a step, which moves d² by 2·d·step, since the data term is quadratic in d².

    A squared gain that would fall by more than three quarters follows a curve of the same slope
    that stays positive.
    """
    change = 2 * step / d
    bent = 0.0625 / (-0.5 - np.minimum(change, -0.75))
    ratio_of_squares = np.where(change > -0.75, 1 + change, bent)
    return np.maximum(d * np.sqrt(ratio_of_squares), 1e-100)


class GainPoint:
    """The loss at one setting of the gains. Its derivatives are computed when asked for.

    Attributes:
        d: the N gains.
        outputs: K × m × N, the inputs after the gains and any centring.
        residual: K × m × m.
    """

    def __init__(self, objective: GainLoss, d: Array) -> None:
        self.objective = objective
        self.problem = problem = objective.problem
        self.d = d
        self.outputs = problem.channels * d
        if objective.centred:
            self.outputs -= self.outputs.mean(axis=2, keepdims=True)
        self.residual = self.outputs @ self.outputs.mT - problem.targets
        penalty = 0.5 * objective.lam * float((d - 1) @ (d - 1))
        self.loss = problem.data_term(self.residual) + penalty
        self.noise = problem.precision.noise(self.loss)

    @cached_property
    def b(self) -> Array:
        """1 + 2xᵢᵀExᵢ/λ for each channel. Without centring, it is 1/d at the optimum."""
        return 1 + (2 / self.objective.lam) * self.problem.overlaps(self.residual)

    @cached_property
    def gradient(self) -> Array:
        lam = self.objective.lam
        if self.objective.centred:
            return self._per_channel(self.residual @ self.outputs) + lam * (self.d - 1)
        return lam * (self.d * self.b - 1)

    @cached_property
    def held(self) -> Mask:
        """The gains that the loss presses against their bounds."""
        return self._blocked(-self.gradient)

    def hessian_product(self, direction: Array, b: Array | None = None) -> Array:
        """The Hessian times ``direction``. A positive ``b`` may stand in for the true one."""
        channels = self.problem.channels
        image = self.objective.lam * (self.b if b is None else b) * direction
        if not self.objective.centred:
            return image + 4 * self.d * self.problem.gain_curvature.product(self.d * direction)
        half_change = (channels * direction) @ self.outputs.mT
        image += self._per_channel((half_change + half_change.mT) @ self.outputs)
        change_of_means = (channels @ direction)[:, :, None] / len(direction)
        return image - 2 * (channels.mT @ (self.residual @ change_of_means)).mean(axis=0)[:, 0]

    def step(self, rtol: float) -> Step["GainPoint"]:
        objective, d = self.objective, self.d
        # Without centring b = 1/d at the optimum, so this stand-in keeps convergence quadratic.
        b = np.maximum(self.b, 0.1 if objective.centred else 0.3 / d)
        product = partial(self.hessian_product, b=b)
        held = self.held
        while True:
            penalty = np.where(held, np.inf, objective.lam * b)
            inverse = GainInverse(self.problem.gain_curvature, d, penalty)
            step, _ = conjugate_gradients(product, inverse, -self.gradient, rtol, MAX_CG)
            # Each gain's step counts on the others', so none may be stopped at once by its bound.
            blocked = self._blocked(step)
            if not blocked.any() or (held | blocked).all():
                break
            held = held | blocked

        def arc(length: float) -> GainPoint:
            if not objective.centred:
                return objective.at(stepped(d, length * step))
            # A centred output can make use of a negative gain, so a long step goes straight.
            short = np.abs(length * step) < 0.3 * np.abs(d)
            by_squares = np.sign(d) * np.sqrt(np.abs(d * (d + 2 * length * step)))
            return objective.at(np.where(short, by_squares, d + length * step))

        return Step(arc, slope=-float(self.gradient @ step))

    def error(self) -> float:
        """The relative duality gap.

        A centred loss has none, and gives the decrease that its gradient still promises, as a
        share of the loss.
        """
        objective = self.objective
        if objective.centred:
            promised = self.gradient**2 / (2 * objective.lam * np.maximum(self.b, 1))
            return float(promised[~self.held].sum()) / max(self.loss, TINY)
        gap = certificate.diagonal_gap(self.d, self.b, objective.lam, objective.bounded)
        return self.problem.precision.relative(gap, self.loss, objective.lam, abs(self.d).max())

    def _blocked(self, step: Array) -> Mask:
        """The gains that lie on a bound, and that this step would take beyond it."""
        if not self.objective.bounded:
            return np.zeros(len(step), dtype=bool)
        return ((self.d >= 1) & (step > 0)) | ((self.d <= 0) & (step < 0))

    def _per_channel(self, images: Array) -> Array:
        """2xᵢᵀ(images)ᵢ, averaged over the pairs: from K × m × N to N."""
        return 2 * np.einsum("kmn,kmn->n", self.problem.channels, images) / len(images)


class GainInverse:
    """A rough inverse of the Hessian in d, which is 4·ddᵀ∘ΦᵀΦ + diag(penalty).

    The strongest rows of Φ are inverted exactly, by Woodbury's identity, and the others by their
    diagonal.

    Args:
        d, penalty: N values each. An infinite penalty holds a gain still.
        most_rows: the most rows to invert exactly.

    Attributes:
        n_strong: the number of rows that are inverted exactly.
        scale: the inverse root of the diagonal part.
        rows: n_strong × N, the strong rows after that scaling.
        root: the inverse root of I + rows rowsᵀ.
    """

    def __init__(
        self, curvature: GainCurvature, d: Array, penalty: Array, most_rows: int = MAX_STRONG_ROWS
    ) -> None:
        n_channels = len(d)
        # A row adds about its strength over N to the spectrum; the weak ones are not worth it.
        least_strength = 0.5 * n_channels / np.mean(d * d / penalty)
        n_worthwhile = int(np.sum(curvature.strengths > least_strength))
        self.n_strong = max(1, min(n_worthwhile, n_channels - 1, most_rows))
        rows = curvature.strongest(self.n_strong)

        weak_diagonal = np.maximum(curvature.diagonal - np.einsum("qn,qn->n", rows, rows), 0)
        # With more channels than weak rows, those rows fill only that share of the directions.
        n_moving = int(np.isfinite(penalty).sum())
        share = min(1.0, (curvature.n_rows - self.n_strong) / n_moving)
        weak_curvature = 4 * share * weak_diagonal + 1e-12 * curvature.diagonal
        self.scale = 1 / np.sqrt(penalty + d * d * weak_curvature)

        self.rows = rows * (2 * d * self.scale)
        inner = self.rows @ self.rows.T
        # The slight excess keeps this positive definite where rows nearly repeat.
        np.fill_diagonal(inner, 1 + (1 + 1e-13) * inner.diagonal())
        root = inverse_root(inner)
        self.root = np.diag(inner.diagonal() ** -0.5) if root is None else root

    def __call__(self, vector: Array) -> Array:
        return self.finish(vector, self.strong_part(vector))

    def strong_part(self, vector: Array) -> Array:
        """The first half of the inverse: the vector's part along the strong rows, whitened."""
        return self.root @ (self.rows @ (self.scale * vector))

    def finish(self, vector: Array, strong_part: Array) -> Array:
        """The second half. The boxed loss adds its components' share to ``strong_part`` first."""
        return self.scale * (self.scale * vector - (strong_part @ self.root) @ self.rows)
