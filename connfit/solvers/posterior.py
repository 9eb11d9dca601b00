"""The most likely gain, offset, noise and compression of the posterior circuit.

Each output channel is taken to be a random read-out of the compressed input, plus a constant,
plus noise. The expected similarity is then Σ = g·K + β·11ᵀ + σ²·I, where K is the similarity of
the compressed inputs, and the four numbers minimise (log det Σ + tr Σ⁻¹C) / M.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import lsq_linear

from connfit._arrays import Array, Index
from connfit.solvers.threads import threads_for

# Bounds on g·mean‖x‖², β and σ², as multiples of the output's size.
_LEAST, _MOST = 1e-6, 1e3
# The likelihood can have two optima: one where the input explains most of C, one where noise does.
_STARTS = ((0.7, 0.2, 0.1, 0.5), (0.05, 0.25, 0.7, 0.5))
_MAX_STEPS = 200
# Two stimuli are copies if they differ by less than this share in both layers.
_ALIKE = 0.01


@dataclass(frozen=True, eq=False)
class Terms:
    """What the criterion needs at one q, in orthonormal directions that hold all of Σ − σ²I.

    Attributes:
        kernel, slope, bend: K, and its first and second derivative in q.
        ones, target: the vector of ones, and C.
        axes: those directions, if there are ``n_others`` more, which hold ``other_variance`` of C.
    """

    compression: float
    kernel: Array
    slope: Array
    bend: Array
    ones: Array
    target: Array
    axes: Array | None = None
    n_others: int = 0
    other_variance: float = 0.0

    def inverse(self, gain: float, offset: float, noise: float) -> tuple[Array, float]:
        """Σ⁻¹ and log det Σ in these directions."""
        expected = gain * self.kernel + (offset * self.ones)[:, None] * self.ones
        expected.flat[:: len(expected) + 1] += noise
        root, failed = lapack.dpotrf(expected, lower=True, clean=True)
        if failed:
            return np.eye(len(root)), np.inf
        inverse_root = lapack.dtrtri(root, lower=True)[0]
        return inverse_root.T @ inverse_root, 2 * float(np.log(root.diagonal()).sum())


class Block:
    """One block of stimuli.

    Along a direction in which both layers are zero by construction, the likelihood grows without
    bound as σ² falls. So a blank or a copied stimulus is left out, and so is the mean if the
    output is centred.

    Args:
        X: their inputs, before compression.
        log_sizes: log(‖x‖/ρ) for each, where ρ is the typical norm; 0 for a zero input.
        observed: their output similarity C, positive semidefinite.
        centred: whether the output has had its mean stimulus removed.
    """

    def __init__(self, X: Array, log_sizes: Array, observed: Array, centred: bool) -> None:
        self.X, self.log_sizes, self.observed, self.centred = X, log_sizes, observed, centred
        # For many more stimuli than channels, nothing of the stimuli's order needs inverting.
        self.gram = None if len(X) > max(3 * X.shape[1], 100) else X @ X.T
        self.rows = _distinct_rows(X, observed)
        self.target = self._both_sides(observed)
        self._last: Terms | None = None

    def terms(self, compression: float) -> Terms:
        if self._last is None or self._last.compression != compression:
            self._last = self._terms(compression)
        return self._last

    def _terms(self, compression: float) -> Terms:
        logs, ones = -self.log_sizes[:, None], self._lowered(np.ones((len(self.X), 1)))
        factors = np.exp(compression * logs)
        if self.gram is not None:
            kernel, sums = factors * self.gram * factors.T, logs + logs.T
            kernel, slope, bend = map(self._both_sides, (kernel, kernel * sums, kernel * sums**2))
            return Terms(compression, kernel, slope, bend, ones[:, 0], self.target)
        roots = [self._lowered(self.X * (factors * logs**order)) for order in range(3)]
        # The bend is not wholly within these axes. That leaves one entry of the Hessian rough.
        axes = np.linalg.qr(np.hstack([roots[0], ones, roots[1]]))[0]
        F, F1, F2 = (axes.T @ root for root in roots)
        slope, bend, target = F1 @ F.T, F2 @ F.T + F1 @ F1.T, axes.T @ (self.target @ axes)
        return Terms(
            compression, F @ F.T, slope + slope.T, bend + bend.T, ones[:, 0] @ axes, target,
            axes, len(axes) - len(F), max(self.target.trace() - target.trace(), 0.0),
        )  # fmt: skip

    def solve(self, values: Sequence[float], right: Array) -> Array:
        """Σ⁻¹ times a matrix with a row for each stimulus, at these (g, β, σ², q)."""
        gain, offset, noise, compression = values
        terms, right = self.terms(compression), self._lowered(right)
        inverse = terms.inverse(gain, offset, noise)[0]
        if terms.axes is None:
            return self._raised(inverse @ right)
        inside = terms.axes.T @ right
        outside = (right - terms.axes @ inside) / noise
        return self._raised(outside + terms.axes @ (inverse @ inside - terms.axes.T @ outside))

    def _lowered(self, matrix: Array) -> Array:
        """From a row for each stimulus to one for each direction that is kept."""
        if len(self.rows) < len(matrix):
            matrix = matrix[self.rows]
        return _reflected(matrix)[1:] if self.centred else matrix

    def _raised(self, matrix: Array) -> Array:
        """The transpose of ``_lowered``."""
        if self.centred:
            matrix = _reflected(np.vstack([np.zeros(matrix.shape[1]), matrix]))
        whole = np.zeros((len(self.X), matrix.shape[1]))
        whole[self.rows] = matrix
        return whole

    def _both_sides(self, matrix: Array) -> Array:
        return self._lowered(self._lowered(matrix).T).T


def _reflected(matrix: Array) -> Array:
    """Its columns, reflected so that the direction of ones becomes the first axis."""
    normal = np.ones(len(matrix))
    normal[0] += np.sqrt(len(matrix))
    return matrix - np.outer(normal, normal @ matrix * (2 / (normal @ normal)))


def _spread(C: Array) -> float:
    """The stimuli's mean squared distance from their mean."""
    return float(C.diagonal().mean() - C.mean())


def _distinct_rows(X: Array, C: Array) -> Index:
    """The stimuli that are neither zero in both layers, nor a copy of an earlier one in both."""
    sizes, input_sizes = C.diagonal(), np.einsum("mn,mn->m", X, X)
    dropped = (sizes <= 1e-24 * sizes.max()) & (input_sizes <= 1e-24 * input_sizes.max())
    reach = _ALIKE**2 * np.minimum(sizes, _spread(C))
    alike = np.tril(((sizes - reach) / 2)[:, None] + sizes / 2 <= C, -1)
    for row in np.flatnonzero(alike.any(axis=1)):
        distances = np.sum((X[alike[row]] - X[row]) ** 2, axis=1)
        input_spread = input_sizes.mean() - np.sum(X.mean(axis=0) ** 2)
        dropped[row] |= distances.min() <= _ALIKE**2 * min(input_sizes[row], input_spread)
    return np.flatnonzero(~dropped) if (~dropped).sum() > 1 else np.arange(len(X))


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

    def __init__(self, pairs: Sequence[Block], values: Array) -> None:
        self.pairs, self.values = pairs, values
        gain, offset, noise, compression = values
        self.terms = [pair.terms(compression) for pair in pairs]
        self.inverses, self.criterion = [], 0.0
        for terms in self.terms:
            inverse, log_det = terms.inverse(gain, offset, noise)
            self.inverses.append(inverse)
            total = log_det + np.vdot(inverse, terms.target)
            total += terms.n_others * np.log(noise) + terms.other_variance / noise
            self.criterion += total / (len(inverse) + terms.n_others) / len(pairs)

    def derivatives(self) -> tuple[Array, Array, Array]:
        """The gradient, the Hessian, and Fisher's information, which is never indefinite."""
        gain, _, noise, _ = self.values
        gradient, hessian, fisher = np.zeros(4), np.zeros((4, 4)), np.zeros((4, 4))
        for terms, P in zip(self.terms, self.inverses, strict=True):
            # Σ⁻¹ times the derivative of Σ in each of the four numbers.
            ones = (P @ terms.ones)[:, None] * terms.ones
            parts = np.array([P @ terms.kernel, ones, P, gain * P @ terms.slope])
            flat, turned = parts.reshape(4, -1), parts.mT.reshape(4, -1)
            whitened = P @ terms.target
            residual = whitened @ P - P
            slope = np.trace(parts, axis1=1, axis2=2) - turned @ whitened.ravel()
            information = flat @ turned.T
            curvature = 2 * (whitened @ parts).reshape(4, -1) @ turned.T - information
            curvature[[0, 3], [3, 0]] -= np.vdot(residual, terms.slope)
            curvature[3, 3] -= gain * np.vdot(residual, terms.bend)
            others, explained = terms.n_others, terms.other_variance / noise
            slope[2] += (others - explained) / noise
            information[2, 2] += others / noise**2
            curvature[2, 2] += (2 * explained - others) / noise**2
            share = 1 / ((len(P) + others) * len(self.pairs))
            gradient += share * slope
            hessian += share * (curvature + curvature.T) / 2
            fisher += share * information
        return gradient, hessian, fisher


def solve_posterior(
    pairs: Sequence[Block], compression: float | None, offset: bool
) -> PosteriorSolution:
    """Minimise from two starts. ``compression=None`` fits q between 0 and 1."""
    size = np.mean([pair.observed.diagonal().mean() for pair in pairs])
    input_size = np.mean([np.vdot(pair.X, pair.X) / len(pair.X) for pair in pairs])
    units = np.array([size / input_size, size, size, 1])
    # A large baseline that all stimuli share must not raise the lower bounds above what varies.
    least = _LEAST * np.clip(10 * np.mean([_spread(p.observed) for p in pairs]) / size, 1e-4, 1)
    low, high = units * [least, least, least, 0], units * [_MOST, _MOST, _MOST, 1]
    if not offset or all(pair.centred for pair in pairs):
        low[1] = high[1] = 0
    if compression is None and max(np.abs(pair.log_sizes).max() for pair in pairs) < 1e-9:
        compression = 0  # All the stimuli are equally strong, so q has no effect.
    if compression is not None:
        low[3] = high[3] = compression
    fits: list[tuple[Point, int, bool]] = []
    with threads_for(max(len(pair.X) for pair in pairs) / 2):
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
