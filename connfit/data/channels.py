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
from connfit.data.dataset import LAYERS, Dataset, trial_mean
from connfit.data.names import listed
from connfit.errors import ConnfitWarning, InputError


def animals_of(data: Dataset, layer: str) -> list[str]:
    """The animals of a layer, in the order in which they first appear."""
    return list(dict.fromkeys(getattr(data, f"{layer}_groups") or ()))


def animals_with_both(data: Dataset) -> list[str]:
    return [name for name in animals_of(data, "output") if name in animals_of(data, "input")]


def recurring(data: Dataset, layer: str) -> list[str]:
    """The names of the layer's channels that were recorded in more than one animal."""
    names, groups = data.identities(layer), getattr(data, f"{layer}_groups")
    if names is None or groups is None:
        return []
    counts = Counter(name for name, _ in dict.fromkeys(zip(names, groups, strict=True)))
    return [name for name, count in counts.items() if count > 1]


def gaps_of(data: Dataset, layer: str) -> Mask:
    """Stimuli × channels: true where the channel's animal lacks the stimulus."""
    return np.isnan(getattr(data, f"{layer}s")).all(axis=0)


def without_gaps(data: Dataset) -> Dataset:
    """The channels that have every stimulus, which a fit needs."""
    notes = list(data.notes)
    for layer in LAYERS:
        whole = _whole_channels(getattr(data, f"{layer}s"), layer)
        if not whole.all():
            notes.append(
                f"The model was fitted without the {np.sum(~whole)} {layer} channels whose animals "
                "lack some stimuli. The tests of change use them."
            )
            data = with_channels(data, layer, np.flatnonzero(whole).tolist())
    return replace(data, notes=notes)


def _whole_channels(values: Array, layer: str) -> Mask:
    whole = ~np.isnan(trial_mean(values).sum(axis=0))
    if not whole.any():
        raise InputError(
            f"No {layer} channel has every stimulus, so no model can be fitted. Give the same "
            "channel the same name in every animal and set animals=average, or keep only stimuli "
            "that some animal has all of. describe_change needs neither."
        )
    return whole


def averaged(data: Dataset, recurring_only: bool = False) -> Dataset:
    """One channel for each name: in each trial, the mean over the animals that have it.

    With ``recurring_only``, a channel that only one animal has is dropped.
    """
    changes: dict[str, Any] = {}
    notes = list(data.notes)
    for layer in (layer for layer in LAYERS if recurring(data, layer)):
        every = list(dict.fromkeys(data.identities(layer) or ()))
        names = recurring(data, layer) if recurring_only else every
        values = _by_name(getattr(data, f"{layer}s"), data.identities(layer), names)
        whole = _whole_channels(values, layer)
        changes[f"{layer}s"] = values[:, :, whole]
        changes[f"{layer}_channels"] = list(compress(names, whole))
        changes |= {f"{layer}_groups": None, f"{layer}_identities": None}
        notes.append(_averaging_note(data, layer))
        if partial := list(compress(names, ~whole)):
            notes.append(
                f"The model was fitted without {len(partial)} {layer} channels that lack some "
                f"stimulus in every animal: {listed(partial)}."
            )
        if alone := [name for name in every if name not in set(names)]:
            notes.append(
                f"Dropped {len(alone)} {layer} channels that only one animal has, since that "
                f"animal could not be held out: {listed(alone)}."
            )
    if not changes:
        raise InputError(
            "No channel's name occurs in two animals, so there is nothing to average over animals. "
            "Name each channel's animal (data.options.channel_group, or one file per animal), and "
            "give the same glomerulus or cell type the same name in all of them."
        )
    return replace(data, notes=notes, **changes)


def _averaging_note(data: Dataset, layer: str) -> str:
    animals, groups = animals_of(data, layer), np.array(getattr(data, f"{layer}_groups"))
    gaps = gaps_of(data, layer)
    counts = sum(~gaps[:, groups == animal].all(axis=1) for animal in animals)
    note = f"The {layer}'s channels were averaged by name over {len(animals)} animals."
    labels = np.array(data.stimulus_labels or data.stimuli)
    for count in np.unique(counts)[::-1]:
        if count < len(animals):
            note += f" Only {count} of them had {listed(labels[counts == count].tolist())}."
    return note


def of_animals(data: Dataset, animals: Sequence[str]) -> Dataset:
    """Some animals' channels of both layers."""
    for layer in LAYERS:
        own = np.flatnonzero(np.isin(getattr(data, f"{layer}_groups"), animals))
        data = with_channels(data, layer, own.tolist())
    return data


def of_animal(data: Dataset, animal: str) -> Dataset:
    """One animal's output, on the stimuli that it was given, under names without the animal.

    The input is the animal's own if it has one, and otherwise the mean of the animals that have.
    """
    changes: dict[str, Any] = {"name": animal, "notes": (), "planted": None}
    given = np.ones(len(data.stimuli), dtype=bool)
    own = {}
    for layer in LAYERS:
        mine = np.isin(getattr(data, f"{layer}_groups") or [""], [animal])
        if mine.any():
            own[layer] = np.flatnonzero(mine).tolist()
            given &= ~gaps_of(data, layer)[:, mine].all(axis=1)
    data = data.with_stimuli(np.flatnonzero(given).tolist())
    for layer, columns in own.items():
        data = with_channels(data, layer, columns)
    for layer in LAYERS:
        if (names := data.identities(layer)) is not None:
            distinct = list(dict.fromkeys(names))
            values = _by_name(getattr(data, f"{layer}s"), names, distinct)
            whole = _whole_channels(values, layer)
            changes[f"{layer}s"] = values[:, :, whole]
            changes[f"{layer}_channels"] = list(compress(distinct, whole))
            changes |= {f"{layer}_groups": None, f"{layer}_identities": None}
    return replace(data, **changes)


def stacked(data: Dataset, layer: str, animals: Sequence[str], names: Sequence[str]) -> Array:
    """Animals × stimuli × the named channels, as trial means; NaN where an animal lacks one."""
    mean, groups = trial_mean(getattr(data, f"{layer}s")), getattr(data, f"{layer}_groups")
    identities = np.array(data.identities(layer), dtype=object)
    owned = (np.array(groups) == animal for animal in animals)
    return np.array([_by_name(mean[None, :, own], identities[own], names)[0] for own in owned])


def matched(data: Dataset) -> Dataset:
    """The channels that both layers have, in the input's order."""
    if data.output_kind != "responses":
        raise InputError(
            f"A model of matched channels predicts responses, and this output is a "
            f"{data.output_kind} matrix. Give the output's responses, or use model=posterior."
        )
    ours, theirs = (_distinct_names(data, layer) for layer in LAYERS)
    if ours is None or theirs is None:
        n, m = data.inputs.shape[2], data.outputs.shape[2]
        if n != m:
            raise InputError(
                f"The input has {n} channels and the output has {m}, and they are not both named, "
                "so they cannot be matched. Name the channels, or use model=posterior."
            )
        note = f"The {n} channels have no names in one layer or both, and were matched by position."
        return replace(data, notes=[*data.notes, note])
    places = [{name: i for i, name in enumerate(names)} for names in (ours, theirs)]
    shared = [name for name in ours if name in places[1]]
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
    notes = list(data.notes)
    for layer, own, other in zip(LAYERS, places, places[::-1], strict=True):
        data = with_channels(data, layer, [own[name] for name in shared])
        if alone := [name for name in own if name not in other]:
            notes.append(
                f"Dropped {len(alone)} channels that only the {layer} has: {listed(alone, 100)}."
            )
    return replace(data, notes=notes)


def _distinct_names(data: Dataset, layer: str) -> Sequence[str] | None:
    """The channels' names without their animal if that tells them apart, and else with it."""
    if (names := data.identities(layer)) is None:
        return None
    if any(recurring(data, each) for each in LAYERS):
        names = getattr(data, f"{layer}_channels")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"The {layer} has several channels named {twice[0]!r}, so they cannot be matched by "
            "name. If they are from different animals, say which and set animals=average."
        )
    return names


def with_channels(data: Dataset, layer: str, columns: list[int]) -> Dataset:
    changes: dict[str, Any] = {f"{layer}s": getattr(data, f"{layer}s")[:, :, columns]}
    for field in (f"{layer}_channels", f"{layer}_groups", f"{layer}_identities"):
        if (labels := getattr(data, field)) is not None:
            changes[field] = type(labels)(labels[i] for i in columns)
    return replace(data, **changes)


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
