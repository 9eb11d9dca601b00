"""How many modes the change needs, how strong they are, and which stimuli they separate.

A circuit that scales the responses along a direction u by a gain γ adds (γ² − 1)·vvᵀ to the
similarity, where v = Xu holds each stimulus's *loading*. So "k modes" says that C − gK has rank k,
beyond its error. The k leading directions of the whitened difference are projected out of it and
of every error, and the test of change is repeated. The count is the first k that leaves no change.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.csgraph import connected_components

from connfit._arrays import Array, Index, Mask, orientation
from connfit.change.difference import LEVEL, Space, excess_of_difference
from connfit.change.error_model import INPUT, OUTPUT
from connfit.change.similarity import ROUNDING, matrix_power
from connfit.solvers.numerics import largest_eigenpairs

MOST_MODES = 6
_MOST_ROUNDS = 12
_SETTLED = 1e-3  # the relative improvement at which the alternation stops
_REFINEMENTS = 4
# One strong mode drags the overall gain with it, so the resting gain is sought at these multiples.
_RESTING_MULTIPLES = 2.0 ** np.arange(-4, 4)
# A ridge keeps a mode from being read along directions that hold only noise, but it also pulls the
# gain toward 1. So it is this multiple of the angle by which the modes are uncertain.
_RIDGE_PER_RADIAN = 0.5
# Two modes are told apart if the 95% interval of the angle that mixes them is within this, which
# for equal gains happens once in twenty times.
_WIDEST_MIXING = 0.4
# A mode whose loadings are this even is hard to tell from the constant, which is nuisance. It gets
# a gain only if they vary over the stimuli by this many times their own intervals' margin.
_NEAR_CONSTANT = 0.9
_LEAST_SPREAD = 2

# Beyond its two leading directions, the difference of independent samples has at least this ratio
# to its error. Layers that come from the very same cells have 0.1 to 0.5.
_RATIO_OF_INDEPENDENT_SAMPLES = 0.65
_RATIO_OF_SAME_CELLS = 0.5
_CHANCE_OF_SAME_CELLS = 1e-4


@dataclass(frozen=True, eq=False)
class LowRankFit:
    """C ≈ scale·K + nuisance + a matrix of low rank, in the whitened space.

    Attributes:
        directions: stimuli × rank, orthonormal.
        change: C − scale·K, less the nuisance.
        left: the squared length of what the directions leave of that.
    """

    scale: float
    directions: Array
    change: Array
    left: float


@dataclass(frozen=True, eq=False)
class Modes:
    """The tested modes, with the largest share first. Each estimate is (value, low, high).

    Attributes:
        p_beyond: the p value for no change remaining after them.
        gains: 3 × modes, relative to all other directions; NaN if the change is broad, and for
            a mode whose sign is 0.
        shares: 3 × modes, of the reliable change.
        loadings: 3 × modes × stimuli. Each mode's values have length 1.
        signs: 1 for a mode that is amplified, -1 for one that is suppressed, and 0 for one that
            is so near the constant that the data do not show which.
        planes: a number for each mode. Those with the same one are identified only together.
    """

    p_beyond: float
    gains: Array
    shares: Array
    loadings: Array
    signs: Array
    planes: Index

    @property
    def count(self) -> int:
        return len(self.planes)

    @property
    def is_broad(self) -> bool:
        """Whether a change remains after the most modes that were tried."""
        return self.p_beyond <= LEVEL


def find_modes(space: Space, input_noise: Array) -> Modes:
    """The modes of a change that has been shown, so there is at least one.

    Args:
        space: the whitened layers.
        input_noise: stimuli × stimuli, what trial noise adds to the input's similarity.
    """
    overall = excess_of_difference(space.products()).scale
    most = min(MOST_MODES, len(input_noise) // 3)
    scale = overall
    for count in range(1, most + 1):
        fit = _fit_at_resting_scale(space, count, [scale, *overall * _RESTING_MULTIPLES])
        p_beyond = excess_of_difference(space.products(fit.directions)).p
        if p_beyond > LEVEL:
            return _read_modes(space, fit, p_beyond, input_noise)
        scale = fit.scale
    # In a broad change no directions are at rest, so the overall gain has to serve.
    return _read_modes(space, _fit_at(space, most, overall), p_beyond, input_noise)


def variance_factor_for_same_cells(space: Space) -> float:
    """By how much to multiply the error's variance, if the layers are no independent samples.

    If the output comes from the very cells that were recorded as the input, and no names say so,
    the error of sampling cells is far too large, and would hide any change. The layers then agree
    much better than that error allows. Otherwise the factor is 1.
    """
    overall = excess_of_difference(space.products())
    beyond_two = excess_of_difference(space.products(_fit_at(space, 2, overall.scale).directions))
    if beyond_two.ratio > _RATIO_OF_SAME_CELLS or 1 - beyond_two.p > _CHANCE_OF_SAME_CELLS:
        return 1.0
    return max(beyond_two.ratio / _RATIO_OF_INDEPENDENT_SAMPLES, ROUNDING)


def evenness(loadings: Array) -> Array:
    """For loadings of length 1, their cosine with a constant: 1 if all stimuli have the same."""
    return np.asarray(np.abs(loadings.sum(axis=-1)) / np.sqrt(loadings.shape[-1]))


# Finding the directions


def _fit_at(space: Space, rank: int, scale: float) -> LowRankFit:
    """Alternate between the leading directions, and the nuisance as fitted away from them."""
    difference = space.layers[OUTPUT] - scale * space.layers[INPUT]
    overlaps = space.nuisance.overlaps(difference)
    directions, before = np.empty((len(difference), 0)), np.inf
    for _ in range(_MOST_ROUNDS):
        change = space.nuisance.removed_apart_from(directions, difference, overlaps)
        values, directions = largest_eigenpairs(change, rank)
        left = float(np.sum((change - (directions * values) @ directions.T) ** 2))
        if left > (1 - _SETTLED) * before:
            break
        before = left
    return LowRankFit(scale, directions, change, left)


def _fit_at_resting_scale(space: Space, rank: int, scales: list[float]) -> LowRankFit:
    """The fit that leaves least beside its error, starting from the best of some scales."""
    products = space.products()
    errors = products.draws.total(products.of_errors)

    def left_over_error(fit: LowRankFit) -> float:
        contrast = np.array([-fit.scale, 1])
        return fit.left / max(float(contrast @ errors @ contrast), ROUNDING**2)

    best = min((_fit_at(space, rank, scale) for scale in scales), key=left_over_error)
    for _ in range(_REFINEMENTS):
        refined = _fit_at(space, rank, excess_of_difference(space.products(best.directions)).scale)
        if left_over_error(refined) >= left_over_error(best):
            break
        best = refined
    return best


# Reading the modes, and their errors


class _Errors:
    """How each draw of the error moves a fit, to first order."""

    def __init__(self, space: Space, fit: LowRankFit) -> None:
        self.space, self.fit = space, fit
        self.contrast = np.array([-fit.scale, 1])
        self.rest = space.products(fit.directions)
        self._nuisance = self.contrast @ space.nuisance_in_errors(fit.directions)
        # An error also moves the resting scale by some share, and the change with it.
        along_input = self.rest.with_layers[..., INPUT] @ self.contrast
        self.in_scale = along_input / (fit.scale * self.rest.observed[INPUT, INPUT] + ROUNDING**2)
        resting = fit.scale * space.layers[INPUT]
        overlaps = space.nuisance.overlaps(resting)
        self.resting = space.nuisance.removed_apart_from(fit.directions, resting, overlaps)

    def in_change(self, vectors: Array) -> Array:
        """The error in the change, times some vectors (stimuli × k): draws × stimuli × k."""
        in_layers = self.space.of_errors(lambda matrices: matrices @ vectors)
        return np.asarray(
            np.tensordot(self.contrast, in_layers, (0, 1))
            - self.space.nuisance.times(self._nuisance, vectors)
            - self.in_scale[:, None, None] * (self.resting @ vectors)
        )

    def in_resting_input(self, readers: Array) -> Array:
        """The relative error in scale·K, between readers that make it I: draws × k × k."""
        in_layers = self.space.of_errors(lambda matrices: readers.T @ matrices @ readers)
        identity = np.eye(readers.shape[1])
        return self.fit.scale * in_layers[:, INPUT] + self.in_scale[:, None, None] * identity

    def turn(self) -> Array:
        """How the directions turn out of their span: draws × stimuli × rank."""
        directions = self.fit.directions
        moved = self.in_change(directions)
        moved -= directions @ (directions.T @ moved)
        return moved @ np.linalg.pinv(directions.T @ self.fit.change @ directions)


def _read_modes(space: Space, fit: LowRankFit, p_beyond: float, input_noise: Array) -> Modes:
    """Within the fit's directions, find the modes that the input holds independently.

    Each mode has a *reader*: a contrast between stimuli that sees it and no other. Along its
    reader, the change is γ² − 1 times the resting input. In a broad change, which has no resting
    input, the modes are simply the directions.
    """
    assert space.whitener is not None
    errors, draws, is_broad = _Errors(space, fit), space.draws, p_beyond <= LEVEL
    unwhitener, turn = np.asarray(np.linalg.inv(space.whitener), dtype=float), errors.turn()
    if is_broad:
        to_readers, resting = np.eye(len(unwhitener)), np.eye(fit.directions.shape[1])
    else:
        angle = np.sqrt(np.sum(draws.standard_error(turn)[0] ** 2, axis=0).max())
        ridge = _RIDGE_PER_RADIAN * np.clip(angle, ROUNDING, 1)
        to_readers, resting = _reading(space, fit, unwhitener, input_noise, ridge)
    readers = to_readers @ fit.directions
    changes, rotation = eigh(readers.T @ fit.change @ readers, resting)
    readers = readers @ rotation
    coordinates = np.linalg.inv(readers.T @ fit.directions)
    patterns = fit.directions @ coordinates

    along_readers = errors.in_change(readers)
    in_change = readers.T @ along_readers
    in_input = np.zeros_like(in_change) if is_broad else errors.in_resting_input(readers)
    # Its diagonal is the error in each mode's change. The rest mixes mode j into mode k.
    effects = in_change - changes[:, None] * in_input
    gaps = changes - changes[:, None]
    mixing = effects / np.where(np.abs(gaps) > ROUNDING, gaps, ROUNDING)
    mixing *= 1 - np.eye(len(changes))

    in_loadings = unwhitener @ (turn @ coordinates + patterns @ mixing)
    loadings = _loadings(space, (unwhitener @ patterns).T, in_loadings.mT)
    gains = np.full((3, len(changes)), np.nan)
    if not is_broad:
        bias = 2 * draws.total(np.sum((to_readers @ turn @ rotation) * along_readers, axis=1))
        gains = _gains(changes, bias, draws.half_width(np.einsum("dkk->dk", effects)))
    is_unsized = _is_like_a_constant(loadings)
    gains[:, is_unsized] = np.nan
    signs = np.where(is_unsized, 0, np.sign(changes))
    shares = _shares(errors, changes[:, None, None] * np.einsum("ak,bk->kab", patterns, patterns))

    widths = draws.half_width(mixing)
    is_mixed = (np.sqrt(widths * widths.T) > _WIDEST_MIXING) & (np.outer(changes, changes) > 0)
    planes = connected_components(is_mixed, directed=False)[1]
    return _in_order_of_share(Modes(p_beyond, gains, shares, loadings, signs, planes))


def _reading(
    space: Space, fit: LowRankFit, unwhitener: Array, input_noise: Array, ridge: float
) -> tuple[Array, Array]:
    """The map from a direction to its reader, and the resting input between the fit's readers."""
    layers = space.measured.layers
    typical = matrix_power(layers.mean(axis=0), 1)
    # Tikhonov's inverse, which falls to 0 along directions that neither layer holds.
    inverse = np.linalg.solve(typical @ typical + ridge**2 * np.eye(len(typical)), typical)
    to_contrasts = inverse @ unwhitener
    contrasts = to_contrasts @ fit.directions
    values, vectors = np.linalg.eigh(contrasts.T @ (layers[INPUT] - input_noise) @ contrasts)
    # A mode that the input hardly holds gets a large gain, and a wide interval.
    least = 1e-3 * np.linalg.eigvalsh(contrasts.T @ typical @ contrasts).min()
    resting = fit.scale * (vectors * np.maximum(values, least)) @ vectors.T
    return unwhitener @ to_contrasts, resting


def _gains(changes: Array, bias: Array, margin: Array) -> Array:
    """From each γ² − 1. The directions were chosen on these data, and soaked up some error.

    That bias is known only to first order. So the estimate lies midway between the plain and the
    corrected value, and the interval spans both.
    """
    corrected = changes / (1 + np.maximum(bias * changes, 0) / (changes**2 + ROUNDING**2))
    low = np.minimum(changes, corrected) - margin
    high = np.maximum(changes, corrected) + margin
    return np.sqrt(np.maximum(1 + np.array([(changes + corrected) / 2, low, high]), 0))


def _loadings(space: Space, loadings: Array, effects: Array) -> Array:
    """From modes × stimuli, and each draw's effect on them: at length 1, with their intervals."""
    factors = (orientation(loadings) / np.linalg.norm(loadings, axis=1))[:, None]
    loadings, effects = loadings * factors, effects * factors
    effects -= np.sum(effects * loadings, axis=2, keepdims=True) * loadings
    margin = space.draws.half_width(effects)
    return np.clip([loadings, loadings - margin, loadings + margin], -1, 1)


def _is_like_a_constant(loadings: Array) -> Mask:
    """Whether each mode's loadings differ too little between stimuli to give it a size.

    Beside a free constant, a strong mode with nearly even loadings fits as well as a weaker one
    with less even loadings, and even as one of the other sign. First-order errors miss that.
    """
    values, low, high = loadings
    margin = np.sqrt(np.mean((high - low) ** 2, axis=1)) / 2
    is_flat = values.std(axis=1) < _LEAST_SPREAD * margin
    return np.asarray(is_flat & (evenness(values) > _NEAR_CONSTANT))


def _shares(errors: _Errors, terms: Array) -> Array:
    """What all modes explain of the reliable change, divided by the sizes of their terms."""
    space, contrast = errors.space, errors.contrast
    terms = space.nuisance.removed_from(terms).reshape(len(terms), -1)
    sizes = np.sum(terms**2, axis=1)
    left = max(float(contrast @ errors.rest.signal @ contrast), 0.0)
    explained = max(float(contrast @ space.products().signal @ contrast) - left, ROUNDING**2)
    shares = sizes / sizes.sum() * explained / (explained + left)

    in_layers = space.of_errors(lambda matrices: matrices.reshape(len(matrices), -1) @ terms.T)
    in_sizes = contrast @ in_layers - np.outer(errors.in_scale, terms @ errors.resting.ravel())
    in_left = errors.rest.with_layers @ contrast @ contrast
    in_whole = in_sizes.sum(axis=1) + in_left
    effects = 2 * (in_sizes - np.outer(in_whole, shares)) / (sizes.sum() + left)
    margin = space.draws.half_width(effects)
    return np.clip([shares, shares - margin, shares + margin], 0, 1)


def _in_order_of_share(modes: Modes) -> Modes:
    order = np.argsort(-modes.shares[0], kind="stable")
    return replace(
        modes,
        gains=modes.gains[:, order],
        shares=modes.shares[:, order],
        loadings=modes.loadings[:, order],
        signs=modes.signs[order],
        planes=modes.planes[order],
    )
