"""What each layer's error is taken over, and which replicates the layers have in common.

A layer's *unit* is the kind of replicate for which the answer is to hold: other ``groups``
(animals or fields of view), other ``channels`` of these animals, new ``trials`` of these channels,
or other ``repeats`` of a matrix. Replicates are dealt into a few blocks, so that the work grows
only linearly with their number.
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert
from scipy.sparse.csgraph import connected_components

from connfit._arrays import Array, Index
from connfit.change.layers import FEWEST_CHANNELS
from connfit.change.similarity import diagonals
from connfit.data.dataset import Dataset
from connfit.data.layer import Layer
from connfit.errors import InputError

FEWEST_GROUPS = 3
MOST_BLOCKS = 20
_MOST_TRIAL_BLOCKS = 8
_DRAWS_FROM_TWO_TRIALS = 7
# Groups share their trial noise if their errors add up to this many times what independent ones do.
_SHARED_NOISE = 1.25

_ANIMAL = re.compile(
    r"animal|mouse|mice|(?<![a-z])rat(?![a-z])|fly|flies|fish|larva|monkey|macaque|worm|subject"
    r"|participant",
    re.IGNORECASE,
)
_FIELD = re.compile(r"field|fov", re.IGNORECASE)


def group_noun(group_names: Sequence[str], plural: bool = True) -> str:
    """``animals`` or ``fields of view`` if the groups' names say so, and otherwise ``groups``."""
    if group_names and all(_FIELD.search(name) for name in group_names):
        return "fields of view" if plural else "field of view"
    if group_names and all(_ANIMAL.search(name) for name in group_names):
        return "animals" if plural else "animal"
    return "groups" if plural else "group"


# Choosing the units


def choose_units(data: Dataset, choice: str) -> list[str]:
    """The unit of the input and of the output, for the setting ``replicates``."""
    recorded = [layer for layer in data.layers.values() if not layer.is_matrix]
    if choice == "groups" and not any(len(layer.group_names) > 1 for layer in recorded):
        raise _impossible(choice, "neither layer's channels come from several animals or fields")
    if choice == "channels" and not recorded:
        raise _impossible(choice, "both layers are matrices")
    if choice == "trials" and not all(has_trials(layer) for layer in recorded):
        raise _impossible(choice, "a layer has only one trial")
    if choice in ("channels", "trials"):
        return ["repeats" if layer.is_matrix else choice for layer in data.layers.values()]

    within = units_within_groups(data)
    is_grouped = [
        not layer.is_matrix and len(layer.group_names) >= FEWEST_GROUPS
        for layer in data.layers.values()
    ]
    is_same_size = data.inputs.shape[2] == data.outputs.shape[2]
    if choice == "auto" and not all(is_grouped) and is_same_size and _have_same_channels(data):
        return within  # The layer without groups has the very same channels.
    return ["groups" if grouped else unit for grouped, unit in zip(is_grouped, within, strict=True)]


def units_within_groups(data: Dataset) -> list[str]:
    """The units for an answer that holds in these animals or fields only."""
    if _have_same_channels(data) and has_trials(data.input) and has_trials(data.output):
        return ["trials", "trials"]
    return ["repeats" if layer.is_matrix else "channels" for layer in data.layers.values()]


def has_trials(layer: Layer) -> bool:
    """Whether a typical response was recorded more than once."""
    return typical_trials(layer) > 1


def typical_trials(layer: Layer) -> int:
    """The median number of trials behind a response."""
    if layer.is_matrix or len(layer.values) == 1:
        return 1
    counts = (~np.isnan(layer.values)).sum(axis=0)
    return int(np.median(counts[counts > 0]))


def _have_same_channels(data: Dataset) -> bool:
    """Whether both layers name the same channels, and have each in the same proportion."""
    inputs, outputs = data.input.matching_names, data.output.matching_names
    if inputs is None or outputs is None or data.input.is_matrix or data.output.is_matrix:
        return False
    in_input, in_output = Counter(inputs), Counter(outputs)
    return all(
        in_input[name] * len(outputs) == in_output[name] * len(inputs)
        for name in in_input | in_output
    )


def _impossible(choice: str, reason: str) -> InputError:
    return InputError(f"replicates={choice} is impossible, since {reason}. Use replicates=auto.")


# Dealing the replicates


@dataclass(frozen=True, eq=False)
class Replicates:
    """One layer with its replicates.

    Attributes:
        unit: ``groups``, ``channels``, ``trials`` or ``repeats``.
        mean: the layer's mean over trials or repeats.
        places: where each channel (for a matrix, each repeat) stands in the order of dealing.
            Channels of one group have the same place, and so has a replicate in paired layers.
        pairing: a number that is the same for layers that have the same replicates.
        noise: draws × stimuli × channels of the error in ``mean``, whose squares add up to its
            variance. None if there are no trials.
        counts_noise: whether trial noise is a source of error beside the sample of replicates.
    """

    layer: Layer
    unit: str
    mean: Array
    places: Index
    pairing: int
    noise: Array | None
    counts_noise: bool

    @property
    def count(self) -> int:
        """How many groups, channels, trials or repeats it has."""
        if self.unit == "groups":
            return len(self.layer.group_names)
        return typical_trials(self.layer) if self.unit == "trials" else len(self.places)

    @property
    def noun(self) -> str:
        """What its replicates are called, in the plural."""
        return group_noun(self.layer.group_names) if self.unit == "groups" else self.unit


def deal_replicates(layers: Sequence[Layer], units: Sequence[str]) -> list[Replicates]:
    """The replicates of layers that hold the same stimuli. The channels' order has no effect."""
    means = [layer.mean for layer in layers]
    keys = [_keys(layer, mean) for layer, mean in zip(layers, means, strict=True)]
    labels = [_labels(*own) for own in zip(layers, units, keys, strict=True)]
    pairings = _pairings(labels)
    n_trial_blocks = trial_blocks(layers)

    dealt = []
    for index, (layer, unit, mean) in enumerate(zip(layers, units, means, strict=True)):
        paired = np.flatnonzero(pairings == pairings[index])
        place_of = _places([labels[i] for i in paired], [keys[i] for i in paired])
        places = np.array([place_of[label] for label in labels[index]])
        noise = _noise_draws(layer, mean, n_trial_blocks) if has_trials(layer) else None
        counts_noise = noise is not None
        if noise is not None and unit == "groups":
            counts_noise = _groups_share_noise(mean, noise, places % MOST_BLOCKS)
        dealt.append(
            Replicates(layer, unit, mean, places, int(pairings[index]), noise, counts_noise)
        )
    return dealt


def _keys(layer: Layer, mean: Array) -> Array:
    """A number for each channel that depends on its responses alone; a repeat's is its position."""
    if layer.is_matrix:
        return np.arange(len(layer.values), dtype=float)
    weights = np.random.default_rng(0).normal(size=len(mean))
    return np.round(weights @ np.nan_to_num(mean), 10)


def _labels(layer: Layer, unit: str, keys: Array) -> list[Hashable]:
    """A label for each channel or repeat, which is the same wherever the replicate is the same."""
    if unit == "repeats":
        # Repeats have no names. Pairing equally many by position is harmless if it is wrong.
        return [(unit, len(keys), position) for position in range(len(keys))]
    if unit == "groups":
        return [(unit, name) for name in layer.groups or ()]
    names = layer.matching_names
    if names is not None and len(set(names)) >= FEWEST_CHANNELS:
        return [(unit, name) for name in names]
    # A channel without a name is known again only by its responses, as in a shared input.
    seen: Counter[float] = Counter()
    labels: list[Hashable] = []
    for key in keys.tolist():
        seen[key] += 1
        labels.append((unit, key, seen[key]))
    return labels


def _pairings(labels: Sequence[Sequence[Hashable]]) -> Index:
    """Two layers are paired if at least half of each one's replicates are in both."""
    sets = [set(own) for own in labels]
    is_paired = [[2 * len(a & b) >= max(len(a), len(b)) for a in sets] for b in sets]
    return np.asarray(connected_components(np.array(is_paired), directed=False)[1])


def _places(labels: Sequence[Sequence[Hashable]], keys: Sequence[Array]) -> dict[Hashable, int]:
    """Each replicate's place, in an order that looks random but follows from the responses.

    Replicates that are in the same layers stand together, so that each layer's blocks are even.
    """
    totals: dict[Hashable, float] = {}
    for own_labels, own_keys in zip(labels, keys, strict=True):
        for label, key in zip(own_labels, own_keys.tolist(), strict=True):
            totals[label] = totals.get(label, 0.0) + key
    by_key = sorted(totals, key=lambda label: (round(totals[label], 8), str(label)))
    shuffled = [by_key[i] for i in np.random.default_rng(0).permutation(len(by_key))]
    sets = [set(own) for own in labels]
    shuffled.sort(key=lambda label: [label not in own for own in sets])
    return {label: place for place, label in enumerate(shuffled)}


# Trial noise


def trial_blocks(layers: Sequence[Layer]) -> int:
    """Into how many blocks the trials are dealt. It is the same in all layers, to pair them."""
    counts = [typical_trials(layer) for layer in layers]
    return min([_MOST_TRIAL_BLOCKS, *(count for count in counts if count > 1)])


def _noise_draws(layer: Layer, mean: Array, n_blocks: int) -> Array:
    """Draws of the error in the trial mean, from contrasts between blocks of whole trials.

    A contrast of whole trials keeps whatever noise the channels share, also with another layer.
    """
    blocks = [layer.values[first::n_blocks] for first in range(n_blocks)]
    sums = np.array([np.nansum(block - mean, axis=0) for block in blocks])
    counts = np.array([(~np.isnan(block)).sum(axis=0) for block in blocks])
    # The squared sums add up to this many times the variance of the mean, in expectation.
    excess = counts.sum(axis=0) ** 2 - (counts**2).sum(axis=0)
    draws = np.tensordot(helmert(n_blocks), sums, 1) / np.sqrt(np.maximum(excess, 1))
    # A response with one trial shows no noise, so the others stand in for it.
    draws *= np.sqrt(np.sum(~np.isnan(mean)) / np.maximum(np.sum(excess > 0), 1))
    if n_blocks > 2:
        return draws
    # Two trials give one draw. Swapping them for some of the stimuli gives more.
    swaps = np.random.default_rng(0).choice([-1, 1], (_DRAWS_FROM_TWO_TRIALS, len(mean), 1))
    return draws * swaps / np.sqrt(_DRAWS_FROM_TWO_TRIALS)


def _groups_share_noise(mean: Array, noise: Array, blocks: Index) -> bool:
    """Whether the groups were recorded together, so that leaving one out misses their noise."""
    filled = np.nan_to_num(mean)
    together = apart = 0.0
    for draw in noise:
        total = np.zeros((len(mean), len(mean)))
        for block in np.unique(blocks):
            error = filled[:, blocks == block] @ draw[:, blocks == block].T
            error += error.T
            diagonals(error)[...] = 0
            apart += np.vdot(error, error)
            total += error
        together += np.vdot(total, total)
    return bool(together > _SHARED_NOISE * apart)
