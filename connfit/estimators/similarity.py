"""The similarity matrix C of a target, and R² on it.

Noise inflates the diagonal of C, so only pairs of different stimuli are ever scored.
"""

from typing import Any

import numpy as np

from connfit._arrays import Array, Index
from connfit.errors import InputError


def similarity(y: Array, target: str, rows: Index | None = None) -> Array:
    """C for some rows of a y that holds responses or, if ``target`` says so, is C itself."""
    if rows is not None and len(rows) < len(y):
        y = y[np.ix_(rows, rows)] if target == "precomputed" else y[rows]
    return y if target == "precomputed" else y @ y.T


def matching_scale(X: Array, trace: float) -> float:
    """The factor that gives a C of this trace the trace of X Xᵀ."""
    if not trace > 0:
        raise InputError(
            "The output's scale cannot be matched to the input's, because the trace of its "
            "similarity is not positive. Give inner products with their diagonal, or turn scaling "
            "off (preprocess=none, or scale_target=False)."
        )
    return float(np.vdot(X, X)) / trace


def r2(observed: Array, predicted: Array, weights: Array | None = None) -> float | None:
    """1 − SSE/SST for two vectors, or None where the observed values do not vary."""
    if observed.size < 2 or (weights is not None and not weights.any()):
        return None
    mean = np.average(observed, weights=weights)
    variance = float(np.average((observed - mean) ** 2, weights=weights))
    if variance <= 1e-26 * float(np.mean(observed**2)):
        return None
    return 1 - float(np.average((observed - predicted) ** 2, weights=weights)) / variance


def offdiagonal_r2(observed: Array, predicted: Array, sample_weight: Any = None) -> float:
    """R² over the pairs of different stimuli, for two stimuli × stimuli matrices.

    A pair's weight is the product of its two stimuli's.
    """
    pairs = np.triu_indices(len(observed), 1)
    pair_weights = None
    if sample_weight is not None:
        weights = np.asarray(sample_weight, dtype=float)
        if weights.shape != (len(observed),) or not np.all(weights >= 0):
            raise InputError("sample_weight must give each stimulus one number, from 0 up.")
        pair_weights = np.outer(weights, weights)[pairs]
    score = r2(observed[pairs], predicted[pairs], pair_weights)
    if score is None:
        raise InputError(
            f"R² is undefined, because the off-diagonal similarities of these {len(observed)} "
            "stimuli do not vary. Score at least 3 different stimuli, or use ConnectivityCV, "
            "which also pairs held-out stimuli with training ones."
        )
    return score
