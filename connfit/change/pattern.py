"""Are the layers related at all, and by more than how strongly each stimulus drives them?"""

import numpy as np

from connfit._arrays import Array, Index
from connfit.change.agreement import ROUNDING, pair_vectors, share
from connfit.change.layers import diagonals, without_gaps

_NEIGHBOURS = 4


def n_permutations(n_stimuli: int) -> int:
    return 999 if n_stimuli <= 100 else 199


def p_related(K: Array, C: Array, rng: np.random.Generator) -> float:
    orders = rng.random((n_permutations(len(K)), len(K))).argsort(axis=1)
    first, second = (pair_vectors(x[None]).reshape(x.shape) for x in (K, C))
    return _p_value(first, second, orders)


def p_pattern(K: Array, C: Array, rng: np.random.Generator) -> float:
    """Stimuli are exchanged only with those of nearly the same strength in the input."""
    n, K = len(K), without_gaps(K)
    strengths = np.round(K.diagonal() / (np.abs(K).max() or 1.0), 9)
    by_strength = np.argsort(strengths, kind="stable")
    blocks = np.arange(n) * (n // _NEIGHBOURS) // n
    orders = (blocks + rng.random((n_permutations(n), n))).argsort(axis=1)
    first, second = (_pattern(x)[np.ix_(by_strength, by_strength)] for x in (K, without_gaps(C)))
    return _p_value(first, second, orders)


def _pattern(similarity: Array) -> Array:
    """The cosines once the common pattern is gone, less the best fit of the form f(a) + f(b)."""
    n, cosines = len(similarity), _cosines(similarity, 0.0)
    common = cosines.sum(axis=1)
    if common.sum() > ROUNDING:
        cosines = _cosines(cosines - np.outer(common, common) / common.sum(), ROUNDING**2)
    diagonals(cosines)[...] = 0
    rows = cosines.sum(axis=1) / (n - 2)
    cosines += rows.sum() / (n - 1) - rows - rows[:, None]
    diagonals(cosines)[...] = 0
    return cosines


def _cosines(similarity: Array, least: float) -> Array:
    """A stimulus whose square is not above the least has no direction, and resembles none."""
    lengths = np.sqrt(np.where(similarity.diagonal() > least, similarity.diagonal(), np.inf))
    return similarity / lengths / lengths[:, None]


def _p_value(first: Array, second: Array, orders: Index) -> float:
    rows, columns = np.triu_indices(len(first), 1)
    fixed, flat = first[rows, columns], second.ravel()
    batches = np.array_split(orders, min(len(orders), 1 + len(orders) * len(rows) // 50_000))
    shuffled = [flat[(x * len(first))[:, rows] + x[:, columns]] @ fixed for x in batches]
    observed = second[rows, columns] @ fixed
    return share(np.concatenate(shuffled) >= observed - ROUNDING * abs(observed))
