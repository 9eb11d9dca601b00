"""The numerical methods that the solvers share. None of them knows a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar, cast

import numpy as np
from scipy.linalg.lapack import get_lapack_funcs
from scipy.optimize import Bounds, minimize
from scipy.sparse.linalg import LinearOperator, eigsh

from connfit._arrays import Array

Operator = Callable[[Array], Array]

# The most Hessian products that one Newton step may take.
MAX_CG = 500
# After a Newton step that gained less than this share of the loss, a fit is roughly there.
ROUGH = 1e-3
# Stands in for a divisor of zero.
TINY = 1e-300
# Up to this size, all eigenvectors cost no more than a search for a few.
_SMALL_MATRIX = 100

# SciPy and NumPy have a thread pool each, and alternating between the two is slow. So SciPy gets
# only blocks that are too small to wake its pool, and NumPy's products do the rest.
_LARGEST_LAPACK_BLOCK = 63
_LAPACK = {kind: get_lapack_funcs(("potrf", "trtri"), dtype=kind) for kind in "fd"}
_MAX_IDLE_STEPS = 6
_MAX_HALVINGS = 40


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    """A solver's answer. ``lam`` and ``loss`` are in the units of its ``Problem``.

    ``error`` is what the solver stops on: the relative duality gap of a convex model, or the
    residual of the stationarity equations otherwise. A solution that serves only as the start of
    another fit needs no loss and no error.
    """

    lam: float
    loss: float = np.inf
    error: float = np.inf
    n_iter: int = 0


def add_to_diagonal(matrix: Array, values: Array | float) -> None:
    """Add to the diagonal of a square matrix, in place."""
    matrix.flat[:: len(matrix) + 1] += values


def in_float32(array: Array) -> Array:
    """The array in single precision, in which products and factorisations take half the time."""
    return cast(Array, array.astype(np.float32))


def squared_norm(array: Array) -> float:
    """The sum of the squares of all entries."""
    return float(np.vdot(array, array))


def inverse_root(matrix: Array) -> Array | None:
    """The lower triangular R for which RᵀR is the inverse of a symmetric matrix.

    It is None if the matrix is not positive definite. R has the matrix's precision.
    """
    if len(matrix) <= _LARGEST_LAPACK_BLOCK:
        cholesky, invert_triangle = _LAPACK[matrix.dtype.char]
        factor, failed = cholesky(matrix, lower=True)
        if failed:
            return None
        return invert_triangle(factor, lower=True, overwrite_c=True)[0]

    half = len(matrix) // 2
    upper = inverse_root(matrix[:half, :half])
    if upper is None:
        return None
    link = matrix[half:, :half] @ upper.T
    lower = inverse_root(matrix[half:, half:] - link @ link.T)
    if lower is None:
        return None
    root = np.zeros_like(matrix)
    root[:half, :half] = upper
    root[half:, half:] = lower
    root[half:, :half] = -lower @ (link @ upper)
    return root


def entrywise(factors: Array) -> Operator:
    """The operator that multiplies each entry by its own factor."""
    return lambda array: factors * array


def conjugate_gradients(
    product: Operator, precondition: Operator, rhs: Array, rtol: float, max_iter: int
) -> tuple[Array, int]:
    """Solve ``product(x) = rhs`` roughly, stopping at any direction of negative curvature.

    SciPy's version has no such stop, and measures the residual without the preconditioner.

    Args:
        product: a symmetric linear operator on arrays of the shape of ``rhs``.
        precondition: a positive definite operator that is roughly its inverse.
        rtol: the share of the residual's preconditioned norm that may remain.

    Returns:
        x, and the number of products taken.
    """
    x = np.zeros_like(rhs)
    residual = rhs.copy()
    direction = precondition(residual)
    size = float(np.vdot(residual, direction))
    if not size > 0:
        return x, 0
    goal = rtol**2 * size
    for n_products in range(1, max_iter + 1):
        image = product(direction)
        curvature = float(np.vdot(direction, image))
        if not curvature > 0:
            # With no progress yet, the first direction is at least downhill.
            return (direction if n_products == 1 else x), n_products
        length = size / curvature
        x += length * direction
        residual -= length * image
        preconditioned = precondition(residual)
        previous_size = size
        size = float(np.vdot(residual, preconditioned))
        if size <= goal:
            break
        direction = preconditioned + (size / previous_size) * direction
    return x, n_products


AnyPoint = TypeVar("AnyPoint")


@dataclass(frozen=True, eq=False)
class Step(Generic[AnyPoint]):
    """A Newton step.

    Attributes:
        arc: takes a share of the step's length, and returns the point that lies there.
        slope: how fast the loss falls at the start of the arc.
    """

    arc: Callable[[float], AnyPoint]
    slope: float


class Iterate(Protocol):
    """A point at which an iterative method can stand.

    Attributes:
        loss: the loss there.
        noise: a change of that loss too small to tell from rounding.
    """

    loss: float
    noise: float

    @property
    def gradient(self) -> Array: ...

    def error(self) -> float:
        """How far the point is from a minimum, as compared with the tolerance."""

    def step(self, rtol: float) -> Step[Self]:
        """Newton's step from here, with its equations solved to ``rtol``."""


AnyIterate = TypeVar("AnyIterate", bound=Iterate)


def newton(
    point: AnyIterate,
    tol: float,
    max_iter: int,
    enough: float = 0.0,
    futile: Callable[[AnyIterate], bool] = lambda point: False,
) -> tuple[AnyIterate, int]:
    """Take Newton steps, with a line search, until the point's error is at most ``tol``.

    Args:
        enough: also stop after a full step that gained less than this share of the loss.
        futile: also stop at any point for which this is true. It sees every point, in order.

    Returns:
        The last point, and the number of steps taken.
    """
    promised = 1.0  # the last step's decrease, as a share of the loss
    n_idle = 0  # steps whose decrease was lost in rounding
    for n_steps in range(max_iter):
        if point.error() <= tol or n_idle >= _MAX_IDLE_STEPS or futile(point):
            return point, n_steps
        step = point.step(rtol=min(0.2, max(promised, 1e-8) ** 0.35))
        if not 0 < step.slope < np.inf:
            return point, n_steps
        promised = 0.5 * step.slope / max(point.loss, TINY)
        if step.slope < point.noise:
            n_idle += 1
        for halvings in range(_MAX_HALVINGS):
            length = 0.5**halvings
            moved = step.arc(length)
            if moved.loss <= point.loss + point.noise - 1e-4 * length * step.slope:
                break
        else:
            return point, n_steps + 1
        point = moved
        if length == 1 and promised < enough:
            return point, n_steps + 1
    return point, max(max_iter, 0)


def waypoints(start: float, lam: float) -> list[float]:
    """The λ strictly between ``start`` and a smaller ``lam``, at most a decade apart.

    A fit at a small λ is quickest, and safest, by way of rough fits at these.
    """
    n_legs = int(np.ceil(np.log10(start / lam) - 1e-6))
    return [start * (lam / start) ** (leg / n_legs) for leg in range(1, n_legs)]


def quasi_newton(
    point_at: Callable[[Array], Iterate],
    start: Array,
    tol: float,
    max_iter: int,
    bounds: Bounds | None = None,
) -> tuple[Array, int]:
    """L-BFGS-B on a vector of unknowns, until the error of their point is at most ``tol``.

    Returns:
        The unknowns, and the number of steps taken.
    """
    latest = point_at(start)

    def loss_and_gradient(unknowns: Array) -> tuple[float, Array]:
        nonlocal latest
        latest = point_at(unknowns)
        return latest.loss, latest.gradient

    return lbfgs(loss_and_gradient, start, lambda: latest.error() <= tol, max_iter, bounds)


def lbfgs(
    loss_and_gradient: Callable[[Array], tuple[float, Array]],
    start: Array,
    done: Callable[[], bool],
    max_iter: int,
    bounds: Bounds | None = None,
) -> tuple[Array, int]:
    """SciPy's L-BFGS-B, run until ``done()`` holds at the last point evaluated, or it stalls.

    Returns:
        The unknowns, and the number of steps taken.
    """

    def stop_if_done(_: Array) -> None:
        if done():
            raise StopIteration

    result = minimize(
        loss_and_gradient,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        callback=stop_if_done,
        options={"maxiter": max_iter, "maxfun": 3 * max_iter + 50, "ftol": 0.0, "gtol": 0.0},
    )
    return result.x, max(int(result.nit), 1)


def largest_eigenpairs(matrix: Array | LinearOperator, k: int) -> tuple[Array, Array]:
    """A symmetric matrix's k eigenvalues of largest size, and their eigenvectors as columns."""
    n = matrix.shape[0]
    if isinstance(matrix, np.ndarray) and n <= max(_SMALL_MATRIX, 2 * k + 1):
        values, vectors = np.linalg.eigh(matrix)
    else:
        start = np.random.default_rng(0).normal(size=n)
        values, vectors = eigsh(matrix, k, which="LM", v0=start, tol=1e-11)
    order = np.argsort(-np.abs(values), kind="stable")[:k]
    return values[order], vectors[:, order]
