"""The most likely gain, offset, noise and compression of the posterior circuit.

Each stimulus is compressed to x·(‖x‖/ρ)^−q, where ρ is the typical norm. Each output channel is
taken to be a random read-out of that, plus a constant, plus noise. The expected similarity is then

    Σ = g·K + β·11ᵀ + σ²·I

where K is the similarity of the compressed inputs. The four numbers (g, β, σ², q) minimise the
*criterion* (log det Σ + tr Σ⁻¹C) / M.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import lsq_linear

from connfit._arrays import Array, Index
from connfit.solvers.numerics import add_to_diagonal
from connfit.solvers.threads import threads_for

# The places of g, β, σ² and q in a vector of the four.
_GAIN, _OFFSET, _NOISE, _COMPRESSION = range(4)
# Bounds on g·mean‖x‖², β and σ², as multiples of the output's size.
_LEAST = 1e-6
_MOST = 1e3
# The likelihood can have two optima: one where the input explains most of C, one where noise does.
_STARTS = ((0.7, 0.2, 0.1, 0.5), (0.05, 0.25, 0.7, 0.5))
_MAX_STEPS = 200
_MAX_HALVINGS = 30
# Two stimuli are copies if they differ by less than this share in both layers.
_ALIKE = 0.01


@dataclass(frozen=True)
class PosteriorSolution:
    """g, β, σ² and q, and the criterion that they reach."""

    gain: float
    offset: float
    noise: float
    compression: float
    criterion: float
    n_iter: int
    converged: bool


def solve_posterior(
    blocks: Sequence["Block"], compression: float | None, offset: bool
) -> PosteriorSolution:
    """Minimise ``(log det Σ + tr Σ⁻¹C) / M``, averaged over the blocks, from two starts.

    Args:
        compression: q, or None to fit it between 0 and 1.
        offset: whether β may be above 0.
    """
    output_size = np.mean([block.observed.diagonal().mean() for block in blocks])
    input_size = np.mean([np.vdot(block.X, block.X) / len(block.X) for block in blocks])
    units = np.array([output_size / input_size, output_size, output_size, 1])

    # A large baseline that all stimuli share must not raise the lower bounds above what varies.
    output_spread = np.mean([_spread(block.observed) for block in blocks])
    least = _LEAST * np.clip(10 * output_spread / output_size, 1e-4, 1)
    low = units * [least, least, least, 0]
    high = units * [_MOST, _MOST, _MOST, 1]
    if not offset or all(block.centred for block in blocks):
        low[_OFFSET] = high[_OFFSET] = 0
    if compression is None and max(np.abs(block.log_sizes).max() for block in blocks) < 1e-9:
        compression = 0  # All the stimuli are equally strong, so q has no effect.
    if compression is not None:
        low[_COMPRESSION] = high[_COMPRESSION] = compression

    solutions: list[PosteriorSolution] = []
    with threads_for(max(len(block.X) for block in blocks) / 2):
        for start in _STARTS:
            point = PosteriorPoint(blocks, np.clip(units * start, low, high))
            solutions.append(_descend(point, low, high, known=solutions[0] if solutions else None))
    return min(solutions, key=lambda solution: solution.criterion)


def log_sizes(X: Array, typical_norm: float) -> Array:
    """log(‖x‖/ρ) for each row x of X. A stimulus is compressed by the factor exp(−q times this)."""
    sizes = np.sqrt(np.einsum("mn,mn->m", X, X)) / typical_norm
    # A stimulus that is zero but for rounding must not be blown up into a pattern.
    return np.log(np.where(sizes > 1e-12, sizes, 1.0))


def is_centred(C: Array) -> bool:
    """Whether this is the similarity of responses from which their mean has been removed."""
    return len(C) > 1 and bool(np.abs(C.mean(axis=1)).max() <= 1e-6 * np.abs(C).max())


@dataclass(frozen=True, eq=False)
class Terms:
    """What the criterion needs at one q, in orthonormal directions that hold all of Σ − σ²I.

    Attributes:
        kernel, slope, bend: K, and its first and second derivative in q.
        ones, target: the vector of ones, and C.
        axes: those directions as columns, unless they are all that there are.
        n_others, other_variance: the number of other directions, and how much of C they hold.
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
        add_to_diagonal(expected, noise)
        root, failed = lapack.dpotrf(expected, lower=True, clean=True)
        if failed:
            return np.eye(len(root)), np.inf
        inverse_root = lapack.dtrtri(root, lower=True)[0]
        return inverse_root.T @ inverse_root, 2 * float(np.log(root.diagonal()).sum())


class Block:
    """Stimuli that are compared with each other, such as those of one trial, in both layers.

    Along a direction in which both layers are zero by construction, the likelihood grows without
    bound as σ² falls. So a blank or a copied stimulus is left out, and so is the mean if the
    output is centred.

    Args:
        X: M × N, their inputs, before compression.
        log_sizes: log(‖x‖/ρ) for each, as the function ``log_sizes`` gives.
        observed: M × M, their output similarity C, positive semidefinite.
        centred: whether the output has had its mean stimulus removed.
    """

    def __init__(self, X: Array, log_sizes: Array, observed: Array, centred: bool) -> None:
        self.X = X
        self.log_sizes = log_sizes
        self.observed = observed
        self.centred = centred
        # For many more stimuli than channels, nothing of the stimuli's order needs inverting.
        tall = len(X) > max(3 * X.shape[1], 100)
        self._gram = None if tall else X @ X.T
        self._kept_rows = _distinct_rows(X, observed)
        self._target = self._kept_square(observed)
        self._latest_terms: Terms | None = None

    def terms(self, compression: float) -> Terms:
        """The criterion's terms at this q."""
        if self._latest_terms is None or self._latest_terms.compression != compression:
            self._latest_terms = self._new_terms(compression)
        return self._latest_terms

    def solve(self, values: Sequence[float], right: Array) -> Array:
        """Σ⁻¹ times a matrix with a row for each stimulus, at these (g, β, σ², q)."""
        gain, offset, noise, compression = values
        terms = self.terms(compression)
        right = self._kept(right)
        inverse, _ = terms.inverse(gain, offset, noise)
        if terms.axes is None:
            return self._restored(inverse @ right)
        inside = terms.axes.T @ right
        outside = (right - terms.axes @ inside) / noise
        # Dividing by a tiny σ² magnifies what rounding left along the axes, so that is removed.
        return self._restored(outside + terms.axes @ (inverse @ inside - terms.axes.T @ outside))

    def _new_terms(self, compression: float) -> Terms:
        rates = -self.log_sizes[:, None]  # the derivative in q of the log of each factor
        factors = np.exp(compression * rates)
        ones = self._kept(np.ones((len(self.X), 1)))
        if self._gram is not None:
            kernel = factors * self._gram * factors.T
            pair_rates = rates + rates.T
            return Terms(
                compression,
                kernel=self._kept_square(kernel),
                slope=self._kept_square(kernel * pair_rates),
                bend=self._kept_square(kernel * pair_rates**2),
                ones=ones[:, 0],
                target=self._target,
            )

        # The compressed inputs, and their first and second derivatives in q.
        inputs, first, second = (self._kept(self.X * (factors * rates**n)) for n in range(3))
        # The bend is not wholly within these axes. That leaves one entry of the Hessian rough.
        axes = np.linalg.qr(np.hstack([inputs, ones, first]))[0]
        inputs, first, second = axes.T @ inputs, axes.T @ first, axes.T @ second
        half_slope = first @ inputs.T
        half_bend = second @ inputs.T + first @ first.T
        target = axes.T @ (self._target @ axes)
        return Terms(
            compression,
            kernel=inputs @ inputs.T,
            slope=half_slope + half_slope.T,
            bend=half_bend + half_bend.T,
            ones=ones[:, 0] @ axes,
            target=target,
            axes=axes,
            n_others=axes.shape[0] - axes.shape[1],
            other_variance=max(self._target.trace() - target.trace(), 0.0),
        )

    def _kept(self, matrix: Array) -> Array:
        """From a row for each stimulus to one for each direction that is kept."""
        if len(self._kept_rows) < len(matrix):
            matrix = matrix[self._kept_rows]
        return _reflected(matrix)[1:] if self.centred else matrix

    def _kept_square(self, matrix: Array) -> Array:
        return self._kept(self._kept(matrix).T).T

    def _restored(self, matrix: Array) -> Array:
        """The transpose of ``_kept``: back to a row for each stimulus."""
        if self.centred:
            matrix = _reflected(np.vstack([np.zeros(matrix.shape[1]), matrix]))
        whole = np.zeros((len(self.X), matrix.shape[1]))
        whole[self._kept_rows] = matrix
        return whole


def _reflected(matrix: Array) -> Array:
    """Its columns, reflected so that the direction of ones becomes the first axis."""
    normal = np.ones(len(matrix))
    normal[0] += np.sqrt(len(matrix))
    return matrix - np.outer(normal, normal @ matrix * (2 / (normal @ normal)))


def _spread(C: Array) -> float:
    """The stimuli's mean squared distance from their mean."""
    return float(C.diagonal().mean() - C.mean())


def _distinct_rows(X: Array, C: Array) -> Index:
    """The stimuli that are neither zero in both layers, nor a copy of an earlier one in both.

    If that leaves fewer than two, all are kept.
    """
    output_sizes = C.diagonal()
    input_sizes = np.einsum("mn,mn->m", X, X)
    blank_output = output_sizes <= 1e-24 * output_sizes.max()
    blank_input = input_sizes <= 1e-24 * input_sizes.max()
    dropped = blank_output & blank_input

    # The squared distance of outputs a and b is Cₐₐ + C_bb − 2Cₐ_b.
    allowed_distance = _ALIKE**2 * np.minimum(output_sizes, _spread(C))
    least_similarity = ((output_sizes - allowed_distance) / 2)[:, None] + output_sizes / 2
    same_output = np.tril(least_similarity <= C, -1)
    for row in np.flatnonzero(same_output.any(axis=1)):
        distances = np.sum((X[same_output[row]] - X[row]) ** 2, axis=1)
        input_spread = input_sizes.mean() - np.sum(X.mean(axis=0) ** 2)
        if distances.min() <= _ALIKE**2 * min(input_sizes[row], input_spread):
            dropped[row] = True

    kept = np.flatnonzero(~dropped)
    return kept if len(kept) > 1 else np.arange(len(X))


class PosteriorPoint:
    """The criterion at one vector of ``values`` (g, β, σ², q), averaged over the blocks."""

    def __init__(self, blocks: Sequence[Block], values: Array) -> None:
        self.blocks = blocks
        self.values = values
        gain, offset, noise, compression = values
        self._terms = [block.terms(compression) for block in blocks]
        self._inverses = []
        self.criterion = 0.0
        for terms in self._terms:
            inverse, log_det = terms.inverse(gain, offset, noise)
            self._inverses.append(inverse)
            total = log_det + np.vdot(inverse, terms.target)
            total += terms.n_others * np.log(noise) + terms.other_variance / noise
            self.criterion += total / (len(inverse) + terms.n_others) / len(blocks)

    def derivatives(self) -> tuple[Array, Array, Array]:
        """The gradient, the Hessian, and Fisher's information, which is never indefinite."""
        gradient, hessian, fisher = np.zeros(4), np.zeros((4, 4)), np.zeros((4, 4))
        for terms, inverse in zip(self._terms, self._inverses, strict=True):
            slope, curvature, information = self._block_derivatives(terms, inverse)
            share = 1 / ((len(inverse) + terms.n_others) * len(self.blocks))
            gradient += share * slope
            hessian += share * (curvature + curvature.T) / 2
            fisher += share * information
        return gradient, hessian, fisher

    def solution(self, n_iter: int, converged: bool) -> PosteriorSolution:
        gain, offset, noise, compression = map(float, self.values)
        criterion = float(self.criterion)
        return PosteriorSolution(gain, offset, noise, compression, criterion, n_iter, converged)

    def _block_derivatives(self, terms: Terms, P: Array) -> tuple[Array, Array, Array]:
        """The same three for one block's log det Σ + tr Σ⁻¹C, where P is Σ⁻¹."""
        gain, noise = self.values[_GAIN], self.values[_NOISE]
        # P times the derivative of Σ in each of the four numbers.
        for_offset = (P @ terms.ones)[:, None] * terms.ones
        parts = np.array([P @ terms.kernel, for_offset, P, gain * P @ terms.slope])
        # The trace of a product is the dot product of one factor with the other's transpose.
        flat = parts.reshape(4, -1)
        flat_transposes = parts.mT.reshape(4, -1)
        whitened = P @ terms.target
        slope = np.trace(parts, axis1=1, axis2=2) - flat_transposes @ whitened.ravel()
        information = flat @ flat_transposes.T
        curvature = 2 * (whitened @ parts).reshape(4, -1) @ flat_transposes.T - information

        # Σ's own second derivatives all involve q.
        residual = whitened @ P - P
        mixed = np.vdot(residual, terms.slope)
        curvature[_GAIN, _COMPRESSION] -= mixed
        curvature[_COMPRESSION, _GAIN] -= mixed
        curvature[_COMPRESSION, _COMPRESSION] -= gain * np.vdot(residual, terms.bend)

        # In the other directions, Σ is σ² alone.
        explained = terms.other_variance / noise
        slope[_NOISE] += (terms.n_others - explained) / noise
        information[_NOISE, _NOISE] += terms.n_others / noise**2
        curvature[_NOISE, _NOISE] += (2 * explained - terms.n_others) / noise**2
        return slope, curvature, information


def _descend(
    point: PosteriorPoint, low: Array, high: Array, known: PosteriorSolution | None
) -> PosteriorSolution:
    """Newton's method within the bounds. It gives up on nearing an optimum that is ``known``."""
    for n_iter in range(1, _MAX_STEPS + 1):
        gradient, hessian, fisher = point.derivatives()
        if known is not None and point.criterion > known.criterion:
            away = point.values - [known.gain, known.offset, known.noise, known.compression]
            if away @ fisher @ away < 1e-2:
                return point.solution(n_iter, converged=True)

        step = _bounded_step(gradient, hessian, fisher, low - point.values, high - point.values)
        decrease = -float(gradient @ step)
        for halvings in range(_MAX_HALVINGS):
            length = 0.5**halvings
            moved = PosteriorPoint(point.blocks, np.clip(point.values + length * step, low, high))
            if moved.criterion <= point.criterion - 1e-4 * length * decrease:
                break
        else:
            return point.solution(n_iter, converged=decrease < 1e-6)
        point = moved
        if decrease < 1e-9:
            return point.solution(n_iter, converged=True)
    return point.solution(_MAX_STEPS, converged=False)


def _bounded_step(gradient: Array, hessian: Array, fisher: Array, low: Array, high: Array) -> Array:
    """The step between ``low`` and ``high`` that minimises a convex model of the criterion."""
    pinned = ((low >= 0) & (gradient > 0)) | ((high <= 0) & (gradient < 0)) | (low >= high)
    free = np.flatnonzero(~pinned & (fisher.diagonal() > 0))
    step = np.zeros(4)
    if not len(free):
        return step

    # Each number is measured in units of its own standard error.
    scale = np.sqrt(fisher.diagonal()[free])
    slopes = gradient[free] / scale
    values, vectors = np.linalg.eigh(hessian[np.ix_(free, free)] / np.outer(scale, scale))
    # Far from the optimum the Hessian misleads, and the information takes much longer steps.
    if values[0] < 1e-3 or np.sum(slopes**2) > 0.02:
        values, vectors = np.linalg.eigh(fisher[np.ix_(free, free)] / np.outer(scale, scale))

    # The model is ½‖diag(roots) vectorsᵀ step − aim‖², so its bounded minimum is least squares.
    roots = np.sqrt(np.maximum(values, 1e-10))
    aim = -slopes @ vectors / roots
    scaled_step = vectors @ (aim / roots)
    least, most = low[free] * scale, high[free] * scale
    if np.any(scaled_step < least) or np.any(scaled_step > most):
        scaled_step = lsq_linear((vectors * roots).T, aim, (least, most), method="bvls").x
    step[free] = scaled_step / scale
    return step
