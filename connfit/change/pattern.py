"""Are the layers related at all, and by more than how strongly each stimulus drives them?

Both questions are answered by permuting the stimuli of one layer.
"""

import math
from collections.abc import Sequence

import numpy as np

from connfit._arrays import Array, Index
from connfit.change.layers import similarity_of
from connfit.change.replicates import has_trials
from connfit.change.similarity import (
    ROUNDING,
    cosines,
    diagonals,
    double_centred,
    moments_of,
    without_gaps,
)
from connfit.data.layer import Layer, trial_mean

_NEIGHBOURS = 4
_PAIRS_AT_A_TIME = 50_000


def n_permutations(n_stimuli: int) -> int:
    return 999 if n_stimuli <= 100 else 199


def uses_separate_trials(layers: Sequence[Layer]) -> bool:
    return all(has_trials(layer) for layer in layers)


def similarities_apart(layers: Sequence[Layer], centred: bool) -> list[Array]:
    """The input's similarity from the odd trials and the output's from the even ones, if any.

    Noise that the layers share within a trial would otherwise pass for shared tuning.
    """
    if uses_separate_trials(layers):
        means = [trial_mean(layer.values[first::2]) for first, layer in enumerate(layers)]
        similarities = [without_gaps(moments_of(mean).similarity) for mean in means]
    else:
        similarities = [similarity_of(layer) for layer in layers]
    return [double_centred(x) if centred else x for x in similarities]


def p_related(K: Array, C: Array, rng: np.random.Generator) -> float:
    """The p value for the two similarities being unrelated."""
    orders = rng.random((n_permutations(len(K)), len(K))).argsort(axis=1)
    pairs = ~np.eye(len(K), dtype=bool)
    return _permutation_p(K - K[pairs].mean(), C - C[pairs].mean(), orders)


def p_pattern(K: Array, C: Array, rng: np.random.Generator) -> float:
    """The p value for the output knowing only how strongly each stimulus drives the input.

    Stimuli are exchanged only with those of nearly the same strength in the input.
    """
    n = len(K)
    strengths = np.round(K.diagonal() / (np.abs(K).max() or 1.0), 9)
    by_strength = np.argsort(strengths, kind="stable")
    blocks = np.arange(n) * (n // _NEIGHBOURS) // n
    orders = (blocks + rng.random((n_permutations(n), n))).argsort(axis=1)
    first, second = (_pattern(x)[np.ix_(by_strength, by_strength)] for x in (K, C))
    return _permutation_p(first, second, orders)


def _pattern(similarity: Array) -> Array:
    """The cosines once the common pattern is gone, less the best fit of the form f(a) + f(b)."""
    n, pattern = len(similarity), cosines(similarity)
    common = pattern.sum(axis=1)
    if common.sum() > ROUNDING:
        pattern = cosines(pattern - np.outer(common, common) / common.sum(), ROUNDING**2)
    diagonals(pattern)[...] = 0
    rows = pattern.sum(axis=1) / (n - 2)
    pattern += rows.sum() / (n - 1) - rows - rows[:, None]
    diagonals(pattern)[...] = 0
    return pattern


def _permutation_p(first: Array, second: Array, orders: Index) -> float:
    """The share of orders that match the two as well as their own, which counts as one of them."""
    n = len(first)
    rows, columns = np.triu_indices(n, 1)
    fixed, flat = first[rows, columns], second.ravel()
    n_batches = min(len(orders), math.ceil(len(orders) * len(rows) / _PAIRS_AT_A_TIME))
    shuffled = [
        flat[(n * batch)[:, rows] + batch[:, columns]] @ fixed
        for batch in np.array_split(orders, n_batches)
    ]
    observed = second[rows, columns] @ fixed
    as_good = np.concatenate(shuffled) >= observed - ROUNDING * abs(observed)
    return float((as_good.sum() + 1) / (len(orders) + 1))
