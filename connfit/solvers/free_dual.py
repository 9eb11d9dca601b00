"""The free model for one pair, by Newton's method on the dual problem.

A multiplier M = (2/λ)Λ gives the circuit A = (I + S M S)⁻¹, where S holds the singular values of X.
That takes a Cholesky factorisation, where a step on A itself takes an eigendecomposition. The
dual's gradient is R = S A² S − C − Λ, and the duality gap is ½‖R‖². Nothing divides by S, so
directions at rounding level do no harm.

The method is slow where gains must come near zero. It then gives up.
"""

from dataclasses import dataclass
from math import log10, sqrt

import numpy as np

from connfit._arrays import Array
from connfit.solvers.cholesky import inverse_root
from connfit.solvers.iteration import conjugate_gradients
from connfit.solvers.subspace import Problem

# Below this rank a fit is so quick that nothing is gained by working less exactly.
LARGE_RANK = 100
_MAX_STEPS = 30
_MAX_CG = 50
# Below this λ, Newton's equations outgrow the range of float32.
_SMALLEST_LAM = 1e-14
# Within this range of gains, an inverse keeps all the digits that the certificate needs.
_WIDEST_GAINS = 1e5
# Within this range, float32 keeps all the digits that a score or an early step needs.
_NARROW_GAINS = 30


@dataclass(frozen=True, eq=False)
class Ascent:
    """The dual optimum at one λ, with what helps to find the next.

    Attributes:
        multiplier, circuit, metric: M, A and A².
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
    """A feasible multiplier, with its circuit, the dual's value, and the loss."""

    def __init__(self, problem: Problem, lam: float, M: Array, A: Array, G: Array) -> None:
        self.lam, self.M, self.A, self.G = lam, M, A, G
        C = problem.targets[0]
        self.similarity = problem.strengths * G
        self.gradient = self.similarity - C
        self.loss = problem.data_term(self.gradient)
        self.gradient -= (0.5 * lam) * M
        trace = float(A.trace(dtype=float))
        self.loss += 0.5 * lam * max(float(G.trace(dtype=float)) - 2 * trace + len(A), 0.0)
        self.gap = 0.5 * float(np.vdot(self.gradient, self.gradient))
        self.value = -float(np.vdot(M, C)) - 0.25 * lam * float(np.vdot(M, M)) - trace


def dual_point(problem: Problem, lam: float, M: Array, dtype: type) -> DualPoint | None:
    """None if the multiplier is not feasible."""
    B: Array = (problem.strengths * M).astype(dtype, copy=False)
    np.einsum("ii->i", B)[:] += 1
    root = inverse_root(B)
    if root is None:
        return None
    A = root.T @ root
    if not A.diagonal().max() * B.diagonal().max() < _WIDEST_GAINS:
        return None
    return DualPoint(problem, lam, M, A, A @ A.T)


def ascend(
    problem: Problem,
    lam: float,
    tol: float,
    max_iter: int,
    start: Ascent | None = None,
    enough: float = 0.0,
) -> Ascent | None:
    """Climb to a relative duality gap of ``tol``, or return None.

    It also stops once less than ``enough`` of the loss is left to gain, if the gap is small
    beside C.
    """
    if problem.n_pairs > 1 or lam < _SMALLEST_LAM or problem.precision.target > 1e4:
        return None
    dtype = _dtype(problem, start.multiplier, start.circuit) if enough and start else np.float64
    point, frame = _first_point(problem, lam, start, dtype), start.frame if start else None
    earlier = (start.lam, start.multiplier) if start else None
    near = 1e-3 * enough * problem.precision.target**2
    limit, large = min(max_iter, _MAX_STEPS), problem.rank >= LARGE_RANK
    for count in range(limit + 1):
        settled = point.gap < near and _remaining(problem, point) < enough * point.loss
        if settled or (point.gap <= 0.5 * tol * point.loss and point.A.dtype == np.float64):
            if start is None and not enough:
                point, frame = _polished(problem, point, frame, tol)
            return Ascent(lam, point.M, point.A, point.G, count, frame, earlier)
        if count == limit:
            break
        share = point.gap / max(point.loss, point.gap)
        rtol = min(0.15, max(share**0.5, 0.3 * (tol / share) ** 0.5))
        step, frame = _newton_step(problem, point, frame, rtol)
        slope = float(np.vdot(step, point.gradient))
        far = share > 0.05 and point.gap > 1e-7 * problem.precision.target**2
        dtype = _dtype(problem, point.M, point.A) if enough or (far and large) else np.float64
        for cuts in range(16):
            # A gain that overshoots takes many steps to come back, so a step must earn its length.
            moved = dual_point(problem, lam, point.M + 0.6**cuts * step, dtype)
            wanted = point.value + 0.35 * 0.6**cuts * slope
            if moved and (moved.value > wanted or moved.gap < 0.5 * point.gap):
                break
        else:
            return None
        point = moved
    return None


def _dtype(problem: Problem, M: Array, A: Array) -> type:
    """The cheapest type for a point near this one, if it need not be certified."""
    inverse = 1 + problem.s**2 * M.diagonal()
    return np.float32 if A.diagonal().max() * inverse.max() < _NARROW_GAINS else np.float64


def _polished(
    problem: Problem, point: DualPoint, frame: Array | None, tol: float
) -> tuple[DualPoint, Array | None]:
    """Go on until Z = B⁻¹ also holds closely, which at a small λ asks more than the gap does.

    A single fit is read for that equation, and the later fits of a path only for their scores.
    """
    change = np.linalg.norm(point.A - np.eye(problem.rank))
    for _ in range(3):
        defect = np.linalg.norm(problem.strengths * point.gradient) * 2 / point.lam
        if defect <= sqrt(tol) * change or point.gap < (1e-15 * problem.precision.target) ** 2:
            break
        step, frame = _newton_step(problem, point, frame, 0.01)
        moved = dual_point(problem, point.lam, point.M + step, np.float64)
        if moved is None or moved.gap >= point.gap:
            break
        point = moved
    return point, frame


def _first_point(problem: Problem, lam: float, start: Ascent | None, dtype: type) -> DualPoint:
    """Z = I, or the last circuit, moved on as the two last ones suggest."""
    if start is None:
        identity = np.eye(problem.rank)
        return DualPoint(problem, lam, np.zeros_like(identity), identity, identity)
    last = DualPoint(problem, lam, start.multiplier, start.circuit, start.metric)
    if start.earlier is not None and start.earlier[0] > start.lam > lam:
        before, M = start.earlier
        # Near Z = I, each entry of M is in proportion to 1 / (λ + 4sᵢ²sⱼ²).
        stiffness = 4 * problem.strengths**2
        ratio = (start.lam - lam) / (before - start.lam) * (before + stiffness) / (lam + stiffness)
        point = dual_point(problem, lam, start.multiplier + ratio * (start.multiplier - M), dtype)
        if point and point.value > last.value:
            return point
    return last


def _remaining(problem: Problem, point: DualPoint) -> float:
    """Roughly how far the dual's value lies below its greatest."""
    p, q = problem.s**2 * point.A.diagonal(), point.similarity.diagonal()
    stiffness = p[:, None] * (q * (4 / point.lam))
    return 0.5 * float(np.vdot(point.gradient, point.gradient / (1 + stiffness)))


def _newton_step(
    problem: Problem, point: DualPoint, frame: Array | None, rtol: float
) -> tuple[Array, Array | None]:
    """Solve (λ/2)Y + P Y Q + Q Y P = R, where P = S A S and Q = S A² S.

    P and Q are nearly diagonal while the gains are near 1. Once that no longer serves, they are
    turned to a frame in which they are, and that is returned for the next step. A step need only
    be roughly right, so all this is done in float32, at twice the speed.
    """
    size, unit = sqrt(point.gap), sqrt(0.5 * point.lam)
    wide = problem.strengths * point.A, point.similarity
    P, Q = ((matrix / unit).astype("f4") for matrix in wide)
    R = (point.gradient / size).astype("f4")
    if frame is not None:
        P, Q, R = (frame.T @ matrix @ frame for matrix in (P, Q, R))
        R = (R + R.T) / 2
    inverse = np.abs(P.diagonal()[:, None] * Q.diagonal())
    inverse = 1 / (1 + inverse + inverse.T)

    def product(Y: Array) -> Array:
        half = P @ Y @ Q
        Y = Y + half
        Y += half.T
        return Y

    Y, count = conjugate_gradients(product, inverse.__mul__, R, rtol, _MAX_CG)
    if frame is not None:
        Y = frame @ Y @ frame.T
    if count > 2 - 4 * log10(rtol):
        frame = np.linalg.eigh(wide[0] + wide[1])[1].astype("f4")
    return (Y + Y.T).astype(float) * (size / point.lam), frame
