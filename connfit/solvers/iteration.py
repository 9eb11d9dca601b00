"""What the iterative solvers share: Newton's method with conjugate gradients, the path in λ, and
L-BFGS-B."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from scipy.optimize import Bounds, minimize

from connfit._arrays import Array

Operator = Callable[[Array], Array]

MAX_CG = 500
# After a Newton step that gained less than this share of the loss, a fit is roughly there.
ROUGH = 1e-3


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    """A solver's answer. ``lam`` and ``loss`` are in the units of its ``Problem``.

    ``error`` is what the solver stops on: the relative duality gap of a convex model, or the
    residual of the stationarity equations otherwise.
    """

    lam: float
    loss: float
    error: float
    n_iter: int


def conjugate_gradients(
    product: Operator, precondition: Operator, rhs: Array, rtol: float, max_iter: int
) -> tuple[Array, int]:
    """Solve ``product(x) = rhs`` roughly, stopping at any direction of negative curvature.

    SciPy's version has no such stop, and measures the residual without the preconditioner.
    """
    x = np.zeros_like(rhs)
    residual = rhs.copy()
    direction = precondition(residual)
    size = float(np.vdot(residual, direction))
    if not size > 0:
        return x, 0
    goal = rtol**2 * size
    for count in range(1, max_iter + 1):
        image = product(direction)
        curvature = float(np.vdot(direction, image))
        if not curvature > 0:
            return (direction if count == 1 else x), count
        x += (size / curvature) * direction
        residual -= (size / curvature) * image
        scaled = precondition(residual)
        previous, size = size, float(np.vdot(residual, scaled))
        if size <= goal:
            break
        direction = scaled + (size / previous) * direction
    return x, count


P = TypeVar("P")


@dataclass(frozen=True, eq=False)
class Step(Generic[P]):
    """A Newton step: the point at each share of its length, and how fast the loss first falls."""

    arc: Callable[[float], P]
    slope: float


class Iterate(Protocol):
    """A point at which Newton's method can stand. ``noise`` is the rounding error of its loss."""

    loss: float
    noise: float

    def error(self) -> float: ...

    def step(self, rtol: float) -> Step[Self]: ...


AnyIterate = TypeVar("AnyIterate", bound=Iterate)


def newton(
    point: AnyIterate,
    tol: float,
    max_iter: int,
    enough: float = 0.0,
    futile: Callable[[AnyIterate], bool] = lambda point: False,
) -> tuple[AnyIterate, int]:
    """Take Newton steps, with a line search, until the point's error is at most ``tol``.

    It also stops after a full step that gained less than ``enough`` of the loss, and at any point
    from which it is ``futile`` to go on.
    """
    promised, idle = 1.0, 0
    for count in range(max_iter):
        if point.error() <= tol or idle >= 6 or futile(point):
            return point, count
        step = point.step(min(0.2, max(promised, 1e-8) ** 0.35))
        if not 0 < step.slope < np.inf:
            return point, count
        promised = 0.5 * step.slope / max(point.loss, 1e-300)
        idle += step.slope < point.noise
        for halvings in range(40):
            moved = step.arc(0.5**halvings)
            if moved.loss <= point.loss + point.noise - 1e-4 * 0.5**halvings * step.slope:
                break
        else:
            return point, count + 1
        point = moved
        if not halvings and promised < enough:
            return point, count + 1
    return point, max(max_iter, 0)


def waypoints(start: float, lam: float) -> list[float]:
    """The values strictly between ``start`` and a smaller ``lam``, at most a decade apart."""
    count = int(np.ceil(np.log10(start / lam) - 1e-6))
    return [start * (lam / start) ** (step / count) for step in range(1, count)]


def quasi_newton(
    at: Callable[[Array], Any],
    start: Array,
    tol: float,
    max_iter: int,
    bounds: Bounds | None = None,
) -> tuple[Array, int]:
    """L-BFGS-B on points ``at(unknowns)`` that have a ``loss``, a ``gradient`` and an ``error``."""
    last = [at(start)]

    def evaluate(unknowns: Array) -> tuple[float, Array]:
        last[0] = at(unknowns)
        return last[0].loss, last[0].gradient

    return lbfgs(evaluate, start, lambda: last[0].error() <= tol, max_iter, bounds)


def lbfgs(
    objective: Callable[[Array], tuple[float, Array]],
    start: Array,
    done: Callable[[], bool],
    max_iter: int,
    bounds: Bounds | None = None,
) -> tuple[Array, int]:
    """SciPy's L-BFGS-B, run until ``done()`` holds at the last point evaluated, or it stalls."""

    def check(_: Array) -> None:
        if done():
            raise StopIteration

    options = {"maxiter": max_iter, "maxfun": 3 * max_iter + 50, "ftol": 0.0, "gtol": 0.0}
    result = minimize(
        objective,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        callback=check,
        options=options,
    )
    return result.x, max(int(result.nit), 1)
