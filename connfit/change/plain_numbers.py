"""The numbers that papers report for each layer, and their differences with intervals."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit.change.agreement import half_width
from connfit.change.layers import Layer, mean_present, moments_of, ratio, without_gaps
from connfit.change.replicates import Replicated
from connfit.data.layer import trial_mean

MEASURES = (
    "dimensionality",
    "mean_correlation",
    "population_sparseness",
    "lifetime_sparseness",
    "strength_spread",
)


def plain_numbers(layers: Sequence[Layer], split: Sequence[Replicated] | None) -> pd.DataFrame:
    """For the responses as recorded. The intervals come from the blocks of a split, if any."""
    corrected = [not x.is_matrix and _noise(x.values, x.mean).any() for x in layers]
    values = [measures(layer.values, layer.is_matrix) for layer in layers]
    half = np.full(len(MEASURES), np.nan)
    if split and all(each.count > 2 for each in split):
        owned = [each.own_blocks for each in split]
        shifts = np.zeros((np.concatenate(owned).max() + 1, len(MEASURES)))
        for sign, each, layer, whole in zip((-1, 1), split, layers, values, strict=True):
            recorded = replace(each, layer=layer)
            for block in each.own_blocks:
                without = measures(recorded.values_without(block), layer.is_matrix)
                shifts[block] += sign * (without - whole)
        half = half_width(shifts, owned)
    difference = values[1] - values[0]
    names = [layer.role for layer, done in zip(layers, corrected, strict=True) if done]
    columns = {"measure": MEASURES, "input": values[0], "output": values[1]}
    columns |= {"difference": difference, "low": difference - half, "high": difference + half}
    known = np.isfinite(difference)
    table = pd.DataFrame({name: np.asarray(x)[known] for name, x in columns.items()})
    table["noise_removed_from"] = "both" if len(names) == 2 else names[0] if names else "neither"
    return table


def measures(values: Array, is_matrix: bool) -> Array:
    """In the order of ``MEASURES``. Every square is corrected for the noise that trials show."""
    mean = trial_mean(values)
    if is_matrix:
        K = without_gaps(mean)
        K = K - K.mean(axis=0) - K.mean(axis=1, keepdims=True) + K.mean()
        return np.array([ratio(K.trace() ** 2, np.vdot(K, K)), *np.full(4, np.nan)])
    noise = _noise(values, mean)
    squares = mean**2 - noise
    strengths = np.sqrt(np.maximum(mean_present(squares, 1), 0))
    strengths = strengths[np.isfinite(strengths)]
    return np.array(
        [
            _dimensionality(mean, noise),
            _mean_correlation(mean, noise),
            _sparseness(mean, squares, noise, 1),
            _sparseness(mean, squares, noise, 0),
            ratio(strengths.std(), strengths.mean()),
        ]
    )


def _noise(values: Array, mean: Array) -> Array:
    """The variance of each trial mean; 0 where there is one trial."""
    if len(values) == 1:
        return np.zeros_like(mean)
    counts = (~np.isnan(values)).sum(axis=0)
    return np.nansum((values - mean) ** 2, axis=0) / np.maximum(counts * (counts - 1), 1)


def _dimensionality(mean: Array, noise: Array) -> float:
    """The participation ratio of the covariance: (Σλ)² / Σλ²."""
    n = len(mean)
    centred = np.where(np.isnan(mean), 0, mean - mean_present(mean, 0))
    noise = noise * (1 - 1 / n)
    K = centred @ centred.T
    K.flat[:: n + 1] -= noise.sum(axis=1)
    # Noise also adds its own variance to the square of each entry.
    squares = centred**2
    excess = (2 * squares.sum(axis=0) - noise.sum(axis=0)) @ noise.sum(axis=0)
    return float(ratio(np.maximum(K.trace(), 0) ** 2, np.vdot(K, K) - excess))


def _mean_correlation(mean: Array, noise: Array) -> float:
    covariance = moments_of(mean - mean_present(mean, 1)[:, None]).similarity
    variances = covariance.diagonal() - noise.sum(axis=1) / (~np.isnan(mean)).sum(axis=1).clip(1)
    spreads = np.sqrt(np.where(variances > 0, variances, np.nan))
    correlations = np.clip(covariance / spreads / spreads[:, None], -1, 1)
    return float(mean_present(correlations[~np.eye(len(mean), dtype=bool)], 0))


def _sparseness(mean: Array, squares: Array, noise: Array, axis: int) -> float:
    """The mean of (1 − ⟨r⟩²/⟨r²⟩) / (1 − 1/n), as Vinje and Gallant define it."""
    n = np.maximum(mean.shape[axis] - np.isnan(mean).sum(axis=axis), 1)
    top = mean_present(mean, axis) ** 2 - noise.sum(axis=axis) / n**2
    each = ratio(1 - ratio(top, mean_present(squares, axis)), 1 - 1 / n)
    return float(mean_present(np.clip(each, 0, 1), 0))
