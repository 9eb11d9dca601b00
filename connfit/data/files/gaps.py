"""What to do where a channel has no trial at all for a stimulus."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from connfit._arrays import Mask
from connfit.data.files.layer import Layer
from connfit.data.files.names import listed
from connfit.errors import InputError

POLICIES = ("error", "drop_channels", "drop_stimuli", "zero")


def gaps(layer: Layer) -> Any:
    """Stimuli × channels: where every trial is missing."""
    return np.isnan(layer.values).all(axis=0)


def label(names: Sequence[str] | None, kept: Mask) -> list[str]:
    return [names[i] if names else str(i + 1) for i in np.flatnonzero(kept).tolist()]


def without_channels(layer: Layer, dropped: Mask, reason: str) -> Layer:
    if not dropped.any():
        return layer
    if dropped.all():
        raise InputError(
            f"Every channel of {layer.source} has {reason}. Check the file, or choose another "
            "data.missing."
        )
    note = (
        f"{layer.source}: dropped {dropped.sum()} channels with {reason}: "
        f"{listed(label(layer.channels, dropped))}."
    )
    return replace(
        layer,
        values=layer.values[:, :, ~dropped],
        channels=layer.channels and label(layer.channels, ~dropped),
        identities=layer.identities and label(layer.identities, ~dropped),
        channel_groups=layer.channel_groups and label(layer.channel_groups, ~dropped),
        notes=[*layer.notes, note],
    )


def incomplete(missing: Any, matrix: bool) -> Mask:
    """The stimuli to drop so that no gap is left.

    In a matrix, a stimulus that lacks most of its pairs goes first, and takes no other with it.
    """
    if not matrix:
        return missing.any(axis=1)
    absent = 2 * missing.sum(axis=1) > len(missing)
    return absent | missing[:, ~absent].any(axis=1)


def resolved(layer: Layer, policy: str, matrix: bool) -> Layer:
    """The layer under a policy. ``drop_stimuli`` concerns both layers, and has been applied."""
    missing = gaps(layer)
    if not missing.any():
        return layer
    if policy == "drop_channels" and not matrix:
        return without_channels(layer, missing.any(axis=0), "a wholly missing stimulus")
    if policy == "zero" and not matrix:
        note = (
            f"{layer.source}: set {missing.sum()} wholly missing responses to zero, in "
            f"{missing.any(axis=0).sum()} channels."
        )
        return replace(
            layer, values=np.where(missing, 0.0, layer.values), notes=[*layer.notes, note]
        )
    row, column = np.argwhere(missing)[0]
    stimuli, channels = (
        label(names, np.ones(n, dtype=bool))
        for names, n in zip(
            (layer.stimuli, layer.stimuli if matrix else layer.channels), missing.shape, strict=True
        )
    )
    choices = f"drop_stimuli (loses {incomplete(missing, matrix).sum()})"
    if not matrix:
        choices += f", drop_channels (loses {missing.any(axis=0).sum()}) or zero"
    raise InputError(
        f"{layer.source} has no value (NaN or empty) for stimulus {stimuli[row]!r} in "
        f"{'column' if matrix else 'channel'} {channels[column]!r}, in any trial; there are "
        f"{missing.sum()} such gaps. Set data.missing to {choices}."
    )
