"""The correlation of two similarities without their noise, its interval, and the test of change.

Similarities are compared over pairs of different stimuli, about their mean. Two halves have
independent noise, so their product is free of it.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import stdtr, stdtrit

from connfit._arrays import Array, Index, Mask
from connfit.change.layers import diagonals, ratio
from connfit.change.replicates import ENOUGH_BLOCKS, Replicated, Splits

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
    """Splits × stimuli × 2L × 2L inner products over each stimulus's pairs.

    The arguments are L layers' similarities, each splits × 2 × M × M.
    """
    similarities = np.concatenate(halves, axis=1)
    rows = pair_vectors(similarities).reshape(similarities.shape).swapaxes(1, 2)
    return rows @ rows.mT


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
    crossed = products[..., ::2, 1::2].sum(axis=1).mean(axis=0)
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


def p_over_stimuli(sums: Array) -> float:
    """A one-sided t test on each stimulus's sum over its pairs.

    A pair counts for two stimuli, so the usual standard error is half of the true one.
    """
    t = np.nan_to_num(ratio(sums.mean(), 2 * sums.std(ddof=1) / np.sqrt(len(sums))))
    return float(stdtr(len(sums) - 1, -t))


def alike(products: Array, stretch: float = 1.0) -> Mask:
    """The splits in which two layers do not agree better with themselves than with each other."""
    totals = products.sum(axis=1)
    within = np.maximum(totals[:, 0, 1], 0) * np.maximum(totals[:, 2, 3], 0)
    one, other = totals[:, 0, 3], totals[:, 1, 2]
    margins = within * (1 - ROUNDING) - np.where(one + other < 0, 0, one * other)
    return (within == 0) | (margins.mean() + stretch * (margins - margins.mean()) <= 0)


def p_different(products: Array, splits: Splits) -> float:
    """Do two layers differ more than the halves of each?

    Splits can vary less than new experiments would. Of T trials, halves of a and b use ab of the
    T(T − 1)/2 pairs, so only the rest can vary: the margins are stretched by that ratio. Two
    trials do not vary at all, and a layer's n animals all lean one way by chance once in 2ⁿ⁻¹
    experiments. With so few, the difference must hold over stimuli too.
    """
    stretch, few = 1.0, False
    for each in splits.layers:
        n = each.typical_count
        few |= n < (3 if each.unit == "trials" else ENOUGH_BLOCKS)
        if each.unit == "trials" and n >= 3:
            used = (n // 2) * (n - n // 2)
            stretch = max(stretch, np.sqrt(used / (n * (n - 1) / 2 - used)))
    p, squares = share(alike(products, stretch)), across_halves(products).diagonal()
    if not few or squares.min() <= 0:
        return p
    weights = [1, -1] / np.sqrt(squares)
    return max(p, p_over_stimuli(products[..., ::2, 1::2].mean(axis=0) @ weights @ weights))


def reliability(products: Array, index: int) -> tuple[float, float]:
    """The share of a layer's similarity that is signal (Spearman-Brown), and p for none."""
    own = products[..., 2 * index : 2 * index + 2, 2 * index : 2 * index + 2].sum(axis=1)
    r = np.nan_to_num(correlation(own.mean(axis=0)))
    return max(2 * r / (1 + abs(r)), 0.0), share(own[:, 0, 1] <= 0)


def interval(
    splits: Splits, products: Array, statistic: Callable[[Array], float]
) -> tuple[float, float]:
    """The 95% interval for a function of the layers × layers products without noise.

    The function is taken as linear about the estimate: leaving out one of a few blocks may
    otherwise leave it undefined.
    """
    estimate, step = across_halves(products), 1e-5
    value = statistic(estimate)

    def effects(shifts: Array) -> Array:
        return np.array([statistic(estimate + step * x) - value for x in shifts]) / step

    if all(each.unit == "trials" for each in splits.layers):
        # A half departs from the whole as the whole does from the truth, for each stimulus apart.
        totals = products.sum(axis=1)
        variance = np.mean(effects((totals[:, ::2, ::2] - totals[:, 1::2, 1::2]) / 2) ** 2)
        half = stdtrit(products.shape[1] - 1, 1 - LEVEL / 2) * np.sqrt(variance)
    else:
        owned = [each.own_blocks for each in splits.layers]
        half = half_width(effects(_jackknife_shifts(splits.layers)), owned)
    return value - float(half), value + float(half)


def _jackknife_shifts(layers: Sequence[Replicated]) -> Array:
    """How far leaving out each block moves the mean products of different blocks."""
    blocks = np.concatenate([each.own_blocks for each in layers])
    vectors = pair_vectors(np.concatenate([_pseudovalues(each) for each in layers]))
    different = (blocks[:, None] != blocks).astype(float)
    products = vectors @ vectors.T * different
    owner = np.repeat(np.eye(len(layers)), [len(each.own_blocks) for each in layers], axis=0)
    owner *= np.concatenate([_sizes(each) for each in layers])[:, None]

    def without(block: int) -> Array:
        weights = owner * (blocks != block)[:, None]
        return ratio(weights.T @ products @ weights, weights.T @ different @ weights)

    return np.array([without(block) for block in np.unique(blocks)]) - without(-1)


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


def _sizes(each: Replicated) -> Index:
    return np.unique(each.blocks, return_counts=True)[1]


def _pseudovalues(each: Replicated) -> Array:
    """What each block alone says of the similarity. At a gap it says what the others do."""
    whole, others = each.layer.moments.similarity, each.leaving_out_each()
    leverage = len(each.blocks) / _sizes(each) - 1
    return whole + leverage[:, None, None] * np.nan_to_num(whole - others)
