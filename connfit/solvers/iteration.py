"""What the iterative solvers share: conjugate gradients, the path in λ, and L-BFGS-B."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from connfit._arrays import Array

Operator = Callable[[Array], Array]

# A loss is known to about this share of itself; a step that gains less cannot be tested.
ROUNDING = 1e-13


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


def waypoints(start: float, lam: float) -> list[float]:
    """The values strictly between ``start`` and a smaller ``lam``, at most a decade apart."""
    count = int(np.ceil(np.log10(start / lam) - 1e-6))
    return [start * (lam / start) ** (step / count) for step in range(1, count)]


def lbfgs(
    objective: Callable[[Array], tuple[float, Array]],
    start: Array,
    done: Callable[[], bool],
    max_iter: int,
) -> tuple[Array, int]:
    """SciPy's L-BFGS-B, run until ``done()`` holds at the last point evaluated, or it stalls."""

    def check(_: Array) -> None:
        if done():
            raise StopIteration

    options = {"maxiter": max_iter, "maxfun": 3 * max_iter + 50, "ftol": 0.0, "gtol": 0.0}
    result = minimize(
        objective, start, jac=True, method="L-BFGS-B", callback=check, options=options
    )
    return result.x, max(int(result.nit), 1)
