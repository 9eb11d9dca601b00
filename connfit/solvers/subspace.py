"""Reduce a fit to the span of its inputs, which is all that the data can act on.

``reduce`` factorises X once, and returns the ``Problem`` that every λ and every model of the
post's loss then share.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from connfit._arrays import Array, Index
from connfit.solvers.certificate import EPSILON, Precision
from connfit.solvers.numerics import (
    MAX_CG,
    conjugate_gradients,
    entrywise,
    in_float32,
    squared_norm,
)
from connfit.solvers.threads import gram_order, threads_for

# X Xᵀ squares the condition number. Below this share of its top eigenvalue, the basis that it
# gives would be orthogonal to no better than about 1e-9.
_GRAM_CUT = 1e-7
# A singular value below this share of the top one counts as zero.
_RANK_CUT = 1e-12
# Data that were once held in float32, or printed to six digits, have singular values up to about
# this share of the top one in directions where they should have none.
_NOISE_CUT = 1e-5
_ROUNDING = 1e-14
# Below this rank a fit is so quick that nothing is gained by working less exactly.
LARGE_RANK = 100
# So many rows of the gains' curvature, at most, are ever inverted exactly.
MAX_STRONG_ROWS = 280
# Up to so many channels, an N × N array takes no memory to speak of.
_FEW_CHANNELS = 1200


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal rows ``mix @ source`` (r × N), left unmultiplied because N may be huge.

    Attributes:
        error: the accuracy with which they represent X, as a share of its top singular value.
        cut: the norm of what they leave out of X, as such a share.
    """

    mix: Array
    source: Array
    error: float = EPSILON
    cut: float = 0.0

    def coordinates(self, vectors: Array) -> Array:
        """From patterns over the channels (… × N) to their parts along the rows (… × r)."""
        return (vectors @ self.source.T) @ self.mix.T

    def vectors(self, coordinates: Array) -> Array:
        """From coordinates (… × r) to patterns over the channels (… × N)."""
        return (coordinates @ self.mix) @ self.source


def leading_singular_values(X: Array) -> Array:
    """The singular values of X, largest first, without those that may be rounding error."""
    with threads_for(gram_order(min(X.shape), max(X.shape))):
        gram = X @ X.T if len(X) < X.shape[1] else X.T @ X
        squares = np.linalg.eigvalsh(gram)[::-1]
    return np.sqrt(squares[squares > _NOISE_CUT**2 * squares[0]])


def factorise(X: Array) -> tuple[Array, Array, Basis]:
    """The thin SVD ``X = left @ diag(s) @ basis`` of an M × N array, cut at its numerical rank r.

    Returns:
        ``left`` (M × r), the singular values ``s``, largest first, and the basis (r × N).
    """
    n_rows, n_channels = X.shape
    if n_channels > n_rows and (factors := _factorise_wide(X)):
        return factors
    left, s, right = np.linalg.svd(X, full_matrices=False)
    kept = s > _RANK_CUT * s[0]
    cut = float(np.linalg.norm(s[~kept] / s[0])) if s[0] else 0.0
    return left[:, kept], s[kept], Basis(np.eye(kept.sum()), right[kept], cut=cut)


def _factorise_wide(X: Array) -> tuple[Array, Array, Basis] | None:
    """The same from X Xᵀ, which is much quicker; or None, if that is not accurate enough."""
    squares, left = np.linalg.eigh(X @ X.T)
    squares, left = squares[::-1], left[:, ::-1]
    kept = squares > _GRAM_CUT * squares[0]
    if not kept.any():
        return None
    s = np.sqrt(squares[kept])
    # The shortcut stands only if what it cuts is null, as with duplicated stimuli.
    cut = float(np.linalg.norm(left[:, ~kept].T @ X) / s[0])
    if cut > _RANK_CUT:
        return None
    left = np.ascontiguousarray(left[:, kept])
    return left, s, Basis((left / s).T, X, EPSILON * s[0] / s[-1], cut)


@dataclass(frozen=True, eq=False)
class Problem:
    """K pairs (X_k, C_k) in the coordinates of their span, divided by the top singular value.

    For a metric G = ZᵀZ, written in ``basis``, the data term is
    ``offset + mean_k ½‖inputs[k] G inputs[k]ᵀ − targets[k]‖²``. Losses and λ are in units of
    ``unit``, so no solver depends on the units of the data.

    Attributes:
        inputs: K × m × r. Each pair is turned to its own principal axes, and padded with zeros.
            A single pair is ``diag(s)``.
        targets: K × m × m, turned likewise.
        s: the r singular values of the stacked inputs, over the first of them.
        offset: the part of the data term that no circuit can change.
        unit: s₁⁴, the fourth power of the top singular value.
        basis: r × N, the span of the inputs.
        axes: for each pair, the stimuli × m matrix that turns it.
        precision: how closely all this stands for the data as they were given.
    """

    inputs: Array
    targets: Array
    s: Array
    offset: float
    unit: float
    basis: Basis
    axes: list[Array]
    precision: Precision

    @property
    def rank(self) -> int:
        return len(self.s)

    @property
    def n_pairs(self) -> int:
        return len(self.inputs)

    @property
    def pair_rank(self) -> int:
        return self.inputs.shape[1]

    @property
    def n_channels(self) -> int:
        return self.basis.source.shape[1]

    @cached_property
    def channels(self) -> Array:
        """K × m × N: the turned inputs, channel by channel."""
        return self.basis.vectors(self.inputs)

    @cached_property
    def identity_residual(self) -> Array:
        """K × m × m: E at Z = I."""
        return self.inputs @ self.inputs.mT - self.targets

    @cached_property
    def identity_overlaps(self) -> Array:
        """The N ``overlaps`` at Z = I."""
        return self.overlaps(self.identity_residual)

    @cached_property
    def strengths(self) -> Array:
        """r × r: the products sᵢsⱼ."""
        return self.s[:, None] * self.s

    @cached_property
    def gain_curvature(self) -> "GainCurvature":
        return GainCurvature(self.channels)

    def stimulus_coordinates(self, blocks: Sequence[Index]) -> Array:
        """Rows × r: X in the basis, in its own units, given the rows of each pair."""
        coordinates = np.empty((sum(len(rows) for rows in blocks), self.rank))
        for rows, turn, inputs in zip(blocks, self.axes, self.inputs, strict=True):
            coordinates[rows] = turn @ inputs[: turn.shape[1]]
        return coordinates * self.unit**0.25

    @cached_property
    def rounded(self) -> "Problem":
        """This problem in float32, for a fit that need not be certified."""
        return replace(
            self,
            inputs=in_float32(self.inputs),
            targets=in_float32(self.targets),
            s=in_float32(self.s),
        )

    def is_at_rest(self) -> bool:
        """Whether the output's similarity is the input's, but for rounding."""
        rounding = _ROUNDING * self.precision.target_norm
        return self.data_term(self.identity_residual) <= rounding**2

    def at_rest(self) -> "Problem":
        """This problem without that rounding, so that Z = I fits exactly."""
        exact = replace(self.precision, at_rest=True)
        return replace(self, targets=self.inputs @ self.inputs.mT, offset=0.0, precision=exact)

    def project(self, vectors: Array) -> Array:
        """``inputs @ vectors``: from r × k to K × m × k."""
        if self.n_pairs == 1:
            return (self.s[:, None] * vectors)[None]
        return self.inputs @ vectors

    def gather(self, images: Array) -> Array:
        """``inputsᵀ @ images``, averaged over the pairs: from K × m × k to r × k."""
        if self.n_pairs == 1:
            return self.s[:, None] * images[0]
        return (self.inputs.mT @ images).mean(axis=0)

    def data_term(self, residual: Array) -> float:
        """The loss without its penalty, for a K × m × m residual."""
        return self.offset + 0.5 * squared_norm(residual) / self.n_pairs

    def pull_back(self, residual: Array) -> Array:
        """XᵀEX in the basis, averaged over the pairs: from K × m × m to r × r."""
        if self.n_pairs == 1:
            return self.s[:, None] * residual[0] * self.s
        return sandwich(self.inputs, residual)

    def overlaps(self, residual: Array) -> Array:
        """xᵢᵀExᵢ for each channel's responses xᵢ, averaged over the pairs: from K × m × m to N."""
        return self.gain_curvature.overlaps(residual)


def sandwich(rows: Array, middle: Array) -> Array:
    """``mean_k rows[k]ᵀ middle[k] rows[k]``, for K × m × r rows and K × m × m middles."""
    width = rows.shape[2]
    return rows.reshape(-1, width).T @ (middle @ rows).reshape(-1, width) / len(rows)


def reduce(X: Array, similarities: Sequence[Array], blocks: Sequence[Index] = ()) -> Problem:
    """Factorise X once, and express the output in the same coordinates.

    Args:
        X: the inputs of all pairs, with a row for each stimulus of each pair.
        similarities: each pair's C.
        blocks: each pair's rows of X, if there are several pairs.
    """
    n_pairs = len(similarities)
    with threads_for(gram_order(*X.shape)):
        left, s, basis = factorise(X)
        top = s[0] / np.sqrt(n_pairs)
        if n_pairs == 1:
            axes = [left]
            turned_inputs = [np.diag(s / top)]
        else:
            pair_inputs = [left[rows] * (s / top) for rows in blocks]
            axes = [np.linalg.svd(pair, full_matrices=False)[0] for pair in pair_inputs]
            turned_inputs = [turn.T @ pair for turn, pair in zip(axes, pair_inputs, strict=True)]

        pair_rank = max(len(pair) for pair in turned_inputs)
        inputs = np.zeros((n_pairs, pair_rank, len(s)))
        targets = np.zeros((n_pairs, pair_rank, pair_rank))
        offset = 0.0
        for k, turn in enumerate(axes):
            n_stimuli, n_axes = turn.shape
            C = similarities[k] / top**2
            reachable = turn.T @ C @ turn
            inputs[k, :n_axes] = turned_inputs[k]
            targets[k, :n_axes, :n_axes] = (reachable + reachable.T) / 2
            if n_axes < n_stimuli:
                offset += 0.5 * float(np.sum((C - turn @ reachable @ turn.T) ** 2)) / n_pairs

    target_norm = float(np.sqrt(squared_norm(targets) / n_pairs + 2 * offset))
    precision = Precision(target_norm, basis.error, basis.cut, weakest=float(s[-1] / s[0]))
    return Problem(inputs, targets, s / s[0], offset, float(top**4), basis, axes, precision)


def linear_change(problem: Problem, ridge: float) -> Array:
    """The closed form: the r × r matrix W that minimises ``data term at I + W + (ridge/2)‖W‖²``."""
    squares = problem.s**2
    inverse_curvature = 1 / (squares[:, None] * squares + ridge)
    descent = -problem.pull_back(problem.identity_residual)
    if problem.n_pairs == 1:
        return inverse_curvature * descent

    def product(W: Array) -> Array:
        return sandwich(problem.inputs, problem.inputs @ W @ problem.inputs.mT) + ridge * W

    W, _ = conjugate_gradients(product, entrywise(inverse_curvature), descent, 1e-10, 10 * MAX_CG)
    return (W + W.T) / 2


class GainCurvature:
    """The data term's Hessian in the squared gains d², which is the same at every point.

    It is (XᵀX)∘(XᵀX) = ΦᵀΦ, where ∘ multiplies entry by entry. A row of Φ belongs to one entry of
    one pair's residual, and is the product of two principal components of X, channel by channel.
    A few strong rows hold most of the curvature.

    Args:
        channels: K × m × N, whose rows are each pair's principal components.

    Attributes:
        diagonal: the Hessian's N diagonal entries.
        n_rows: the number of rows of Φ.
        strengths: the rough squared size of each strong row, in decreasing order.
        pair, first, second: the pair and the two components that each strong row belongs to.
        weights: each strong row's factor, which counts an entry off the diagonal twice.
    """

    def __init__(self, channels: Array) -> None:
        self.channels = channels
        n_pairs, pair_rank, n_channels = channels.shape
        first, second = np.triu_indices(pair_rank)
        variances = np.einsum("kmn,kmn->km", channels, channels)
        strengths = variances[:, first] * variances[:, second]
        strong = np.argsort(-strengths, axis=None)[:MAX_STRONG_ROWS]
        self.strengths = strengths.ravel()[strong]
        self.pair, entry = np.unravel_index(strong, strengths.shape)
        self.first, self.second = first[entry], second[entry]
        self.weights = np.sqrt(np.where(self.first == self.second, 1, 2) / n_pairs)
        self.diagonal = (np.einsum("kmn,kmn->kn", channels, channels) ** 2).mean(axis=0)
        self.n_rows = strengths.size
        self._kept_rows = np.empty((0, n_channels))

    @cached_property
    def matrix(self) -> Array | None:
        """The N × N Hessian itself, if products with it are quicker and it is not too large."""
        n_pairs, pair_rank, n_channels = self.channels.shape
        quicker = n_channels <= n_pairs * pair_rank**2 / 2
        affordable = n_channels <= max(_FEW_CHANNELS, 8 * n_pairs * pair_rank)
        if not (quicker and affordable):
            return None
        total = np.zeros((n_channels, n_channels))
        for pair in self.channels:
            total += (pair.T @ pair) ** 2
        return total / n_pairs

    def strongest(self, count: int) -> Array:
        """So many rows of Φ, the strongest first. For few channels, they are made only once."""
        if len(self._kept_rows) >= count:
            return self._kept_rows[:count]
        keep = self.channels.shape[2] <= _FEW_CHANNELS
        wanted = slice(None) if keep else slice(count)
        rows = self.channels[self.pair[wanted], self.first[wanted]]
        rows *= self.channels[self.pair[wanted], self.second[wanted]]
        rows *= self.weights[wanted, None]
        if keep:
            self._kept_rows = rows
        return rows[:count]

    def overlaps(self, residual: Array) -> Array:
        """xᵢᵀExᵢ for each channel, averaged over the pairs: from K × m × m to N."""
        return np.einsum("kmn,kmn->n", self.channels, residual @ self.channels) / len(residual)

    def product(self, change: Array) -> Array:
        """The Hessian times a change of the N squared gains."""
        if self.matrix is not None:
            return self.matrix @ change
        return self.overlaps((self.channels * change) @ self.channels.mT)
