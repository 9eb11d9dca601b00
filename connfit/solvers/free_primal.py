"""The free model by Newton's method on the circuit A, for any number of pairs.

A is kept as its eigenvalues z, the gains, and its eigenvectors. Derivatives are written in that
eigenbasis, and taken in the metric G = A², in which the data term is quadratic.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from connfit._arrays import Array
from connfit.solvers import certificate
from connfit.solvers.numerics import (
    MAX_CG,
    TINY,
    add_to_diagonal,
    conjugate_gradients,
    entrywise,
    in_float32,
    inverse_root,
    waypoints,
)
from connfit.solvers.subspace import LARGE_RANK, Problem, linear_change, sandwich

SMALLEST_GAIN = 1e-150
# Taking z as the root of an eigenvalue of A² halves its digits, so small gains are not taken so.
_SMALLEST_ROOT = 1e-2
_MAX_IDLE_STEPS = 4
_MAX_HALVINGS = 30
# A fit stops after a step that promised less than these shares of the loss: on the way to another
# λ, or to be scored. Newton's method converges so quickly that far less than that is then left.
_ENOUGH_ON_THE_WAY = 1e-2
_ENOUGH_FOR_A_SCORE = 3e-3
# Above this λ and within this range of gains, Hessian products in float32 give a good step.
_SMALLEST_FLOAT32_LAM = 1e-10
_NARROW_GAINS = 1e3


class PrimalPoint:
    """One symmetric A, with its residual and its loss.

    Attributes:
        gains, vectors: A's r eigenvalues, and its eigenvectors as columns.
        inputs: K × m × r, the problem's inputs in that eigenbasis.
        residual: K × m × m.
    """

    def __init__(self, problem: Problem, lam: float, gains: Array, vectors: Array) -> None:
        self.problem, self.lam = problem, lam
        self.gains, self.vectors = gains, vectors
        self.inputs = problem.project(vectors)
        outputs = self.inputs * gains
        self.residual = outputs @ outputs.mT - problem.targets
        penalty = 0.5 * lam * float((gains - 1) @ (gains - 1))
        self.loss = problem.data_term(self.residual) + penalty

    def at_lam(self, lam: float) -> "PrimalPoint":
        """The same circuit under another penalty."""
        return PrimalPoint(self.problem, lam, self.gains, self.vectors)

    def coupling(self) -> Array:
        """B = I + (2/λ) XᵀEX, in A's eigenbasis. It is A⁻¹ at the optimum."""
        pull = sandwich(self.inputs, self.residual)
        B = (pull + pull.T) / self.lam
        add_to_diagonal(B, 1)
        return B

    def gap(self, B: Array, good_enough: float = 0.0) -> float:
        """The relative duality gap. The costlier bound is skipped if the other is good enough."""
        gap = np.inf
        if self.problem.n_pairs == 1 and self.gains.min() > 0:
            scaled_modes = self.vectors / self.problem.s[:, None]
            gap = certificate.circuit_gap(self.residual[0], self.gains, scaled_modes, self.lam)
        if gap > good_enough * self.loss:
            defect = self.gains[:, None] * B - np.eye(len(B))
            gap = min(gap, certificate.residual_gap(defect, B, self.lam))
        return self.relative(gap)

    def relative(self, gap: float) -> float:
        """A gap as a share of this point's loss, with room for rounding."""
        return self.problem.precision.relative(gap, self.loss, self.lam, np.abs(self.gains).max())


@dataclass(frozen=True, eq=False)
class Frame:
    """Directions F in which a change dG = F Y Fᵀ has a nearly entrywise Hessian.

    Attributes:
        variances: the inputs' variance t along each direction. The data term's Hessian is tᵢtⱼ,
            exactly so for one pair, and the penalty's is about λ/4.
        axes: r × r, the directions as columns, in the problem's basis.
    """

    variances: Array
    axes: Array


class NewtonSystem:
    """Newton's equations for the change of G at a point, in a frame that makes them easy.

    Args:
        B: the point's ``coupling``.
        frame: that of an earlier point, to use again. A new one costs an eigendecomposition.

    Attributes:
        local_axes: the frame's axes in A's eigenbasis.
        gain_sums: zᵢ + zⱼ, by which a change of A is multiplied to give that of G.
    """

    def __init__(self, point: PrimalPoint, B: Array, frame: Frame | None = None) -> None:
        problem, lam, z = point.problem, point.lam, point.gains
        # At the optimum B = diag(1/z), so this positive stand-in keeps convergence quadratic.
        b = np.maximum(B.diagonal(), 0.3 / z)
        if frame is None:
            weights = (z * z / b) ** 0.25
            weighted = point.inputs.reshape(-1, len(z)) * weights
            variances, turn = np.linalg.eigh(weighted.T @ weighted / problem.n_pairs)
            self.local_axes = weights[:, None] * turn
            frame = Frame(np.maximum(variances, 0), point.vectors @ self.local_axes)
        else:
            self.local_axes = point.vectors.T @ frame.axes
        self.frame = frame
        self.gain_sums = z[:, None] + z
        self._data_curvature = frame.variances[:, None] * frame.variances
        self._precondition = entrywise(1 / (self._data_curvature + lam / 4))

        dtype = _product_dtype(point)
        self._axes = self.local_axes.astype(dtype, copy=False)
        penalty_curvature = (0.5 * lam) * (b[:, None] + b) / self.gain_sums**2
        self._penalty_curvature = penalty_curvature.astype(dtype, copy=False)
        self._inputs: Array | None = None
        if problem.n_pairs > 1:
            self._inputs = problem.project(frame.axes).astype(dtype, copy=False)
        # The gradient in G is (λ/2)(B − A⁻¹).
        self._descent = (-0.5 * lam) * B
        add_to_diagonal(self._descent, 0.5 * lam / z)

    def product(self, Y: Array) -> Array:
        """The Hessian times a change Y, both in the frame."""
        F = self._axes
        Y = Y.astype(F.dtype, copy=False)
        image = F.T @ (self._penalty_curvature * (F @ Y @ F.T)) @ F
        if self._inputs is None:
            return image + self._data_curvature * Y
        return image + sandwich(self._inputs, self._inputs @ Y @ self._inputs.mT)

    def solve(self, rtol: float) -> tuple[Array, float, int]:
        """dG in A's eigenbasis, the decrease that it promises, and the Hessian products taken."""
        F = self.local_axes
        descent = F.T @ self._descent @ F
        Y, n_products = conjugate_gradients(self.product, self._precondition, descent, rtol, MAX_CG)
        step = F @ Y @ F.T
        return (step + step.T) / 2, 0.5 * float(np.vdot(descent, Y)), n_products


def _product_dtype(point: PrimalPoint) -> type:
    """The cheapest type for Hessian products. The gradient and the loss stay exact, so float32
    can only make a step a poorer one."""
    if point.problem.rank < LARGE_RANK or point.lam < _SMALLEST_FLOAT32_LAM:
        return np.float64
    narrow = point.gains.max() < _NARROW_GAINS * point.gains.min()
    return np.float32 if narrow else np.float64


def solve_primal(
    problem: Problem, lam: float, tol: float, max_iter: int, start: PrimalPoint | None
) -> tuple[PrimalPoint, float, int]:
    """Minimise ``½‖X A² Xᵀ − C‖² + (λ/2)‖A − I‖²``, following the path down from a larger λ.

    Returns:
        The last point, its relative duality gap, and the number of steps taken.
    """
    if start is None:
        point = _first_point(problem, lam)
        n_iter = 1
        stops = [point.lam, *waypoints(point.lam, lam)] if point.lam > lam else []
    else:
        point = start
        n_iter = 0
        stops = waypoints(start.lam, lam)
    for stop in stops:
        walk = _Walk(point.at_lam(stop))
        walk.approach(_ENOUGH_ON_THE_WAY, (max_iter - n_iter) // 2)
        point = walk.point
        n_iter += walk.n_steps
    point, gap, n_steps = _descend(point.at_lam(lam), tol, max_iter - n_iter)
    return point, gap, n_iter + n_steps


def follow_roughly(problem: Problem, lams: Iterable[float], max_iter: int) -> Iterator[PrimalPoint]:
    """The same minimum at each λ in turn, closely enough to be scored.

    The work is done in float32, and ends at the first λ for which that does not serve.
    """
    walk = None
    for lam in lams:
        if walk is None:
            first = _first_point(problem, lam)
            gains, vectors = in_float32(first.gains), in_float32(first.vectors)
            walk = _Walk(PrimalPoint(problem.rounded, first.lam, gains, vectors))
        for stop in [*waypoints(walk.point.lam, lam), lam]:
            walk = _Walk(walk.point.at_lam(float(stop)), walk.frame)
            if _product_dtype(walk.point) is not np.float32:
                return
            if not walk.approach(_ENOUGH_FOR_A_SCORE, max_iter):
                return
        yield walk.point


def _first_point(problem: Problem, lam: float) -> PrimalPoint:
    """The closed form, at the first decade from ``lam`` up where it leaves G's gains above −2."""
    lowest = max(lam, 1e-2) if problem.n_pairs > 1 else lam
    for decade in range(300):
        first_lam = lowest * 10.0**decade
        W = linear_change(problem, first_lam / 4)
        if inverse_root(W + 3 * np.eye(problem.rank)) is not None:
            break
    changes, vectors = np.linalg.eigh(W)
    # The linear step overshoots toward zero gain, so that end is bent to stay positive.
    squares = np.where(changes > -0.5, 1 + changes, -0.25 / np.minimum(changes, -0.5))
    return PrimalPoint(problem, first_lam, np.sqrt(squares), vectors)


@dataclass(eq=False)
class _Walk:
    """Newton steps at one λ, each of which learns from the last.

    Attributes:
        promised: the last step's decrease, as a share of the loss.
        n_idle: the steps whose decrease was lost in rounding.
    """

    point: PrimalPoint
    frame: Frame | None = None
    promised: float = 1.0
    n_steps: int = 0
    n_idle: int = 0

    def step(self, B: Array) -> bool:
        """Move on, given the point's ``coupling``. False means that no better point was found."""
        point = self.point
        self.n_steps += 1
        system = NewtonSystem(point, B, self.frame)
        step, decrease, n_products = system.solve(rtol=min(0.2, max(self.promised, 1e-6) ** 0.5))
        moved = _line_search(point, step, system.gain_sums, decrease)
        if moved is None:
            return False
        self.point = moved
        self.promised = decrease / max(point.loss, TINY)
        frame_works = self.promised < 0.1 and n_products <= 8
        self.frame = system.frame if frame_works else None
        if decrease < point.problem.precision.noise(point.loss):
            self.n_idle += 1
        return True

    def approach(self, enough: float, max_iter: int) -> bool:
        """Step until one promises less than ``enough``, and say whether that came about."""
        while self.n_steps < max_iter and self.step(self.point.coupling()):
            if self.promised < enough:
                return True
        return False


def _descend(start: PrimalPoint, tol: float, max_iter: int) -> tuple[PrimalPoint, float, int]:
    """Step until the gap is at most ``tol``. Return the point, its gap, and the steps taken."""
    walk = _Walk(start)
    for n_steps in range(max_iter):
        B = walk.point.coupling()
        # The gap is costly, so it waits until the steps are small enough to give it a chance.
        if walk.promised < 1e-4:
            gap = walk.point.gap(B, tol)
            if gap <= tol or walk.n_idle >= _MAX_IDLE_STEPS:
                return walk.point, gap, n_steps
        if not walk.step(B):
            return walk.point, walk.point.gap(B), n_steps + 1
    return walk.point, walk.point.gap(walk.point.coupling(), tol), max(max_iter, 0)


def _line_search(
    point: PrimalPoint, step: Array, gain_sums: Array, decrease: float
) -> PrimalPoint | None:
    """Move G by ``step`` if that is safe, since the data term is quadratic in G; else move A."""
    problem, lam, z = point.problem, point.lam, point.gains
    allowed = point.loss + problem.precision.noise(point.loss)
    if not np.isfinite(step).all():
        return None

    if z.min() > _SMALLEST_ROOT and np.all(step.diagonal() > -0.95 * z * z):
        squares, turn = np.linalg.eigh(step + np.diag(z * z))
        if squares[0] > _SMALLEST_ROOT**2 * max(1.0, 1e-4 * squares[-1]):
            moved = PrimalPoint(problem, lam, np.sqrt(squares), point.vectors @ turn)
            if moved.loss <= allowed - 0.3 * decrease:
                return moved

    change_of_circuit = step / gain_sums
    for halvings in range(_MAX_HALVINGS):
        length = 0.5**halvings
        gains, turn = np.linalg.eigh(length * change_of_circuit + np.diag(z))
        gains = np.maximum(np.abs(gains), max(SMALLEST_GAIN, float(np.finfo(z.dtype).tiny)))
        moved = PrimalPoint(problem, lam, gains, point.vectors @ turn)
        if moved.loss <= allowed - 1e-4 * length * decrease:
            return moved
    return None
