"""What to do where a channel has no trial at all for a stimulus."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from connfit._arrays import Mask
from connfit.data.dataset import not_presented
from connfit.data.layer import Layer
from connfit.data.names import listed
from connfit.errors import InputError
from connfit.io.options import Doubt

POLICIES = ("error", "drop_channels", "drop_stimuli", "zero")


def apply_policy(layers: Sequence[Layer], policy: str, notes: list[str]) -> list[Layer]:
    """Two aligned layers without their empty lines, and with their gaps treated as asked."""
    layers = [
        x if x.is_matrix else _without_channels(x, _gaps(x).all(axis=0), "no values")
        for x in layers
    ]
    empty = np.any([_gaps(layer).all(axis=1) for layer in layers], axis=0)
    layers = _without_stimuli(layers, empty, "no values in a layer", notes)
    if policy == "drop_stimuli":
        incomplete = np.any([_incomplete(layer) for layer in layers], axis=0)
        layers = _without_stimuli(layers, incomplete, "a wholly missing channel or pair", notes)
    return [_resolved(layer, policy) for layer in layers]


def _gaps(layer: Layer) -> Any:
    """Stimuli × channels: where every trial is missing."""
    return np.isnan(layer.values).all(axis=0)


def _labels(names: Sequence[str] | None, chosen: Mask) -> list[str]:
    return [names[i] if names else str(i + 1) for i in np.flatnonzero(chosen).tolist()]


def _noted(layer: Layer, note: str) -> Layer:
    return replace(layer, notes=[*layer.notes, f"{layer.source}: {note}"])


def _without_channels(layer: Layer, dropped: Mask, reason: str) -> Layer:
    if not dropped.any():
        return layer
    if dropped.all():
        raise InputError(
            f"Every channel of {layer.source} has {reason}. Check the file, or choose another "
            "data.missing."
        )
    which = listed(_labels(layer.channels, dropped))
    layer = _noted(layer, f"dropped {dropped.sum()} channels with {reason}: {which}.")
    return layer.with_channels(np.flatnonzero(~dropped).tolist())


def _without_stimuli(
    layers: Sequence[Layer], dropped: Mask, reason: str, notes: list[str]
) -> list[Layer]:
    if dropped.all():
        raise InputError(
            "Every stimulus lacks values in some channel. Set data.missing=drop_channels or zero."
        )
    if dropped.any():
        which = listed(_labels(layers[0].stimuli, dropped), 100)
        notes.append(f"Dropped {dropped.sum()} stimuli with {reason}: {which}.")
    return [layer.with_stimuli(np.flatnonzero(~dropped).tolist()) for layer in layers]


def _incomplete(layer: Layer) -> Mask:
    """The stimuli to drop so that no gap is left.

    In a matrix, a stimulus that lacks most of its pairs goes first, and takes no other with it.
    """
    missing = _gaps(layer)
    if not layer.is_matrix:
        return missing.any(axis=1)
    absent = 2 * missing.sum(axis=1) > len(missing)
    return absent | missing[:, ~absent].any(axis=1)


def _resolved(layer: Layer, policy: str) -> Layer:
    missing = _gaps(layer)
    if not missing.any():
        return layer
    rows, columns = _incomplete(layer), missing.any(axis=0)
    if policy == "drop_channels" and not layer.is_matrix:
        return _without_channels(layer, columns, "a wholly missing stimulus")
    if policy == "zero" and not layer.is_matrix:
        note = f"set {missing.sum()} wholly missing responses to zero, in {columns.sum()} channels."
        return _noted(replace(layer, values=np.where(missing, 0.0, layer.values)), note)
    stray = missing & ~not_presented(missing, layer.groups)
    if not stray.any():
        animals = dict.fromkeys(_labels(layer.groups, columns))
        return _noted(
            layer,
            f"{len(animals)} animals ({listed(animals)}) each lack some of {rows.sum()} stimuli "
            f"({listed(_labels(layer.stimuli, rows))}). All were kept.",
        )
    row = stray.any(axis=1)
    channel = _labels(layer.stimuli if layer.is_matrix else layer.channels, stray[row.argmax()])[0]
    choices, best = f"drop_stimuli (loses {rows.sum()})", "drop_stimuli"
    if not layer.is_matrix:
        choices += f", drop_channels (loses {columns.sum()}) or zero"
        best = "drop_channels" if columns.mean() <= rows.mean() else best
    raise Doubt(
        f"{layer.source} has no value (NaN or empty) for stimulus "
        f"{_labels(layer.stimuli, row)[0]!r} in {'column' if layer.is_matrix else 'channel'} "
        f"{channel!r}, in any trial; there are {stray.sum()} such gaps.",
        advice=f"Set data.missing to {choices}.",
        remedy={"missing": best},
    )
