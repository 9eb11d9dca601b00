"""Similarities between stimuli, and the small operations on them that every test needs."""

from typing import NamedTuple

import numpy as np

from connfit._arrays import Array

# A relative difference below this is rounding, even in data saved in single precision.
ROUNDING = 1e-6


class Moments(NamedTuple):
    """Means over channels: of each pair of stimuli's product, and of each stimulus.

    Leading axes hold several sets of channels. NaN marks what no channel has, and a layer that is
    a matrix has no ``means``.
    """

    similarity: Array
    means: Array | None = None


def moments_of(responses: Array) -> Moments:
    """From stimuli × channels. Each pair of stimuli uses the channels that have both."""
    present = ~np.isnan(responses)
    if present.all():
        return Moments(responses @ responses.T / responses.shape[1], responses.mean(axis=1))
    filled, weights = np.where(present, responses, 0), present.astype(float)
    similarity = ratio(filled @ filled.T, weights @ weights.T)
    return Moments(similarity, mean_present(responses, 1))


def ratio(top: Array, bottom: Array | np.floating) -> Array:
    """NaN where the divisor is not positive."""
    return top / np.where(bottom > 0, bottom, np.nan)


def mean_present(values: Array, axis: int) -> Array:
    """The mean of the values that are not NaN; NaN, with no warning, where there is none."""
    total = values.sum(axis=axis)
    if not np.isnan(total).any():
        return total / values.shape[axis]
    present = ~np.isnan(values)
    return ratio(values.sum(axis=axis, where=present), present.sum(axis=axis))


def diagonals(matrices: Array) -> Array:
    """The diagonal of each matrix, as a view that can be written to."""
    return np.einsum("...ii->...i", matrices)


def double_centred(matrices: Array) -> Array:
    """The similarities as they would be with the mean stimulus removed from the responses."""
    rows = matrices.mean(axis=-1, keepdims=True)
    return matrices - rows - rows.mT + rows.mean(axis=-2, keepdims=True)


def cosines(similarity: Array, least: float = 0.0) -> Array:
    """A stimulus whose square is not above the least has no direction, and resembles none."""
    squares = similarity.diagonal()
    lengths = np.sqrt(np.where(squares > least, squares, np.inf))
    return similarity / lengths / lengths[:, None]


def without_gaps(similarity: Array) -> Array:
    """A missing pair is guessed from its stimuli's means; a missing stimulus resembles none."""
    gaps = np.isnan(similarity)
    if not gaps.any():
        return similarity
    rows = np.nan_to_num(mean_present(similarity, 1))
    guess = ratio(np.outer(rows, rows), np.abs(rows).mean())
    diagonals(guess)[...] = mean_present(similarity.diagonal(), 0)
    return np.where(gaps, np.nan_to_num(guess), similarity)


def matrix_power(similarity: Array, power: float) -> Array:
    """The power of the positive part."""
    values, vectors = np.linalg.eigh(similarity)
    values = np.where(values > 1e-12 * np.abs(values[..., -1:]), values, 0)
    vectors *= values[..., None, :] ** (power / 2)
    return vectors @ vectors.mT


def standardised_pairs(similarity: Array) -> Array:
    """The entries above the diagonal, with a mean of 0 and a length of 1."""
    pairs = similarity[~np.tri(len(similarity), dtype=bool)]
    pairs -= pairs.mean()
    return pairs / (np.sqrt(pairs @ pairs) or 1.0)


def plain_correlation(first: Array, second: Array) -> float:
    """The correlation over pairs of different stimuli, with the noise left in."""
    return float(standardised_pairs(first) @ standardised_pairs(second))
