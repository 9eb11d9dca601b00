"""The free model for one pair, by Newton's method on the dual problem.

The unknown is the symmetric r × r multiplier M = (2/λ)Λ, which gives the circuit
A = (I + S M S)⁻¹. That takes a Cholesky factorisation, where a step on A itself takes an
eigendecomposition. The dual's gradient is R = S A² S − C − Λ, and the duality gap is ½‖R‖².
Nothing divides by S, so directions at rounding level do no harm.

The method is slow where gains must come near zero. It then gives up.
"""

from dataclasses import dataclass
from math import log10, sqrt

import numpy as np

from connfit._arrays import Array
from connfit.solvers.numerics import (
    add_to_diagonal,
    conjugate_gradients,
    entrywise,
    in_float32,
    inverse_root,
    squared_norm,
)
from connfit.solvers.subspace import LARGE_RANK, Problem

_MAX_STEPS = 30
_MAX_CG = 50
_MAX_CUTS = 16
# Below this λ, or above this norm of C, Newton's equations outgrow the range of float32.
_SMALLEST_LAM = 1e-14
_LARGEST_TARGET = 1e4
# Within this range of gains, an inverse keeps all the digits that the certificate needs.
_WIDEST_GAINS = 1e5
# Within this range, float32 keeps all the digits that a score or an early step needs.
_NARROW_GAINS = 30


@dataclass(frozen=True, eq=False)
class DualSolution:
    """The dual optimum at one λ, with what helps to find the next.

    Attributes:
        multiplier, circuit, metric: M, A and A², each r × r.
        frame: a basis in which Newton's equations are nearly entrywise, if one was needed.
        earlier: the λ and M before these on the path.
    """

    lam: float
    multiplier: Array
    circuit: Array
    metric: Array
    n_iter: int
    frame: Array | None
    earlier: tuple[float, Array] | None


class DualPoint:
    """A feasible multiplier M, with its circuit A and its metric G = A².

    Attributes:
        similarity: S A² S, the circuit's prediction of C.
        gradient: R.
        loss, gap: the circuit's loss, and how far that may lie above the minimum.
        value: the dual's value, without its constant and over λ/2.
    """

    def __init__(self, problem: Problem, lam: float, M: Array, A: Array, G: Array) -> None:
        self.lam, self.M, self.A, self.G = lam, M, A, G
        C = problem.targets[0]
        self.similarity = problem.strengths * G
        residual = self.similarity - C
        trace = float(A.trace(dtype=float))
        squared_change = max(float(G.trace(dtype=float)) - 2 * trace + len(A), 0.0)
        self.loss = problem.data_term(residual) + 0.5 * lam * squared_change
        residual -= (0.5 * lam) * M
        self.gradient = residual
        self.gap = 0.5 * squared_norm(self.gradient)
        self.value = -float(np.vdot(M, C)) - 0.25 * lam * squared_norm(M) - trace


def solve_dual(
    problem: Problem,
    lam: float,
    tol: float,
    max_iter: int,
    start: DualSolution | None = None,
    enough: float = 0.0,
) -> DualSolution | None:
    """Maximise ``−⟨Λ, C⟩ − ½‖Λ‖² + (λ/2)(r − tr A)`` over Λ, or give up and return None.

    Args:
        tol: the relative duality gap to reach.
        start: the solution at a larger λ.
        enough: also stop once less than this share of the loss is left to gain, if the gap is
            small beside C. The circuit may then be in float32, and is only fit to be scored.
    """
    target_norm = problem.precision.target_norm
    if problem.n_pairs > 1 or lam < _SMALLEST_LAM or target_norm > _LARGEST_TARGET:
        return None
    point = _first_point(problem, lam, start, exact=not enough)
    frame = start.frame if start else None
    earlier = (start.lam, start.multiplier) if start else None
    small_gap = 1e-3 * enough * target_norm**2
    max_steps = min(max_iter, _MAX_STEPS)

    for n_steps in range(max_steps + 1):
        good_enough = point.gap < small_gap and _remaining(problem, point) < enough * point.loss
        certified = point.gap <= 0.5 * tol * point.loss and point.A.dtype == np.float64
        if good_enough or certified:
            if start is None and not enough:
                point, frame = _polished(problem, point, frame, tol)
            return DualSolution(lam, point.M, point.A, point.G, n_steps, frame, earlier)
        if n_steps == max_steps:
            break

        relative_gap = point.gap / max(point.loss, point.gap)
        rtol = min(0.15, max(relative_gap**0.5, 0.3 * (tol / relative_gap) ** 0.5))
        step, frame = _newton_step(problem, point, frame, rtol)
        far = relative_gap > 0.05 and point.gap > 1e-7 * target_norm**2
        rough = bool(enough) or (far and problem.rank >= LARGE_RANK)
        dtype = _cheapest_dtype(problem, point.M, point.A) if rough else np.float64
        moved = _line_search(problem, point, step, dtype)
        if moved is None:
            break
        point = moved
    return None


def _point_at(problem: Problem, lam: float, M: Array, dtype: type) -> DualPoint | None:
    """None if the multiplier is not feasible, or its circuit cannot be computed accurately."""
    B: Array = (problem.strengths * M).astype(dtype, copy=False)
    add_to_diagonal(B, 1)
    root = inverse_root(B)
    if root is None:
        return None
    A = root.T @ root
    if not A.diagonal().max() * B.diagonal().max() < _WIDEST_GAINS:
        return None
    return DualPoint(problem, lam, M, A, A @ A.T)


def _cheapest_dtype(problem: Problem, M: Array, A: Array) -> type:
    """The cheapest type for a point near this one, if it need not be certified."""
    inverse_gains = 1 + problem.s**2 * M.diagonal()
    narrow = A.diagonal().max() * inverse_gains.max() < _NARROW_GAINS
    return np.float32 if narrow else np.float64


def _first_point(
    problem: Problem, lam: float, start: DualSolution | None, exact: bool
) -> DualPoint:
    """Z = I, or the last circuit, moved on as the two last ones suggest if that is better."""
    if start is None:
        identity = np.eye(problem.rank)
        return DualPoint(problem, lam, np.zeros_like(identity), identity, identity)
    last = DualPoint(problem, lam, start.multiplier, start.circuit, start.metric)
    if start.earlier is None:
        return last
    earlier_lam, earlier_multiplier = start.earlier
    if not earlier_lam > start.lam > lam:
        return last

    # Near Z = I, each entry of M is in proportion to 1 / (λ + 4sᵢ²sⱼ²).
    stiffness = 4 * problem.strengths**2
    progress = (start.lam - lam) / (earlier_lam - start.lam)
    ratio = progress * (earlier_lam + stiffness) / (lam + stiffness)
    M = start.multiplier + ratio * (start.multiplier - earlier_multiplier)
    dtype = np.float64 if exact else _cheapest_dtype(problem, start.multiplier, start.circuit)
    ahead = _point_at(problem, lam, M, dtype)
    return ahead if ahead is not None and ahead.value > last.value else last


def _newton_step(
    problem: Problem, point: DualPoint, frame: Array | None, rtol: float
) -> tuple[Array, Array | None]:
    """The change Y of Λ that solves (λ/2)Y + P Y Q + Q Y P = (λ/2)R, for P = S A S and Q = S A² S.

    P and Q are nearly diagonal while the gains are near 1. Once that no longer serves, they are
    turned to a frame in which they are. A step need only be roughly right, so all this is done in
    float32, at twice the speed.

    Returns:
        The change of M, and the frame for the next step.
    """
    gradient_size = sqrt(point.gap)
    unit = sqrt(0.5 * point.lam)
    scaled_circuit = problem.strengths * point.A
    P = in_float32(scaled_circuit / unit)
    Q = in_float32(point.similarity / unit)
    R = in_float32(point.gradient / gradient_size)
    if frame is not None:
        P, Q, R = (frame.T @ matrix @ frame for matrix in (P, Q, R))
        R = (R + R.T) / 2
    stiffness = np.abs(P.diagonal()[:, None] * Q.diagonal())
    precondition = entrywise(1 / (1 + stiffness + stiffness.T))

    def product(Y: Array) -> Array:
        half = P @ Y @ Q
        image = Y + half
        image += half.T
        return image

    Y, n_products = conjugate_gradients(product, precondition, R, rtol, _MAX_CG)
    if frame is not None:
        Y = frame @ Y @ frame.T
    # A good frame gains a digit in four products.
    if n_products > 2 - 4 * log10(rtol):
        frame = in_float32(np.linalg.eigh(scaled_circuit + point.similarity)[1])
    return (Y + Y.T).astype(float) * (gradient_size / point.lam), frame


def _line_search(problem: Problem, point: DualPoint, step: Array, dtype: type) -> DualPoint | None:
    """A gain that overshoots takes many steps to come back, so a step must earn its length."""
    slope = float(np.vdot(step, point.gradient))
    for cuts in range(_MAX_CUTS):
        length = 0.6**cuts
        moved = _point_at(problem, point.lam, point.M + length * step, dtype)
        if moved is None:
            continue
        if moved.value > point.value + 0.35 * length * slope or moved.gap < 0.5 * point.gap:
            return moved
    return None


def _remaining(problem: Problem, point: DualPoint) -> float:
    """Roughly how far the dual's value lies below its greatest."""
    diagonal_of_p = problem.s**2 * point.A.diagonal()
    diagonal_of_q = point.similarity.diagonal()
    stiffness = diagonal_of_p[:, None] * (diagonal_of_q * (4 / point.lam))
    return 0.5 * float(np.vdot(point.gradient, point.gradient / (1 + stiffness)))


def _polished(
    problem: Problem, point: DualPoint, frame: Array | None, tol: float
) -> tuple[DualPoint, Array | None]:
    """Go on until Z = B⁻¹ also holds closely, which at a small λ asks more than the gap does.

    A single fit is read for that equation, and the later fits of a path only for their scores.
    """
    change = np.linalg.norm(point.A - np.eye(problem.rank))
    rounding = (1e-15 * problem.precision.target_norm) ** 2
    for _ in range(3):
        defect = np.linalg.norm(problem.strengths * point.gradient) * 2 / point.lam
        if defect <= sqrt(tol) * change or point.gap < rounding:
            break
        step, frame = _newton_step(problem, point, frame, rtol=0.01)
        moved = _point_at(problem, point.lam, point.M + step, np.float64)
        if moved is None or moved.gap >= point.gap:
            break
        point = moved
    return point, frame
