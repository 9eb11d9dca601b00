"""The correlation of two similarities without their noise, its interval, and the test of change.

Similarities are compared over pairs of different stimuli, about their mean. Two halves have
independent noise, so their product is free of it.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import stdtrit

from connfit._arrays import Array, Index, Mask
from connfit.change.layers import diagonals, ratio
from connfit.change.replicates import Replicated, Splits

LEVEL = 0.05
# A relative difference below this is rounding, even in data saved in single precision.
ROUNDING = 1e-6


def pair_vectors(similarities: Array) -> Array:
    """(…, several, M, M) → (…, several, M²): centred, and 0 on the diagonal and at any's gaps."""
    n = similarities.shape[-1]
    values = similarities.copy()
    diagonals(values)[...] = 0
    values = values.reshape(*values.shape[:-2], n * n)
    used = ~np.eye(n, dtype=bool).ravel()
    if np.isnan(values.sum()):
        used = used & ~np.isnan(values).any(axis=-2, keepdims=True)
        values = np.where(used, values, 0)
    values -= values.sum(axis=-1, keepdims=True) / np.maximum(used.sum(-1, keepdims=True), 1)
    values *= used
    return values


def products_of(*halves: Array) -> Array:
    """Splits × 2L × 2L inner products, from L layers' splits × 2 × M × M similarities."""
    vectors = pair_vectors(np.concatenate(halves, axis=1))
    return vectors @ vectors.mT


def split_products(splits: Splits) -> Array:
    layers = range(len(splits.layers))
    return np.concatenate(
        [
            products_of(*(splits.halves(i, batch).similarity for i in layers))
            for batch in splits.batches()
        ]
    )


def across_halves(products: Array) -> Array:
    """Layers × layers: the mean product of one's half with the other half of another."""
    crossed = products[:, ::2, 1::2].mean(axis=0)
    return (crossed + crossed.T) / 2


def correlation(products: Array) -> float:
    """From the 2 × 2 products of two things. NaN unless both have a positive square."""
    if not (products[0, 0] > 0 and products[1, 1] > 0):
        return np.nan
    return float(products[0, 1] / np.sqrt(products[0, 0] * products[1, 1]))


def plain_correlation(first: Array, second: Array) -> float:
    vectors = pair_vectors(np.array([first, second]))
    return correlation(vectors @ vectors.T)


def share(against: Mask) -> float:
    """A p value: the share of draws that speak against a claim, counting the data as one."""
    return float((against.sum() + 1) / (len(against) + 1))


def alike(products: Array) -> Mask:
    """The splits in which two layers do not agree better with themselves than with each other."""
    first, second = products[:, 0, 1], products[:, 2, 3]
    one, other = products[:, 0, 3], products[:, 1, 2]
    differ = (one + other < 0) | (first * second * (1 - ROUNDING) > one * other)
    return ~(differ & (first > 0) & (second > 0))


def reliability(products: Array, index: int) -> tuple[float, float]:
    """The share of a layer's similarity that is signal (Spearman-Brown), and p for none."""
    own = products[:, 2 * index : 2 * index + 2, 2 * index : 2 * index + 2]
    r = np.nan_to_num(correlation(own.mean(axis=0)))
    return max(2 * r / (1 + abs(r)), 0.0), share(own[:, 0, 1] <= 0)


def block_interval(
    layers: Sequence[Replicated], statistic: Callable[[Array], float], estimate: float
) -> tuple[float, float]:
    """The jackknife interval for a function of the layers × layers noise-free products."""
    blocks = np.concatenate([each.own_blocks for each in layers])
    vectors = pair_vectors(np.concatenate([_pseudovalues(each) for each in layers]))
    different = (blocks[:, None] != blocks).astype(float)
    products = vectors @ vectors.T * different
    owner = np.repeat(np.eye(len(layers)), [len(each.own_blocks) for each in layers], axis=0)

    def without(block: int) -> float:
        weights = owner * (blocks != block)[:, None]
        return statistic(ratio(weights.T @ products @ weights, weights.T @ different @ weights))

    shifts = np.array([without(block) for block in np.unique(blocks)]) - without(-1)
    half = float(half_width(shifts, [each.own_blocks for each in layers]))
    return estimate - half, estimate + half


def half_width(shifts: Array, owned: Sequence[Index]) -> Array:
    """Half of a 95% interval, from how far leaving out each block moves an estimate.

    Layers with different numbers of blocks are combined by Welch's degrees of freedom.
    """
    blocks = np.unique(np.concatenate(owned))
    counts = np.min([np.where(np.isin(blocks, own), len(own), np.inf) for own in owned], axis=0)
    first_owner = np.argmax([np.isin(blocks, own) for own in owned], axis=0)
    parts, spread = [], []
    for count, owner in set(zip(counts, first_owner, strict=True)):
        members = (counts == count) & (first_owner == owner)
        parts.append((count - 1) / count * (shifts[members] ** 2).sum(axis=0))
        spread.append(parts[-1] ** 2 / max(count - 1, 1))
    variance = np.sum(parts, axis=0)
    freedom = np.nan_to_num(ratio(variance**2, np.sum(spread, axis=0)), nan=1.0)
    return stdtrit(freedom, 1 - LEVEL / 2) * np.sqrt(variance)


def _pseudovalues(each: Replicated) -> Array:
    """What each block alone says of the similarity, whatever its size and its gaps."""
    whole, others = each.layer.moments.similarity, each.leaving_out_each()
    return whole + (len(others) - 1) * np.nan_to_num(whole - others)
