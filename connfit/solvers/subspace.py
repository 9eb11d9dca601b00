"""Reduce a fit to the span of its inputs, which is all that the data can act on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from connfit._arrays import Array, Index
from connfit.solvers.certificate import EPSILON, Precision
from connfit.solvers.gain_curvature import GainCurvature
from connfit.solvers.iteration import MAX_CG, conjugate_gradients
from connfit.solvers.threads import threads_for

# X Xᵀ squares the condition number. Below this share of its top eigenvalue, the basis that it
# gives would be orthogonal to no better than about 1e-9.
_GRAM_CUT = 1e-7
_RANK_CUT = 1e-12
_ROUNDING = 1e-14
# Data that were once held in float32, or printed to six digits, have singular values up to about
# this share of the top one in directions where they should have none.
_NOISE_CUT = 1e-5


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal rows ``mix @ source`` (r × N), left unmultiplied because N may be huge.

    ``error`` is the accuracy with which they represent X, and ``cut`` the norm of what they leave
    out of it, both as shares of its top singular value.
    """

    mix: Array
    source: Array
    error: float = EPSILON
    cut: float = 0.0

    def coordinates(self, vectors: Array) -> Array:
        return (vectors @ self.source.T) @ self.mix.T

    def vectors(self, coordinates: Array) -> Array:
        return (coordinates @ self.mix) @ self.source


def leading_singular_values(X: Array) -> Array:
    """The singular values of X, largest first, without those that may be rounding error."""
    with threads_for((min(X.shape) ** 2 * max(X.shape)) ** (1 / 3)):
        squares = np.linalg.eigvalsh(X @ X.T if len(X) < X.shape[1] else X.T @ X)[::-1]
    return np.sqrt(squares[squares > _NOISE_CUT**2 * squares[0]])


def factorise(X: Array) -> tuple[Array, Array, Basis]:
    """The thin SVD ``X = left @ diag(s) @ basis``, cut at its numerical rank."""
    n_rows, n_channels = X.shape
    if n_channels > n_rows:
        squares, left = np.linalg.eigh(X @ X.T)
        squares, left = squares[::-1], left[:, ::-1]
        kept = squares > _GRAM_CUT * squares[0]
        s = np.sqrt(squares[kept])
        # The shortcut stands only if what it cuts is null, as with duplicated stimuli.
        if len(s) and (cut := float(np.linalg.norm(left[:, ~kept].T @ X) / s[0])) <= _RANK_CUT:
            left = np.ascontiguousarray(left[:, kept])
            return left, s, Basis((left / s).T, X, EPSILON * s[0] / s[-1], cut)
    left, s, right = np.linalg.svd(X, full_matrices=False)
    kept = s > _RANK_CUT * s[0]
    cut = float(np.linalg.norm(s[~kept] / s[0])) if s[0] else 0.0
    return left[:, kept], s[kept], Basis(np.eye(kept.sum()), right[kept], cut=cut)


@dataclass(frozen=True, eq=False)
class Problem:
    """K pairs (X_k, C_k) in the coordinates of their span, divided by the top singular value.

    For a metric G = ZᵀZ, written in ``basis``, the data term is
    ``offset + mean_k ½‖inputs[k] G inputs[k]ᵀ − targets[k]‖²``. Losses and λ are in units of
    ``unit`` = s₁⁴, so no solver depends on the units of the data.

    Attributes:
        inputs: K × m × r. Each pair is turned to its own principal axes, and padded with zeros.
            A single pair is ``diag(s)``.
        targets: K × m × m, turned likewise.
        s: singular values of the stacked inputs, over the first of them.
        offset: the part of the data term that no circuit can change.
        axes: per pair, the stimuli × m matrix that turns it.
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
    def n_channels(self) -> int:
        return self.basis.source.shape[1]

    @cached_property
    def channels(self) -> Array:
        """K × m × N: the turned inputs, channel by channel."""
        return self.basis.vectors(self.inputs)

    @cached_property
    def identity_residual(self) -> Array:
        """E at Z = I."""
        return self.inputs @ self.inputs.mT - self.targets

    @cached_property
    def identity_overlaps(self) -> Array:
        return self.overlaps(self.identity_residual)

    @cached_property
    def strengths(self) -> Array:
        """sᵢsⱼ."""
        return self.s[:, None] * self.s

    @cached_property
    def gain_curvature(self) -> GainCurvature:
        return GainCurvature(self.channels)

    def is_at_rest(self) -> bool:
        """Whether the output's similarity is the input's, but for rounding."""
        return self.data_term(self.identity_residual) <= (_ROUNDING * self.precision.target) ** 2

    def at_rest(self) -> "Problem":
        """This problem without that rounding, so that Z = I fits exactly."""
        exact = replace(self.precision, at_rest=True)
        return replace(self, targets=self.inputs @ self.inputs.mT, offset=0.0, precision=exact)

    def project(self, vectors: Array) -> Array:
        """``inputs @ vectors``, for r × k coordinates."""
        return (self.s[:, None] * vectors)[None] if self.n_pairs == 1 else self.inputs @ vectors

    def gather(self, images: Array) -> Array:
        """``inputsᵀ @ images`` for K × m × k images, averaged over the pairs."""
        if self.n_pairs == 1:
            return self.s[:, None] * images[0]
        return (self.inputs.mT @ images).mean(axis=0)

    def data_term(self, residual: Array) -> float:
        return self.offset + 0.5 * float(np.vdot(residual, residual)) / self.n_pairs

    def pull_back(self, residual: Array) -> Array:
        """X E Xᵀ in the basis (r × r), averaged over the pairs."""
        if self.n_pairs == 1:
            return self.s[:, None] * residual[0] * self.s
        return sandwich(self.inputs, residual)

    def overlaps(self, residual: Array) -> Array:
        """xᵢᵀ E xᵢ for each channel, averaged over the pairs."""
        return self.gain_curvature.overlaps(residual)


def sandwich(rows: Array, middle: Array) -> Array:
    """``mean_k rows[k]ᵀ middle[k] rows[k]``."""
    width = rows.shape[2]
    return rows.reshape(-1, width).T @ (middle @ rows).reshape(-1, width) / len(rows)


def reduce(X: Array, similarities: Sequence[Array], blocks: Sequence[Index] = ()) -> Problem:
    """Factorise X once. ``blocks`` lists the rows of each pair, if there are several."""
    with threads_for((len(X) ** 2 * X.shape[1]) ** (1 / 3)):
        left, s, basis = factorise(X)
        n_pairs = len(similarities)
        top = s[0] / np.sqrt(n_pairs)
        if n_pairs == 1:
            axes, turned = [left], [np.diag(s / top)]
        else:
            pairs = [left[rows] * (s / top) for rows in blocks]
            axes = [np.linalg.svd(pair, full_matrices=False)[0] for pair in pairs]
            turned = [axis.T @ pair for axis, pair in zip(axes, pairs, strict=True)]
        height = max(len(pair) for pair in turned)
        inputs = np.zeros((n_pairs, height, len(s)))
        targets = np.zeros((n_pairs, height, height))
        offset = 0.0
        for k, (axis, pair, C) in enumerate(zip(axes, turned, similarities, strict=True)):
            C = C / top**2
            inside = axis.T @ C @ axis
            inputs[k, : len(pair)] = pair
            targets[k, : len(pair), : len(pair)] = (inside + inside.T) / 2
            if len(pair) < len(C):
                offset += 0.5 * float(np.sum((C - axis @ inside @ axis.T) ** 2)) / n_pairs
    size = np.sqrt(np.vdot(targets, targets) / n_pairs + 2 * offset)
    precision = Precision(float(size), basis.error, basis.cut, float(s[-1] / s[0]))
    return Problem(inputs, targets, s / s[0], offset, float(top**4), basis, axes, precision)


def linear_change(problem: Problem, ridge: float) -> Array:
    """The W that minimises the data term at G = I + W, plus (ridge/2)‖W‖²."""
    squares = problem.s**2
    inverse = 1 / (squares[:, None] * squares + ridge)
    rhs = -problem.pull_back(problem.identity_residual)
    if problem.n_pairs == 1:
        return inverse * rhs

    def product(W: Array) -> Array:
        return sandwich(problem.inputs, problem.inputs @ W @ problem.inputs.mT) + ridge * W

    W, _ = conjugate_gradients(product, inverse.__mul__, rhs, 1e-10, 10 * MAX_CG)
    return (W + W.T) / 2
