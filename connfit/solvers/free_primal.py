"""The free model by Newton's method on A, which is kept as its eigenvalues z and eigenvectors."""

import numpy as np

from connfit._arrays import Array
from connfit.solvers import certificate
from connfit.solvers.cholesky import inverse_root
from connfit.solvers.iteration import MAX_CG, conjugate_gradients, waypoints
from connfit.solvers.subspace import Problem, linear_change, sandwich

_SMALLEST_GAIN = 1e-150
# Taking z as the root of an eigenvalue of A² halves its digits, so small gains are not taken so.
_SMALLEST_ROOT = 1e-2


class Point:
    """One symmetric A with its residual and loss. Derivatives are in A's eigenbasis."""

    def __init__(self, problem: Problem, lam: float, z: Array, vectors: Array) -> None:
        self.problem, self.lam, self.z, self.vectors = problem, lam, z, vectors
        self.rows = problem.project(vectors)
        outputs = self.rows * z
        self.residual = outputs @ outputs.mT - problem.targets
        self.loss = problem.data_term(self.residual) + 0.5 * lam * float((z - 1) @ (z - 1))

    def coupling(self) -> Array:
        """B = I + (2/λ) X E Xᵀ."""
        B = sandwich(self.rows, self.residual)
        B = (B + B.T) / self.lam
        B.flat[:: len(B) + 1] += 1
        return B

    def gap(self, B: Array, good_enough: float = 0.0) -> float:
        """The relative duality gap. The costlier bound is skipped if the other suffices."""
        gap = np.inf
        if self.problem.n_pairs == 1 and self.z.min() > 0:
            scaled = self.vectors / self.problem.s[:, None]
            gap = certificate.circuit_gap(self.residual[0], self.z, scaled, self.lam)
        if gap > good_enough * self.loss:
            defect = self.z[:, None] * B - np.eye(len(B))
            gap = min(gap, certificate.residual_gap(defect, B, self.lam))
        return self.relative(gap)

    def relative(self, gap: float) -> float:
        return self.problem.precision.relative(gap, self.loss, self.lam, np.abs(self.z).max())


class NewtonSystem:
    """Newton's equations for the change dG of G = A², in a frame that makes them easy.

    With dG = F Y Fᵀ, the frame F makes the data term's Hessian entrywise (tᵢtⱼ, exactly so for
    one pair) and the penalty's nearly so (λ/4). Their sum is the preconditioner.
    """

    def __init__(self, point: Point, B: Array, frame: tuple[Array, Array] | None = None) -> None:
        problem, z = point.problem, point.z
        # At the optimum B = diag(1/z), so this positive stand-in keeps convergence quadratic.
        b = np.maximum(B.diagonal(), 0.3 / z)
        if frame is None:
            w = (z * z / b) ** 0.25
            weighted = point.rows.reshape(-1, len(z)) * w
            t, turn = np.linalg.eigh(weighted.T @ weighted / problem.n_pairs)
            self.local = w[:, None] * turn
            frame = (np.maximum(t, 0), point.vectors @ self.local)
        else:
            self.local = point.vectors.T @ frame[1]
        self.frame = frame
        self.sums = z[:, None] + z
        self.penalty = (0.5 * point.lam) * (b[:, None] + b) / self.sums**2
        self.data = frame[0][:, None] * frame[0]
        self.inverse = 1 / (self.data + point.lam / 4)
        self.rows = problem.project(frame[1]) if problem.n_pairs > 1 else None
        # The gradient in G is (λ/2)(B − A⁻¹).
        self.descent = (-0.5 * point.lam) * B
        self.descent.flat[:: len(z) + 1] += 0.5 * point.lam / z

    def product(self, Y: Array) -> Array:
        F = self.local
        image = F.T @ (self.penalty * (F @ Y @ F.T)) @ F
        if self.rows is None:
            return image + self.data * Y
        return image + sandwich(self.rows, self.rows @ Y @ self.rows.mT)

    def solve(self, rtol: float) -> tuple[Array, float, int]:
        """dG in A's eigenbasis, the decrease that it promises, and the CG iterations used."""
        F = self.local
        rhs = F.T @ self.descent @ F
        Y, count = conjugate_gradients(self.product, self.inverse.__mul__, rhs, rtol, MAX_CG)
        step = F @ Y @ F.T
        return (step + step.T) / 2, 0.5 * float(np.vdot(rhs, Y)), count


def follow(
    problem: Problem, lam: float, tol: float, max_iter: int, start: Point | None
) -> tuple[Point, float, int]:
    """Follow the path down from a larger λ. Return the last point, its gap, and the steps taken."""
    if start is None:
        point, used = _first_point(problem, lam), 1
        stops = [point.lam, *waypoints(point.lam, lam)] if point.lam > lam else []
    else:
        point, used, stops = start, 0, waypoints(start.lam, lam)
    for stop in stops:
        point = Point(problem, stop, point.z, point.vectors)
        point, _, steps = _descend(point, None, (max_iter - used) // 2)
        used += steps
    point, gap, steps = _descend(Point(problem, lam, point.z, point.vectors), tol, max_iter - used)
    return point, gap, used + steps


def _first_point(problem: Problem, lam: float) -> Point:
    """The closed form, at ``lam`` or else at the first decade above where its W stays over −3."""
    floor = max(lam, 1e-2) if problem.n_pairs > 1 else lam
    for decade in range(300):
        stop = floor * 10.0**decade
        change = linear_change(problem, stop / 4)
        if inverse_root(change + 3 * np.eye(problem.rank)) is not None:
            break
    w, vectors = np.linalg.eigh(change)
    # The linear step overshoots toward zero gain, so that end is bent to stay positive.
    squares = np.where(w > -0.5, 1 + w, -0.25 / np.minimum(w, -0.5))
    return Point(problem, stop, np.sqrt(squares), vectors)


def _descend(point: Point, tol: float | None, max_iter: int) -> tuple[Point, float, int]:
    """Newton steps at one λ. With ``tol=None`` they stop when roughly there, uncertified."""
    frame = None
    promised = 1.0  # the last step's decrease, as a share of the loss
    gap, idle = 1.0, 0
    for count in range(max(max_iter, 0) + 1):
        B = point.coupling()
        if tol is not None and (promised < 1e-4 or count >= max_iter):
            gap = point.gap(B, tol)
            if gap <= tol or idle >= 4:
                break
        if count >= max_iter:
            break
        system = NewtonSystem(point, B, frame)
        rtol = min(0.2, max(promised, 1e-6) ** 0.5)
        step, decrease, n_cg = system.solve(rtol)
        promised = decrease / max(point.loss, 1e-300)
        moved = _line_search(point, step, system.sums, decrease)
        if moved is None:
            return point, point.gap(B), count + 1
        # The frame costs an eigendecomposition, so it is kept while it works.
        frame = system.frame if promised < 0.1 and n_cg <= 8 else None
        idle += decrease < point.problem.precision.noise(point.loss)
        point = moved
        if tol is None and promised < 1e-2:
            return point, gap, count + 1
    return point, gap, count


def _line_search(point: Point, step: Array, sums: Array, decrease: float) -> Point | None:
    """Move G by ``step`` if that is safe, since the data term is quadratic in G; else move A."""
    problem, lam, z = point.problem, point.lam, point.z
    allowed = point.loss + problem.precision.noise(point.loss)
    if not np.isfinite(step).all():
        return None
    if z.min() > _SMALLEST_ROOT and np.all(step.diagonal() > -0.95 * z * z):
        squares, turn = np.linalg.eigh(step + np.diag(z * z))
        if squares[0] > _SMALLEST_ROOT**2 * max(1.0, 1e-4 * squares[-1]):
            moved = Point(problem, lam, np.sqrt(squares), point.vectors @ turn)
            if moved.loss <= allowed - 0.3 * decrease:
                return moved
    change = step / sums
    for halvings in range(30):
        length = 0.5**halvings
        gains, turn = np.linalg.eigh(length * change + np.diag(z))
        gains = np.maximum(np.abs(gains), _SMALLEST_GAIN)
        moved = Point(problem, lam, gains, point.vectors @ turn)
        if moved.loss <= allowed - 1e-4 * length * decrease:
            return moved
    return None
