"""A continuous recording, whatever its format, and its cutting into trials.

The reader of each format builds a ``Recording``. ``cut`` then chooses its channels and its trials
as the options say, and returns the layer of responses.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from connfit._arrays import Array, Index
from connfit.data.names import duplicates, listed, meant_by
from connfit.errors import InputError
from connfit.io.arrays import NAME, label, select
from connfit.io.assembly import FileLayer, Labels, assembled, joined
from connfit.io.curation import drop_rejected
from connfit.io.onsets import (
    check_repeats,
    drop_untyped,
    onset_column,
    onset_times,
    side_table,
    stimulus_columns,
    stimulus_names,
)
from connfit.io.options import Options
from connfit.io.pauses import pause_note, trace_pauses
from connfit.io.spikes import Unit, spike_responses
from connfit.io.table import Table, is_among
from connfit.io.windows import Clock, Windows, no_intervals, trace_responses


@dataclass
class Traces:
    """Samples of each channel over time.

    Attributes:
        read: gives samples × channels, from a slice of the samples and the channels' positions.
    """

    clock: Clock
    read: Callable[[slice, Index], Any]


@dataclass
class SpikeTrains:
    """Spike times of each channel.

    Attributes:
        read: gives the units at these positions, one at a time.
    """

    read: Callable[[Index], Iterable[Unit]]


@dataclass
class Recording:
    """What was recorded from each channel, and what the file says about the channels.

    Attributes:
        channels: a row for each channel. The first column holds their names or their numbers.
        invalid: intervals × (start, end), in which nothing counts.
    """

    source: str
    channels: Table
    signal: Traces | SpikeTrains
    notes: list[str] = field(default_factory=list)
    invalid: Array = field(default_factory=no_intervals)

    @property
    def clock(self) -> Clock | None:
        return self.signal.clock if isinstance(self.signal, Traces) else None


def trains_by_code(times: Array, codes: Index) -> SpikeTrains:
    """Spike trains from the time of each spike and the position of its unit."""
    by_unit = times[np.argsort(codes, kind="stable")]
    trains = np.split(by_unit, np.cumsum(np.bincount(codes))[:-1])
    return SpikeTrains(lambda positions: (Unit(trains[i]) for i in positions))


def cut(recording: Recording, options: Options, events: Table | None = None) -> FileLayer:
    """The response of each channel to each onset, as trials × stimuli × channels.

    Args:
        events: a row for each trial. By default it is the file that ``onsets`` names.
    """
    source, channels, notes = recording.source, recording.channels, recording.notes
    options.refuse(("value", "stimulus_names"), "a recording with onsets")
    events = events or side_table(options.onsets, options)
    select([channels, events], options)
    drop_rejected(channels)
    onset = onset_column(events)
    stimulus = stimulus_columns(events, onset)
    drop_untyped(events, onset, stimulus)

    stimuli = [events.texts(i) for i in stimulus]
    ignored = _drop_ignored(events, stimuli, options)
    ignored |= _drop_ignored(channels, _channel_handles(channels, stimuli[0]), options)
    if channels.n_rows < channels.n_rows_read:
        notes.append(f"{source}: kept {channels.n_rows} of {channels.n_rows_read} channels.")

    onsets = onset_times(events, onset, recording.clock)
    check_repeats(events, onset, stimulus)
    labels = _labels(recording, events, stimulus, options)
    if isinstance(recording.signal, SpikeTrains):
        windows = Windows(source, onsets, options, invalid=recording.invalid)
        groups = [""] * channels.n_rows if labels.channel_group is None else labels.channel_group[0]
        responses = spike_responses(recording.signal.read(channels.rows), groups, windows, notes)
    else:
        handles = _channel_handles(channels, stimuli[0])[0]
        responses = _trace_responses(recording, recording.signal, onsets, handles, options)

    layer = assembled(source, responses, labels, options, None)
    notes.append(
        f"{events.source}: {len(onsets)} onsets from {events.name(onset)!r}, with the stimuli in "
        f"{listed(map(events.name, stimulus))}."
    )
    layer.notes = [*events.notes, *channels.notes, *notes]
    layer.ignored = ignored
    return layer


def _name_columns(channels: Table) -> list[int]:
    """The columns that name the channels; none if the channels only have numbers."""
    return channels.places("channel") or ([0] if channels.header[0] == NAME else [])


def _channel_handles(channels: Table, stimuli: Any) -> list[Any]:
    """What ``ignore`` calls each channel: the parts of its name, or else its number."""
    columns = _name_columns(channels)
    if columns:
        return [channels.texts(i, False) for i in columns]
    # Where a number also names a stimulus, the channel's is written as #3.
    numbers = channels.texts(0, False)
    return [np.where(np.isin(numbers, stimuli), "#" + numbers, numbers)]


def _drop_ignored(table: Table, name_parts: list[Any], options: Options) -> set[str]:
    """Drop the rows that ``ignore`` lists, by their whole name or by its first part.

    Returns the entries of ``ignore`` that matched.
    """
    matched, is_listed = set(), np.zeros(table.n_rows, dtype=bool)
    for names in (name_parts[0], joined(name_parts)):
        present = set(names)
        for entry in options.ignore:
            meant = [entry] if entry in present else meant_by(entry, present)
            if meant:
                matched.add(entry)
                is_listed |= is_among(names, meant)
    table.keep(0, ~is_listed)
    return matched


def _trace_responses(
    recording: Recording, traces: Traces, onsets: Array, handles: Any, options: Options
) -> Array:
    """Onsets × the channels that are kept. ``handles`` is what ``ignore`` calls those."""
    windows = Windows(recording.source, onsets, options, traces.clock.unit, recording.invalid)

    def read(samples: slice) -> Any:
        return traces.read(samples, recording.channels.rows)

    if "silence" not in options.keep:
        pauses = trace_pauses(read, traces.clock, windows)
        if windows.touch(pauses).any():
            recording.notes.append(pause_note(pauses, windows, "every channel is exactly 0"))
            windows.invalid = np.vstack([windows.invalid, pauses])
    return trace_responses(read, traces.clock, windows, recording.notes, handles)


def _labels(recording: Recording, events: Table, stimulus: list[int], options: Options) -> Labels:
    """The labels of an array of onsets × channels."""
    channels, notes = recording.channels, recording.notes

    def of_onsets(role: str) -> Any:
        names = label(events, role, notes)
        return None if names is None else names[:, None]

    def of_channels(role: str, columns: list[int]) -> Any:
        names = label(channels, role, notes, columns)
        return None if names is None else names[None]

    labels = Labels(
        stimulus=stimulus_names(events, stimulus, notes)[:, None],
        trial=of_onsets("trial"),
        group=of_onsets("group"),
        channel=of_channels("channel", _name_columns(channels)),
        channel_group=of_channels("channel_group", []),
    )
    if labels.channel is not None:
        parts = [part for part in (labels.channel_group, labels.channel) if part is not None]
        repeated = duplicates(joined(parts).flat)
        if repeated:
            raise InputError(
                f"{recording.source} has duplicate channel names: {listed(repeated)}. Give each "
                f"its own, or set {options.prefix}channel_group to their animal."
            )
    return labels
