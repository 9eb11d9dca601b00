"""The most likely gain, offset, noise and compression of the posterior circuit.

Each output channel is taken to be a random read-out of the compressed input, plus a constant,
plus noise. The expected similarity is then Σ = g·K + β·11ᵀ + σ²·I, where K is the similarity of
the compressed inputs, and the four numbers minimise (log det Σ + tr Σ⁻¹C) / M.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import helmert, lapack
from scipy.optimize import lsq_linear

from connfit._arrays import Array
from connfit.solvers.threads import threads_for

# Bounds on g·mean‖x‖², β and σ², as multiples of the mean diagonal of C.
_LEAST, _MOST = 1e-6, 1e3
# The likelihood can have two optima: one where the input explains most of C, one where noise does.
_STARTS = ((0.7, 0.2, 0.1, 0.5), (0.05, 0.25, 0.7, 0.5))
_MAX_STEPS = 200


@dataclass(frozen=True, eq=False)
class Pair:
    """One block of stimuli.

    Attributes:
        gram: the similarity of their inputs, before compression.
        log_sizes: log(‖x‖/ρ) for each, where ρ is the typical norm; 0 for a zero input.
        observed: their output similarity C, positive semidefinite.
        centred: whether the output has had its mean stimulus removed. C is then zero along the
            direction of ones, where the likelihood is unbounded, so that direction is left out.
    """

    gram: Array
    log_sizes: Array
    observed: Array
    centred: bool

    @cached_property
    def _contrasts(self) -> Array:
        return helmert(len(self.gram))

    def reduced(self, matrix: Array) -> Array:
        return self._contrasts @ matrix @ self._contrasts.T if self.centred else matrix

    @cached_property
    def target(self) -> Array:
        return self.reduced(self.observed)

    def kernel(self, compression: float) -> Array:
        factors = np.exp(-compression * self.log_sizes)
        return factors[:, None] * self.gram * factors

    def inverse(self, kernel: Array, offset: float, noise: float) -> tuple[Array, float]:
        """Σ⁻¹ and log det Σ in the directions kept, given g·K."""
        expected = self.reduced(kernel + offset)
        expected.flat[:: len(expected) + 1] += noise
        root, failed = lapack.dpotrf(expected, lower=True, clean=True)
        if failed:
            return np.eye(len(root)), np.inf
        inverse_root = lapack.dtrtri(root, lower=True)[0]
        return inverse_root.T @ inverse_root, 2 * float(np.log(root.diagonal()).sum())

    def precision(self, gain: float, offset: float, noise: float, compression: float) -> Array:
        """Σ⁻¹ over the stimuli themselves."""
        inverse = self.inverse(gain * self.kernel(compression), offset, noise)[0]
        return self._contrasts.T @ inverse @ self._contrasts if self.centred else inverse


@dataclass(frozen=True)
class PosteriorSolution:
    gain: float
    offset: float
    noise: float
    compression: float
    criterion: float
    n_iter: int
    converged: bool


class Point:
    """The criterion at one (g, β, σ², q), averaged over the pairs."""

    def __init__(self, pairs: Sequence[Pair], values: Array) -> None:
        self.pairs, self.values = pairs, values
        gain, offset, noise, compression = values
        self.kernels = [pair.kernel(compression) for pair in pairs]
        self.inverses, self.criterion = [], 0.0
        for pair, kernel in zip(pairs, self.kernels, strict=True):
            inverse, log_det = pair.inverse(gain * kernel, offset, noise)
            self.inverses.append(inverse)
            self.criterion += (log_det + np.vdot(inverse, pair.target)) / len(inverse) / len(pairs)

    def derivatives(self) -> tuple[Array, Array, Array]:
        """The gradient, the Hessian, and Fisher's information, which is never indefinite."""
        gain = self.values[0]
        gradient, hessian, fisher = np.zeros(4), np.zeros((4, 4)), np.zeros((4, 4))
        for pair, kernel, P in zip(self.pairs, self.kernels, self.inverses, strict=True):
            n, share = len(P), 1 / (len(P) * len(self.pairs))
            logs = -(pair.log_sizes[:, None] + pair.log_sizes)
            slope = pair.reduced(kernel * logs)
            ones = np.zeros_like(P) if pair.centred else np.broadcast_to(P.sum(1)[:, None], (n, n))
            # Σ⁻¹ times the derivative of Σ in each of the four numbers.
            parts = np.array([P @ pair.reduced(kernel), ones, P, gain * P @ slope])
            flat, turned = parts.reshape(4, -1), parts.mT.reshape(4, -1)
            whitened = P @ pair.target
            residual = whitened @ P - P
            information = flat @ turned.T
            curvature = 2 * (whitened @ parts).reshape(4, -1) @ turned.T - information
            curvature[[0, 3], [3, 0]] -= np.vdot(residual, slope)
            curvature[3, 3] -= gain * np.vdot(residual, pair.reduced(kernel * logs**2))
            gradient += share * (np.trace(parts, axis1=1, axis2=2) - turned @ whitened.ravel())
            hessian += share * (curvature + curvature.T) / 2
            fisher += share * information
        return gradient, hessian, fisher


def solve_posterior(
    pairs: Sequence[Pair], compression: float | None, offset: bool
) -> PosteriorSolution:
    """Minimise from two starts. ``compression=None`` fits q between 0 and 1."""
    size = np.mean([pair.observed.diagonal().mean() for pair in pairs])
    units = np.array([size / np.mean([p.gram.diagonal().mean() for p in pairs]), size, size, 1])
    low, high = units * [_LEAST, _LEAST, _LEAST, 0], units * [_MOST, _MOST, _MOST, 1]
    if not offset or all(pair.centred for pair in pairs):
        low[1] = high[1] = 0
    if compression is None and max(np.abs(pair.log_sizes).max() for pair in pairs) < 1e-9:
        compression = 0  # All the stimuli are equally strong, so q has no effect.
    if compression is not None:
        low[3] = high[3] = compression
    fits: list[tuple[Point, int, bool]] = []
    with threads_for(max(len(pair.gram) for pair in pairs) / 2):
        for start in _STARTS:
            point = Point(pairs, np.clip(units * start, low, high))
            fits.append(_descend(point, low, high, fits[0][0] if fits else None))
    best, steps, converged = min(fits, key=lambda fit: fit[0].criterion)
    g, beta, noise, q = map(float, best.values)
    return PosteriorSolution(g, beta, noise, q, float(best.criterion), steps, converged)


def _descend(point: Point, low: Array, high: Array, known: Point | None) -> tuple[Point, int, bool]:
    """Newton's method within the bounds. It gives up on nearing an optimum that is ``known``."""
    for count in range(1, _MAX_STEPS + 1):
        gradient, hessian, fisher = point.derivatives()
        if known is not None and point.criterion > known.criterion:
            away = point.values - known.values
            if away @ fisher @ away < 1e-2:
                return point, count, True
        step = _step(gradient, hessian, fisher, low - point.values, high - point.values)
        slope = float(gradient @ step)
        for halvings in range(30):
            moved = Point(point.pairs, np.clip(point.values + step / 2**halvings, low, high))
            if moved.criterion <= point.criterion + 1e-4 * slope / 2**halvings:
                break
        else:
            return point, count, -slope < 1e-6
        point = moved
        if -slope < 1e-9:
            return point, count, True
    return point, _MAX_STEPS, False


def _step(gradient: Array, hessian: Array, fisher: Array, low: Array, high: Array) -> Array:
    """The minimum of a convex quadratic model of the criterion, within the bounds."""
    pinned = ((low >= 0) & (gradient > 0)) | ((high <= 0) & (gradient < 0)) | (low >= high)
    free = np.flatnonzero(~pinned & (fisher.diagonal() > 0))
    step = np.zeros(4)
    if not len(free):
        return step
    scale = np.sqrt(fisher.diagonal()[free])
    values, vectors = np.linalg.eigh(hessian[np.ix_(free, free)] / np.outer(scale, scale))
    # Far from the optimum the Hessian misleads, and the information takes much longer steps.
    if values[0] < 1e-3 or np.sum((gradient[free] / scale) ** 2) > 0.02:
        values, vectors = np.linalg.eigh(fisher[np.ix_(free, free)] / np.outer(scale, scale))
    roots = np.sqrt(np.maximum(values, 1e-10))
    aim = -(gradient[free] / scale) @ vectors / roots
    found, bounds = vectors @ (aim / roots), (low[free] * scale, high[free] * scale)
    if np.any(found < bounds[0]) or np.any(found > bounds[1]):
        found = lsq_linear((vectors * roots).T, aim, bounds, method="bvls").x
    step[free] = found / scale
    return step
