"""The numbers that papers report for each layer, and their differences with intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit.change.difference import Draws
from connfit.change.replicates import MOST_BLOCKS, Replicates
from connfit.change.similarity import double_centred, mean_present, moments_of, ratio, without_gaps
from connfit.data.dataset import LAYERS
from connfit.data.layer import Layer, trial_mean

MEASURES = (
    "dimensionality",
    "mean_correlation",
    "population_sparseness",
    "lifetime_sparseness",
    "strength_spread",
)


def plain_numbers(layers: Sequence[Layer], replicates: Sequence[Replicates]) -> pd.DataFrame:
    """A row for each measure that both layers have, for the responses as they were recorded.

    The interval of each difference is a jackknife over the replicates, if each layer has three.
    """
    in_input, in_output = (measures(layer.values, layer.is_matrix) for layer in layers)
    difference = in_output - in_input
    margin = np.full(len(MEASURES), np.nan)
    if all(own.count > 2 for own in replicates):
        margin = _margin_of_difference(layers, replicates)
    table = pd.DataFrame(
        {
            "measure": MEASURES,
            "input": in_input,
            "output": in_output,
            "difference": difference,
            "low": difference - margin,
            "high": difference + margin,
        }
    )
    corrected = [
        role
        for role, layer in zip(LAYERS, layers, strict=True)
        if not layer.is_matrix and _noise(layer.values, layer.mean).any()
    ]
    table["noise_removed_from"] = "both" if len(corrected) == 2 else "".join(corrected) or "neither"
    return table[np.isfinite(difference)].reset_index(drop=True)


def _margin_of_difference(layers: Sequence[Layer], replicates: Sequence[Replicates]) -> Array:
    """Half of a 95% interval. A block that both layers have is left out of both together."""
    effects: dict[int, Array] = {}
    dofs: dict[int, int] = {}
    for sign, layer, own in zip((-1, 1), layers, replicates, strict=True):
        pairing, places, axis = own.pairing, own.places, 0 if layer.is_matrix else 2
        if own.unit == "trials":
            pairing, places, axis = -1, np.arange(len(layer.values)), 0
        blocks = places % MOST_BLOCKS
        left_out = np.array(
            [
                measures(layer.values.compress(blocks != block, axis), layer.is_matrix)
                for block in np.unique(blocks)
            ]
        )
        errors = (left_out - left_out.mean(axis=0)) * np.sqrt(1 - 1 / len(left_out))
        effects.setdefault(pairing, np.zeros((MOST_BLOCKS, len(MEASURES))))
        effects[pairing][np.unique(blocks)] += sign * errors
        dofs[pairing] = min(len(left_out) - 1, dofs.get(pairing, MOST_BLOCKS))
    freedom = np.array(list(dofs.values()), dtype=float)
    source = np.repeat(np.arange(len(effects)), MOST_BLOCKS)
    draws = Draws(source, signs=np.ones(len(effects)), ranks=freedom, dofs=freedom)
    return draws.half_width(np.concatenate(list(effects.values())))


def measures(values: Array, is_matrix: bool) -> Array:
    """In the order of ``MEASURES``. Every square is corrected for the noise that trials show."""
    mean = trial_mean(values)
    if is_matrix:
        K = double_centred(without_gaps(mean))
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
    sparseness = ratio(1 - ratio(top, mean_present(squares, axis)), 1 - 1 / n)
    return float(mean_present(np.clip(sparseness, 0, 1), 0))
