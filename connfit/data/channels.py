"""Rearrange a data set's channels: by animal, and to match the two layers."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from connfit._arrays import Array, Mask
from connfit.data.dataset import Dataset
from connfit.data.layer import Layer, trial_mean
from connfit.data.names import counted, duplicates, listed
from connfit.errors import ConnfitWarning, InputError


def animals_with_both(data: Dataset) -> list[str]:
    """The animals that have channels in the input and in the output."""
    return [name for name in data.output.group_names if name in data.input.group_names]


def recurring(layer: Layer) -> list[str]:
    """The names of the layer's channels that were recorded in more than one animal."""
    names = layer.matching_names
    if names is None or layer.groups is None:
        return []
    counts = Counter(name for name, _ in dict.fromkeys(zip(names, layer.groups, strict=True)))
    return [name for name, count in counts.items() if count > 1]


def without_gaps(data: Dataset) -> Dataset:
    """The channels that have every stimulus, which a fit needs."""
    for role, layer in data.layers.items():
        whole = _whole_channels(layer.values, role)
        if not whole.all():
            data = data.with_layer(role, layer.with_channels(np.flatnonzero(whole).tolist()))
            data = data.with_notes(
                f"The model was fitted without the {np.sum(~whole)} {role} channels whose animals "
                "lack some stimuli. The tests of change use them."
            )
    return data


def _whole_channels(values: Array, role: str) -> Mask:
    whole = ~np.isnan(trial_mean(values).sum(axis=0))
    if not whole.any():
        raise InputError(
            f"No {role} channel has every stimulus, so no model can be fitted. Give the same "
            "channel the same name in every animal and set animals=average, or keep only stimuli "
            "that some animal has all of. describe_change needs neither."
        )
    return whole


def averaged(data: Dataset, recurring_only: bool = False) -> Dataset:
    """One channel for each name: in each trial, the mean over the animals that have it.

    With ``recurring_only``, a channel that only one animal has is dropped.
    """
    layers = {role: layer for role, layer in data.layers.items() if recurring(layer)}
    if not layers:
        raise InputError(
            "No channel's name occurs in two animals, so there is nothing to average over animals. "
            "Name each channel's animal (data.options.channel_group, or one file per animal), and "
            "give the same glomerulus or cell type the same name in all of them."
        )
    for role, layer in layers.items():
        every = list(dict.fromkeys(layer.matching_names or ()))
        wanted = recurring(layer) if recurring_only else every
        merged = _merged_by_name(layer, role, wanted)
        notes = [_averaging_note(layer, role, data.stimulus_labels or data.stimuli)]
        if partial := _absent(wanted, merged.channels):
            notes.append(
                f"The model was fitted without {len(partial)} {role} channels that lack some "
                f"stimulus in every animal: {listed(partial)}."
            )
        if alone := _absent(every, wanted):
            notes.append(
                f"Dropped {counted(len(alone), f'{role} channel')} that only one animal has, since "
                f"that animal could not be held out: {listed(alone)}."
            )
        data = data.with_layer(role, merged).with_notes(*notes)
    return data


def _absent(names: Sequence[str], among: Sequence[str]) -> list[str]:
    present = set(among)
    return [name for name in names if name not in present]


def _merged_by_name(layer: Layer, role: str, wanted: Sequence[str]) -> Layer:
    """One channel for each of the wanted names that has every stimulus."""
    values = _by_name(layer.values, layer.matching_names, wanted)
    whole = _whole_channels(values, role)
    kept = list(compress(wanted, whole))
    return replace(layer, values=values[:, :, whole], channels=kept, groups=None, identities=None)


def _averaging_note(layer: Layer, role: str, stimuli: Sequence[str]) -> str:
    animals, groups, gaps = layer.group_names, np.array(layer.groups), layer.gaps
    counts = sum(~gaps[:, groups == animal].all(axis=1) for animal in animals)
    note = f"The {role}'s channels were averaged by name over {len(animals)} animals."
    for count in np.unique(counts)[::-1]:
        if count < len(animals):
            note += f" Only {count} of them had {listed(list(compress(stimuli, counts == count)))}."
    return note


def _columns_of(layer: Layer, animals: Sequence[str]) -> list[int]:
    return np.flatnonzero(np.isin(layer.groups or [], animals)).tolist()


def of_animals(data: Dataset, animals: Sequence[str]) -> Dataset:
    """Some animals' channels of both layers."""
    for role, layer in data.layers.items():
        data = data.with_layer(role, layer.with_channels(_columns_of(layer, animals)))
    return data


def of_animal(data: Dataset, animal: str) -> Dataset:
    """One animal's output, on the stimuli that it was given, under names without the animal.

    The input is the animal's own if it has one, and otherwise the mean of the animals that have.
    """
    own = {role: _columns_of(layer, [animal]) for role, layer in data.layers.items()}
    presented = np.ones(len(data.stimuli), dtype=bool)
    for role, layer in data.layers.items():
        if own[role]:
            presented &= ~layer.gaps[:, own[role]].all(axis=1)
    data = data.with_stimuli(np.flatnonzero(presented).tolist())
    for role, layer in data.layers.items():
        if own[role]:
            layer = layer.with_channels(own[role])
        if layer.matching_names is not None:
            layer = _merged_by_name(layer, role, list(dict.fromkeys(layer.matching_names)))
        data = data.with_layer(role, layer)
    return data.replace(name=animal, notes=(), planted=None)


def stacked(layer: Layer, animals: Sequence[str], names: Sequence[str]) -> Array:
    """Animals × stimuli × the named channels, as trial means; NaN where an animal lacks one."""
    mean, identities = layer.mean, np.array(layer.matching_names, dtype=object)
    owned = (_columns_of(layer, [animal]) for animal in animals)
    return np.array([_by_name(mean[None, :, own], identities[own], names)[0] for own in owned])


def matched(data: Dataset) -> Dataset:
    """The channels that both layers have, in the input's order."""
    if data.output.kind != "responses":
        raise InputError(
            f"A model of matched channels predicts responses, and this output is a "
            f"{data.output.kind} matrix. Give the output's responses, or use model=posterior."
        )
    ours, theirs = _distinct_names(data, "input"), _distinct_names(data, "output")
    if ours is None or theirs is None:
        n, m = data.inputs.shape[2], data.outputs.shape[2]
        if n != m:
            raise InputError(
                f"The input has {n} channels and the output has {m}, and they are not both named, "
                "so they cannot be matched. Name the channels, or use model=posterior."
            )
        note = f"The {n} channels have no names in one layer or both, and were matched by position."
        return data.with_notes(note)
    in_output = set(theirs)
    shared = [name for name in ours if name in in_output]
    if not shared:
        raise InputError(
            f"The layers share no channel name: the input has {listed(ours, 3)}, and the output "
            f"has {listed(theirs, 3)}. Name them alike, set animals=average if the names include "
            "an animal, or use model=posterior, which needs no match."
        )
    if set(ours) != set(theirs) and len({re.sub(r"\d+", "#", name) for name in shared}) == 1:
        warnings.warn(
            f"Channels were matched by names such as {shared[0]!r}, which differ only by a number, "
            "and the layers have different sets of them. If those are just serial numbers, the "
            "channels are not counterparts: use model=posterior.",
            ConnfitWarning,
            stacklevel=2,
        )
    for (role, layer), own in zip(data.layers.items(), (ours, theirs), strict=True):
        column = {name: i for i, name in enumerate(own)}
        data = data.with_layer(role, layer.with_channels([column[name] for name in shared]))
        if alone := _absent(own, shared):
            data = data.with_notes(
                f"Dropped {counted(len(alone), 'channel')} that only the {role} has: "
                f"{listed(alone, 100)}."
            )
    return data


def _distinct_names(data: Dataset, role: str) -> Sequence[str] | None:
    """The channels' names without their animal if that tells them apart, and else with it."""
    layer = data.layers[role]
    if layer.matching_names is None:
        return None
    needs_animal = recurring(data.input) or recurring(data.output)
    names = layer.channels if needs_animal else layer.matching_names
    if twice := duplicates(names):
        raise InputError(
            f"The {role} has several channels named {twice[0]!r}, so they cannot be matched by "
            "name. If they are from different animals, say which and set animals=average."
        )
    return names


def _by_name(values: Array, names: Any, wanted: Sequence[str]) -> Array:
    """Trials × stimuli × the wanted names: the mean of each name's channels that have a value."""
    place = {name: i for i, name in enumerate(wanted)}
    total, count = np.zeros((2, *values.shape[:2], len(wanted)))
    for column, name in enumerate(names):
        if name in place:
            total[:, :, place[name]] += np.nan_to_num(values[:, :, column])
            count[:, :, place[name]] += ~np.isnan(values[:, :, column])
    with np.errstate(invalid="ignore"):
        return total / count
