"""Does a circuit predict the change that is left, for new stimuli, in other replicates?

The posterior circuit is fitted to one half, and predicts each pair of stimuli from all the
others. The change that it predicts is compared with the change seen in the other half.
"""

import numpy as np

from connfit._arrays import Array
from connfit.change.agreement import (
    LEVEL,
    ROUNDING,
    alike,
    p_over_stimuli,
    pair_vectors,
    products_of,
    share,
)
from connfit.change.layers import diagonals, matrix_power, without_gaps
from connfit.change.mechanisms import Setting, transformed_halves
from connfit.change.replicates import Splits
from connfit.solvers.posterior import Block, solve_posterior

_STIMULI_FOR_SCALES = 100
_FLAT = 1e3  # an offset so large that the mean response is not constrained


def left_out_similarity(covariance: Array, C: Array) -> Array:
    """Each pair's expected similarity, given the responses to all the other stimuli.

    With P the inverse covariance and I a pair, the two errors are (P_II)⁻¹(PY)_I, and their
    covariance is (P_II)⁻¹. The diagonal has no meaning.
    """
    P = np.asarray(np.linalg.inv(covariance), dtype=np.float64)
    PC = P @ C
    Q = PC @ P
    p, pc, q = (diagonals(x)[..., None] for x in (P, PC, Q))
    determinant = p * p.mT - P * P
    diagonals(determinant)[...] = 1
    own, mixed = p.mT / determinant, -P / determinant
    one_side = own * PC + mixed * (pc.mT - own * q)
    return C + mixed - one_side - one_side.mT + (own * own.mT + mixed * mixed) * Q


def beyond_generic(splits: Splits, setting: Setting) -> tuple[Array, float]:
    """The products with the mechanisms in place, and the larger of the circuit's two p values."""
    source, output = (each.layer for each in splits.layers)
    indefinite = source.is_matrix or np.isnan(source.values).any()
    n = source.values.shape[1]
    products, rows = np.empty((0, n, 4, 4)), np.empty((0, n))
    scales = None
    for batch in splits.batches():
        K, C = transformed_halves(splits, batch, setting), splits.halves(1, batch).similarity
        products = np.concatenate([products, products_of(K, C)])
        kernel, target = _unit_sized(K), _unit_sized(C)
        if indefinite:
            kernel = matrix_power(kernel, 1)
        scales = scales or likely_scales(kernel[0], target[0], output.centred)
        covariance = scales[0] * kernel + scales[1]
        diagonals(covariance)[...] += scales[2]
        rows = np.concatenate([rows, _evidence(left_out_similarity(covariance, target), K, C)])
        failed = rows.sum(axis=1) <= ROUNDING**2
        if len(rows) >= 50 and min(alike(products).sum(), failed.sum()) > LEVEL * len(splits) + 1:
            break  # No further split could bring either p down to the level.
    return products, max(share(failed), p_over_stimuli(rows.mean(axis=0)))


def _unit_sized(similarity: Array) -> Array:
    similarity = without_gaps(similarity)
    sizes = np.abs(diagonals(similarity)).mean(axis=-1)[..., None, None]
    return similarity / np.where(sizes > 0, sizes, 1.0)


def likely_scales(kernels: Array, targets: Array, centred: bool) -> tuple[float, float, float]:
    """The gain, offset and noise that are most likely for two halves."""
    some = slice(None, None, -(-kernels.shape[-1] // _STIMULI_FOR_SCALES))
    roots = matrix_power(kernels[:, some, some], 0.5)
    targets = matrix_power(targets[:, some, some], 1)
    if not (roots.any() and targets.any()):
        return 1.0, 1.0, 1.0
    pairs = [Block(X, np.zeros(len(X)), C, centred) for X, C in zip(roots, targets, strict=True)]
    found = solve_posterior(pairs, compression=0.0, offset=True)
    return found.gain, _FLAT if centred else found.offset, found.noise


def _evidence(predicted: Array, K: Array, C: Array) -> Array:
    """Splits × stimuli: the product of the predicted and the seen change, summed over partners.

    Each change is scaled by ⟨K₁,K₂⟩, in place of dividing by what may be near zero.
    """
    vectors = pair_vectors(np.concatenate([predicted, K, C], axis=1))
    lengths = np.sqrt(np.einsum("shp,shp->sh", vectors, vectors))
    vectors /= np.where(lengths > 0, lengths, 1.0)[..., None]
    guess, own, seen = vectors[:, :2], vectors[:, 2:4], vectors[:, :3:-1]
    other = own[:, ::-1]
    shared = np.maximum(np.vecdot(own, other), 0)[..., None]
    expected = shared * guess - np.vecdot(guess, other)[..., None] * own
    observed = shared * seen - np.vecdot(seen, own)[..., None] * other
    return np.vecdot(expected.reshape(K.shape), observed.reshape(K.shape)).sum(axis=1)
