"""Why some data cannot be tested. Each function gives the reason and the remedy, or None."""

from collections.abc import Sequence

import numpy as np

from connfit._arrays import Array
from connfit.change.agreement import LEVEL, ROUNDING, reliability
from connfit.change.layers import Layer
from connfit.change.replicates import FEWEST_SPLITS, Splits

FEWEST_STIMULI = 8
_FEWEST_CHANNELS = 4
_WITHIN = "uncertainty.replicates=channels or trials gives an answer for these animals only"


def in_the_layers(layers: Sequence[Layer]) -> str | None:
    n = layers[0].values.shape[1]
    if n < FEWEST_STIMULI:
        return f"there are {n} distinct stimuli, and the tests need {FEWEST_STIMULI}"
    for layer in layers:
        if not layer.is_matrix and len(layer.names) < _FEWEST_CHANNELS:
            return f"the {layer.role} has fewer than {_FEWEST_CHANNELS} channels"
        pairs = layer.moments.similarity[~np.eye(n, dtype=bool)]
        if np.isnan(pairs).mean() > 0.5:
            return f"the {layer.role} has gaps: most pairs of stimuli share no channel"
        if np.nanstd(pairs) <= ROUNDING**2 * np.nanmax(np.abs(layer.moments.similarity)):
            return f"all pairs of stimuli are equally similar in the {layer.role}"
    return None


def in_the_splits(splits: Splits) -> str | None:
    for each in splits.layers:
        if each.unit == "repeats" and each.count < 3:
            return (
                f"the {each.layer.role} is a matrix with fewer than 3 repeats, so its noise is "
                "unknown (give one matrix for each subject or session)"
            )
        if each.unit == "groups" and each.count < 3:
            return (
                f"the {each.layer.role} has only 2 animals or fields, and the tests need 3 "
                f"({_WITHIN})"
            )
    if len(splits) < FEWEST_SPLITS:
        reason = f"the replicates can be halved in only {len(splits)} ways, too few for p = {LEVEL}"
        if any(each.unit == "groups" for each in splits.layers):
            needed = "it takes 6 animals or fields that have both layers, or 3 and 4 that have one"
            return f"{reason} ({needed}; {_WITHIN})"
        return reason
    if any(np.isnan(each.layer.values).any() for each in splits.layers):
        batches, layers = splits.batches(FEWEST_SPLITS), range(len(splits.layers))
        sums = (sum(splits.halves(i, x).similarity for i in layers) for x in batches)
        if np.concatenate([np.isnan(np.sum(x, 1)).mean(axis=(1, 2)) for x in sums]).mean() > 0.75:
            return "the data have so many gaps that few pairs of stimuli are in both halves"
    return None


def in_the_halves(splits: Splits, products: Array) -> str | None:
    for index, each in enumerate(splits.layers):
        value, p = reliability(products, index)
        if p > max(LEVEL, 1 / (len(splits) + 1)):
            unit = "animals or fields" if each.unit == "groups" else each.unit
            return (
                f"the {each.layer.role}'s geometry is not shown to be reliable, since halves of "
                f"its {unit} hardly agree with each other (reliability {value:.2f}, p = {p:.2g})"
            )
    return None
