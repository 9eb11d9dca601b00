"""The positive semidefinite matrix that is nearest to a symmetric one, in a weighted norm."""

import numpy as np

from connfit._arrays import Array

TOLERANCE = 1e-13
MAX_ITER = 3000
_MEMORY = 10


def nearest_psd(target: Array, curvature: Array, offset: float) -> tuple[Array, float, int]:
    """Minimise ``offset + ½ Σ wᵢⱼ (Z − target)ᵢⱼ²`` over Z ⪰ 0, with wᵢⱼ = (cᵢ + cⱼ)/2.

    The method is ADMM, written as a fixed-point iteration and sped up by Anderson mixing. Each
    step splits its state into a positive part, which is Z, and a negative part, which is the
    constraint's multiplier. The two give a duality gap, on which the iteration stops.

    Returns:
        Z, a bound on (loss − minimum) / loss, and the number of steps.
    """
    # Scaling rows and columns alike keeps the constraint, and takes the square root of the
    # weights' range.
    scale = np.outer(curvature**0.25, curvature**0.25)
    weights = np.add.outer(curvature, curvature) / (2 * scale**2)
    target = target * scale
    penalty = np.sqrt(weights.max())

    mixer, state = _Anderson(target.size), target
    best, least, steps = target, np.inf, 0
    while least > TOLERANCE and steps < MAX_ITER:
        steps += 1
        values, vectors = np.linalg.eigh(state)
        Z = (vectors * np.maximum(values, 0)) @ vectors.T
        slope = weights * (Z - target)
        imbalance = slope - penalty * (Z - state)
        gap = np.vdot(imbalance, imbalance / weights) / (2 * offset + np.vdot(slope, Z - target))
        if gap < least:
            best, least = Z, float(gap)
        state = mixer.advance(state, -1.6 * imbalance / (weights + penalty))
    return (best + best.T) / (2 * scale), least, steps


class _Anderson:
    """Extrapolates a fixed-point iteration from its last few steps."""

    def __init__(self, size: int) -> None:
        self.step_changes, self.point_changes = np.empty((2, _MEMORY, size))
        self.count = 0
        self.last: tuple[Array, Array] | None = None

    def advance(self, state: Array, step: Array) -> Array:
        """The next state, given the step that the plain iteration would take from this one."""
        point, last = state + step, self.last
        if last is None:
            self.last = point, step
            return point
        if self.count and np.vdot(step, step) > np.vdot(last[1], last[1]):
            # The extrapolation did harm. The plain step that it replaced always converges.
            self.count, self.last = 0, None
            return last[0]
        row = self.count % _MEMORY
        self.point_changes[row] = (point - last[0]).ravel()
        self.step_changes[row] = (step - last[1]).ravel()
        self.count, self.last = self.count + 1, (point, step)
        changes = self.step_changes[: self.count]
        mix = np.linalg.lstsq(changes @ changes.T, changes @ step.ravel(), rcond=1e-12)[0]
        return point - (mix @ self.point_changes[: self.count]).reshape(state.shape)
