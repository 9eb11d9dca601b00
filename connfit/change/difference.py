"""Do two similarities differ by more than their error, and how well do they agree?

Similarities are compared apart from the *nuisance*: the diagonal, which holds each stimulus's own
noise, and a constant. The test asks whether ‖C − gK‖² exceeds the summed squares of its errors,
for every gain g. It is made twice. The *plain* test sees a change in the strongest directions
best, and the *whitened* test, which first shrinks those directions, sees one in the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import fdtrc, stdtrit

from connfit._arrays import Array, Index
from connfit.change.error_model import INPUT, OUTPUT, Measured, in_batches
from connfit.change.similarity import ROUNDING

LEVEL = 0.05
# Whitening leaves alone the directions whose eigenvalue is well below this many mean diagonals.
_STRONG = 4
# The multiples of an error's estimated dimension over which a chance is averaged. They lie close
# enough together for an estimate from this many products, and more would change nothing.
_MULTIPLES = np.geomspace(1e-4, 10, 100)
_MOST_PRODUCTS = 150
_CHUNK = 10_000  # entries of each matrix that are multiplied at a time


@dataclass(frozen=True, eq=False)
class Draws:
    """The draws of all sources of error in one list.

    Attributes:
        source: the source of each draw.
        signs, ranks, dofs: those of each source; see ``error_model.Source``.
    """

    source: Index
    signs: Array
    ranks: Array
    dofs: Array

    @classmethod
    def of(cls, measured: Measured) -> Self:
        counts = [len(next(iter(source.errors.values()))) for source in measured.sources]
        return cls(
            np.repeat(np.arange(len(counts)), counts),
            np.array([source.sign for source in measured.sources], dtype=float),
            np.array([source.rank for source in measured.sources], dtype=float),
            np.array([source.dof for source in measured.sources], dtype=float),
        )

    def by_source(self, values: Array) -> Array:
        """Sums over each source's draws, along the first axis."""
        members = self.source == np.arange(len(self.signs))[:, None]
        return np.tensordot(members.astype(float), values, 1)

    def total(self, values: Array) -> Array:
        """The sum over all draws, with each source's sign."""
        return np.tensordot(self.signs[self.source], values, 1)

    def standard_error(self, effects: Array) -> tuple[Array, Array]:
        """From each draw's effect on some estimates (draws × …): their error, and its dof."""
        parts = self.by_source(effects**2)
        # What is subtracted is itself estimated, and must not cancel a whole source by chance.
        variance = np.maximum(np.tensordot(self.signs, parts, 1), parts.max(axis=0) / 2)
        spread = np.tensordot(1 / self.dofs, parts**2, 1)
        dof = np.maximum(variance**2 / np.where(spread > 0, spread, 1.0), self.dofs.min())
        return np.sqrt(variance), dof

    def half_width(self, effects: Array) -> Array:
        """Half of Student's 95% interval, with Satterthwaite's degrees of freedom."""
        error, dof = self.standard_error(effects)
        return np.asarray(stdtrit(dof, 1 - LEVEL / 2) * error)


@dataclass(frozen=True, eq=False)
class Products:
    """Layers and errors as combinations of some matrices whose inner products are known.

    Attributes:
        gram: matrices × matrices, those inner products.
        layers: layers × matrices, the weights that give each layer.
        errors: draws × layers × matrices, the weights that give each error.
    """

    gram: Array
    layers: Array
    errors: Array
    draws: Draws

    @cached_property
    def observed(self) -> Array:
        """Layers × layers: the inner products of the layers, with their errors left in."""
        return self.layers @ self.gram @ self.layers.T

    @cached_property
    def of_errors(self) -> Array:
        """Draws × layers × layers: the inner products of each draw's errors."""
        return self.errors @ self.gram @ self.errors.mT

    @cached_property
    def with_layers(self) -> Array:
        """Draws × layers × layers: those of each layer's error with each layer."""
        return self.errors @ (self.gram @ self.layers.T)

    @cached_property
    def signal(self) -> Array:
        """Layers × layers: the inner products that the layers would have without their errors."""
        return self.observed - self.draws.total(self.of_errors)

    def combined(self, weights: Array) -> Self:
        """New layers, each a weighted sum of the old ones."""
        return replace(self, layers=weights @ self.layers, errors=weights @ self.errors)

    def reliabilities(self) -> Array:
        """The share of each layer's geometry that is signal."""
        sizes = np.maximum(self.observed.diagonal(), ROUNDING**4)
        return np.clip(self.signal.diagonal() / sizes, 0, 1)

    def without_own_scale(self) -> Self:
        """An error along the layer itself only rescales it, as far as the layer is signal."""
        sizes = np.maximum(self.observed.diagonal(), ROUNDING**4)
        along = np.einsum("dii->di", self.with_layers) / sizes * self.reliabilities()
        return replace(self, errors=self.errors - along[..., None] * self.layers)


@dataclass(frozen=True, eq=False)
class Nuisance:
    """The matrices that are no part of a geometry. Each is (a bᵀ + b aᵀ)/2 for two vectors.

    Attributes:
        left, right: stimuli × matrices, the vectors a and b.
        penalty: matrices × matrices, a quadratic cost on their weights.
        among_left, among_right, crossed: matrices × matrices, the products aᵀa, bᵀb and aᵀb.
    """

    left: Array
    right: Array
    penalty: Array
    among_left: Array
    among_right: Array
    crossed: Array

    @classmethod
    def of(cls, measured: Measured, whitener: Array | None) -> Self:
        n = measured.layers.shape[-1]
        to_space = np.eye(n) if whitener is None else whitener
        if measured.centred:
            to_space = to_space - to_space.mean(axis=1, keepdims=True)
            own = to_space
        else:
            constant = to_space.sum(axis=1)
            own = np.column_stack([to_space, constant / np.linalg.norm(constant)])
        left, right = [own], [own]
        for similarity in measured.rescaled:
            # To first order, a stimulus's scale adds its own row and column to the similarity.
            rows = to_space @ similarity
            left.append(to_space)
            right.append(rows * np.sqrt(n) / np.linalg.norm(rows))

        penalty = 1e-9 * np.eye(sum(vectors.shape[1] for vectors in left))
        for start in range(own.shape[1], len(penalty), n):
            # Scaling all stimuli alike is the gain, which the test fits for itself.
            penalty[start : start + n, start : start + n] += 1e3
        a, b = np.hstack(left), np.hstack(right)
        return cls(a, b, penalty, a.T @ a, b.T @ b, a.T @ b)

    def apart_from(self, directions: Array) -> "Nuisance":
        """What is left of it when some orthonormal directions (stimuli × k) are projected out."""
        left_along, right_along = directions.T @ self.left, directions.T @ self.right
        return Nuisance(
            self.left - directions @ left_along,
            self.right - directions @ right_along,
            self.penalty,
            self.among_left - left_along.T @ left_along,
            self.among_right - right_along.T @ right_along,
            self.crossed - left_along.T @ right_along,
        )

    def overlaps(self, matrices: Array) -> Array:
        """The inner products of symmetric matrices with each of the nuisance's."""
        return np.einsum("...ij,ij->...j", matrices @ self.right, self.left)

    def overlaps_apart_from(self, directions: Array, overlaps: Array, sides: Array) -> Array:
        """The overlaps of ``apart_from(directions)``, with no product of two whole matrices.

        Args:
            overlaps: those of some matrices A with the whole nuisance.
            sides: the products AU of those matrices with the directions.
        """
        left_along, right_along = directions.T @ self.left, directions.T @ self.right
        cores = directions.T @ sides
        return np.asarray(
            overlaps
            - np.sum(left_along * (sides.mT @ self.right), axis=-2)
            - np.sum(right_along * (sides.mT @ self.left), axis=-2)
            + np.sum(left_along * (cores @ right_along), axis=-2)
        )

    def weights(self, overlaps: Array) -> Array:
        """The least-squares weights, for matrices that have these overlaps."""
        gram = (self.among_left * self.among_right + self.crossed * self.crossed.T) / 2
        return np.asarray(np.linalg.solve(gram + self.penalty, overlaps.T).T)

    def matrices(self, weights: Array) -> Array:
        """The weighted sums of its matrices."""
        sums = (self.left * weights[..., None, :]) @ self.right.T
        return (sums + sums.mT) / 2

    def times(self, weights: Array, vectors: Array) -> Array:
        """The weighted sums of its matrices, times some vectors (stimuli × k)."""
        weights = weights[..., None]
        one_side = self.left @ (weights * (self.right.T @ vectors))
        return (one_side + self.right @ (weights * (self.left.T @ vectors))) / 2

    def removed_from(self, matrices: Array) -> Array:
        return matrices - self.matrices(self.weights(self.overlaps(matrices)))

    def removed_apart_from(self, directions: Array, matrix: Array, overlaps: Array) -> Array:
        """A matrix with these overlaps, less the nuisance as fitted away from the directions."""
        overlaps = self.overlaps_apart_from(directions, overlaps, matrix @ directions)
        return matrix - self.matrices(self.apart_from(directions).weights(overlaps))


class Space:
    """The layers and all their errors, plain or whitened, ready for inner products.

    Attributes:
        whitener: the symmetric W that turns each matrix A into WAW; None in the plain space.
        layers: layers × stimuli × stimuli, in this space.
    """

    def __init__(self, measured: Measured, whitener: Array | None = None) -> None:
        self.measured, self.whitener, self.draws = measured, whitener, Draws.of(measured)
        self.nuisance = Nuisance.of(measured, whitener)
        self.layers = self._whitened(measured.layers)

        # Most sources leave some layer alone, so only the errors that exist are kept.
        self._stacks = [self.layers]
        n_layers = len(self.layers)
        n_matrices = n_layers + sum(len(x) for s in measured.sources for x in s.errors.values())
        self._error_weights = np.zeros((len(self.draws.source), n_layers, n_matrices))
        start = n_layers
        for number, source in enumerate(measured.sources):
            draws = np.flatnonzero(self.draws.source == number)
            for layer, errors in source.errors.items():
                self._error_weights[draws, layer, start + np.arange(len(draws))] = 1
                start += len(draws)
                if whitener is not None:
                    errors = in_batches(self._whitened, errors, np.float32)
                self._stacks.append(errors)
        self._gram = _gram(self._stacks)
        self._overlaps = self._of_every_matrix(self.nuisance.overlaps)

    @classmethod
    def whitened(cls, measured: Measured) -> Self:
        """With the strong directions shrunk, whose errors would otherwise drown all the others."""
        values, vectors = np.linalg.eigh(measured.layers.mean(axis=0))
        return cls(measured, vectors / np.sqrt(np.maximum(values, 0) / _STRONG + 1) @ vectors.T)

    def scale_errors(self, variance_factor: float) -> None:
        """From now on, take the variance of all errors as multiplied by a factor."""
        self._error_weights = self._error_weights * np.sqrt(variance_factor)

    def products(self, directions: Array | None = None) -> Products:
        """Without the nuisance, and without some orthonormal directions (stimuli × k)."""
        gram, nuisance = self._gram, self.nuisance
        if directions is not None and directions.size:
            # With P = I − UUᵀ, ⟨PAP, PBP⟩ = ⟨A, B⟩ − 2⟨AU, BU⟩ + ⟨UᵀAU, UᵀBU⟩.
            sides = self._of_every_matrix(lambda matrices: matrices @ directions)
            overlaps = nuisance.overlaps_apart_from(directions, self._overlaps, sides)
            cores = (directions.T @ sides).reshape(len(sides), -1)
            sides = sides.reshape(len(sides), -1)
            gram = gram - 2 * sides @ sides.T + cores @ cores.T
            nuisance = nuisance.apart_from(directions)
        else:
            overlaps = self._overlaps
        gram = gram - nuisance.weights(overlaps) @ overlaps.T
        layer_weights = np.eye(len(self.layers), len(gram))
        return Products((gram + gram.T) / 2, layer_weights, self._error_weights, self.draws)

    def of_errors(self, linear: Callable[[Array], Array]) -> Array:
        """A linear function of matrices, applied to every error: draws × layers × …"""
        return np.tensordot(self._error_weights, self._of_every_matrix(linear), 1)

    def nuisance_in_errors(self, directions: Array) -> Array:
        """The nuisance's weights in every error, as fitted away from the directions."""
        sides = self._of_every_matrix(lambda matrices: matrices @ directions)
        overlaps = self.nuisance.overlaps_apart_from(directions, self._overlaps, sides)
        return self._error_weights @ self.nuisance.apart_from(directions).weights(overlaps)

    def _whitened(self, matrices: Array) -> Array:
        return matrices if self.whitener is None else self.whitener @ matrices @ self.whitener

    def _of_every_matrix(self, function: Callable[[Array], Array]) -> Array:
        return np.concatenate([in_batches(function, stack) for stack in self._stacks])


def _gram(stacks: list[Array]) -> Array:
    """The inner products of all the matrices, summed in double precision."""
    flat = [stack.reshape(len(stack), -1) for stack in stacks]
    n_matrices = sum(map(len, flat))
    gram = np.zeros((n_matrices, n_matrices))
    for start in range(0, flat[0].shape[1], _CHUNK):
        part = np.concatenate([x[:, start : start + _CHUNK] for x in flat], dtype=float)
        gram += part @ part.T
    return gram


# The test


@dataclass(frozen=True)
class Excess:
    """How a squared length compares with that of its error.

    By chance their ratio follows F(r, νr), where r is the error's dimension. With few replicates r
    is known only roughly, so every chance is averaged over the values that r could have. That is
    what Student's t does for an unknown variance.

    Attributes:
        size, error: the squared length, and the summed squares of its errors.
        dimension: over how many directions the error is effectively spread, as estimated.
        n_products: from how many independent inner products that was estimated.
        dof: ν, the degrees of freedom with which the error in one direction is known.
        scale: for a difference C − gK, the gain g.
    """

    size: float
    error: float
    dimension: float
    n_products: float
    dof: float
    scale: float = 1.0

    @property
    def ratio(self) -> float:
        return self.size / self.error

    @property
    def p(self) -> float:
        """The chance of so large a ratio if there is nothing but error."""
        return self.chance_of_exceeding(self.ratio)

    def chance_of_exceeding(self, ratio: float) -> float:
        # The true dimension over its estimate is distributed as χ²(n)/n.
        half = min(self.n_products, _MOST_PRODUCTS) / 2
        weights = np.exp(half * (np.log(_MULTIPLES) - _MULTIPLES + 1))
        dimensions = np.maximum(self.dimension * _MULTIPLES - 2 / self.dof, 1)
        return float(fdtrc(dimensions, self.dof * dimensions, ratio) @ weights / weights.sum())

    def critical_ratio(self, level: float) -> float:
        """The ratio that is exceeded with this chance. It must be below the ratio itself."""
        return float(brentq(lambda ratio: self.chance_of_exceeding(ratio) - level, 0, self.ratio))


def excess_of(products: Products, contrast: Array) -> Excess:
    """For one weighted sum of the layers."""
    draws = products.draws
    vector, errors = contrast @ products.layers, contrast @ products.errors
    size = max(float(vector @ products.gram @ vector), 0.0)
    against = errors @ products.gram
    among = against @ errors.T
    traces = draws.by_source(among.diagonal())
    error = _net_error(traces, draws.signs, float(contrast**2 @ products.observed.diagonal()))
    dof = _satterthwaite(error, traces, draws.dofs)

    # The dimension is (tr Σ)² / tr Σ². Within a source, Huynh and Feldt's estimate is unbiased.
    squares = draws.by_source(draws.by_source(among**2).T)
    ranks = draws.ranks
    unbiased = ranks**2 / ((ranks - 1) * (ranks + 2)) * (squares.diagonal() - traces**2 / ranks)
    np.fill_diagonal(squares, unbiased)
    from_errors = max(float(draws.signs @ squares @ draws.signs), 0)
    # If there is nothing but error, the vector is one more draw, which counts where draws are few.
    along = max(float(draws.total((against @ vector) ** 2)), 0)
    from_vector = along * error / max(size, ROUNDING**4)
    trace_of_square = ((dof - 1) * from_errors + 2 * from_vector) / (dof + 1)
    dimension = error**2 / max(trace_of_square, ROUNDING * error**2)
    rank = _satterthwaite(error, traces, ranks)
    return Excess(size, error, dimension, rank * (dof + 1) / 2, dof)


def excess_of_difference(products: Products) -> Excess:
    """For C − gK, at the gain g that makes it smallest beside its error."""
    products = products.without_own_scale()
    observed, draws = products.observed, products.draws
    of_sources = draws.by_source(products.of_errors)

    def ratio(log_scale: float) -> float:
        contrast = np.array([-np.exp(log_scale), 1])
        traces = of_sources @ contrast @ contrast
        error = _net_error(traces, draws.signs, contrast**2 @ observed.diagonal())
        return float(contrast @ observed @ contrast / error)

    sizes = np.maximum(observed.diagonal(), ROUNDING**4)
    middle = np.log(sizes[OUTPUT] / sizes[INPUT]) / 2
    bounds = (middle - np.log(2), middle + np.log(2))
    scale = float(np.exp(minimize_scalar(ratio, bounds=bounds).x))
    return replace(excess_of(products, np.array([-scale, 1])), scale=scale)


def _satterthwaite(total: float, parts: Array, dofs: Array) -> float:
    """The degrees of freedom of a sum of variances, from those of its parts."""
    spread = max(float(np.sum(parts**2 / dofs)), ROUNDING**8)
    return max(total**2 / spread, float(dofs.min()))


def _net_error(traces: Array, signs: Array, size_of_layers: float) -> float:
    """The sum of the sources. It is never below the rounding, nor cancelled by chance."""
    return float(max(signs @ traces, traces.max() / 4, ROUNDING**2 * size_of_layers, ROUNDING**4))


def p_of_either(plain: Excess, whitened: Excess) -> float:
    """One p for both tests, by Bonferroni's rule."""
    return min(2 * plain.p, 2 * whitened.p, 1.0)


def p_reliable(plain: Products, whitened: Products, layer: int) -> float:
    """The p value for a layer having no geometry beyond its error."""
    if plain.signal[layer, layer] <= 0:
        return 1.0
    alone = np.eye(len(plain.layers))[layer]
    return p_of_either(excess_of(plain, alone), excess_of(whitened, alone))


# The agreement


def agreement_of(signal: Array) -> float:
    """The correlation of two layers, from their inner products without error; at most 1 in size."""
    return float(np.clip(_correlation(signal), -1, 1))


def _correlation(signal: Array) -> float:
    if not (signal[INPUT, INPUT] > 0 and signal[OUTPUT, OUTPUT] > 0):
        return np.nan
    return float(signal[INPUT, OUTPUT] / np.sqrt(signal[INPUT, INPUT] * signal[OUTPUT, OUTPUT]))


@dataclass(frozen=True)
class Difference:
    """The p value for no difference, and the agreement with its 95% interval."""

    p: float
    agreement: float
    low: float
    high: float


def compare_layers(plain: Products, whitened: Products) -> Difference:
    """Test two layers for a difference, and estimate their agreement.

    The interval holds the agreements that the data do not reject. Near the estimate, its margin
    is Student's. At 1 the margin is that of the plain test, and in between its square is
    interpolated. So an interval that stops short of 1 always comes with p ≤ 0.05.
    """
    plain_excess = excess_of_difference(plain)
    p = p_of_either(plain_excess, excess_of_difference(whitened))
    estimate = _correlation(plain.signal)
    if np.isnan(estimate):
        return Difference(p, np.nan, np.nan, np.nan)

    lengths = np.sqrt(plain.signal.diagonal())
    slopes = np.array([[-estimate, 1], [1, -estimate]]) / np.outer(lengths, lengths)
    margin = float(plain.draws.half_width(np.sum(plain.with_layers * slopes, axis=(1, 2))))
    agreement = agreement_of(plain.signal)
    low = max(agreement - margin, -1.0)

    if plain_excess.p >= LEVEL / 2 or agreement == 1:
        return Difference(p, agreement, low, 1.0)
    critical = plain_excess.critical_ratio(LEVEL / 2)
    # The shortfall from 1 is in proportion to the excess of the ratio over 1.
    shortfall = 1 - agreement
    margin_at_one = shortfall * (critical - 1) / (plain_excess.ratio - 1)

    def beyond_margin(step: float) -> float:
        return step**2 - np.interp(step, [0, shortfall], [margin**2, margin_at_one**2])

    return Difference(p, agreement, low, agreement + brentq(beyond_margin, 0, shortfall))
