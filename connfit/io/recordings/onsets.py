"""A continuous recording, and the table that says when each stimulus came."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from connfit._arrays import Array, Index
from connfit.data.layer import Layer
from connfit.data.names import duplicates, listed, suggests, words
from connfit.errors import InputError
from connfit.io.assembly import Labels, assembled, joined
from connfit.io.grid import read_grid
from connfit.io.lists import NAME, label, select
from connfit.io.opening import opened
from connfit.io.options import Options
from connfit.io.recordings.windows import Clock, Trials, spike_responses, trace_responses
from connfit.io.table import Table

_STARTS = {"onset", "onsets", "start", "on", "open", "opens", "opened", "opening", "delivery"}
_ENDS = {"stop", "end", "off", "offset", "duration", "close", "closed"}


@dataclass
class Recording:
    """A trace, which has a clock, or spike times.

    Attributes:
        channels: a row for each channel. The first column holds their names or their numbers.
        read: for a trace, samples × channels from a slice of the samples and the channels wanted.
        units: for spikes, the times and observed intervals of each channel wanted.
        invalid: intervals of time in which nothing counts.
    """

    source: str
    channels: Table
    clock: Clock | None = None
    read: Callable[[slice, Index], Any] | None = None
    units: Callable[[Index], Iterable[tuple[Array, Any]]] | None = None
    notes: list[str] = field(default_factory=list)
    invalid: Any = ()


def side_table(name: str | Path, options: Options) -> Table:
    """A table beside a recording, such as its onsets. It shares the options for text files."""
    path = Path(name).expanduser()
    with opened(path, tables_only=True):
        plain = replace(options, header=True, skip_rows=0)
        table = Table(read_grid(path, plain, names_first=False)).tidied()
    if any(name and table.grid.number(name) is not None for name in table.header):
        raise InputError(f"{path} needs a header, such as: onset,stimulus")
    return table


def cut(recording: Recording, options: Options, events: Table | None = None) -> Layer:
    """The response of each channel to each onset, as trials × stimuli × channels."""
    source, channels, notes = recording.source, recording.channels, recording.notes
    options.refuse(("value", "repeats", "stimulus_names"), "a recording with onsets")
    events = events or side_table(options.onsets, options)
    select([channels, events], options)
    onset = _onset_column(events)
    stimulus = events.places("stimulus") or [_stimulus_column(events, onset)]
    names = channels.places("channel") or ([0] if channels.header[0] == NAME else [])
    stimuli = [events.texts(i) for i in stimulus]
    ignored = _leave_out(events, [stimuli[0], joined(stimuli)], options)
    handles = [channels.texts(i, False) for i in names or [0]]
    if not names:
        # Where a number also names a stimulus, the channel's is written as #3.
        handles = [np.where(np.isin(handles[0], stimuli[0]), "#" + handles[0], handles[0])]
    rows = channels.rows
    ignored |= _leave_out(channels, [handles[0], joined(handles)], options)
    if len(channels.cells) < (count := len(channels.grid.cells) - 1):
        notes.append(f"{source}: kept {len(channels.cells)} of {count} channels.")
    clock, read, onsets = recording.clock, recording.read, _onsets(events, onset, recording.clock)
    # A trial that was given up may have neither an onset nor a stimulus.
    known = np.isfinite(onsets) | ~np.isin(events.texts(stimulus[0]), ["", "nan"])
    events.keep(0, known)
    trials = Trials(source, onsets, options, clock.unit if clock else "s", recording.invalid)
    if recording.units:
        values = spike_responses(recording.units(channels.rows), trials, notes)
    else:
        assert read and clock
        kept, wanted = handles[0][np.isin(rows, channels.rows)], channels.rows
        values = trace_responses(lambda part: read(part, wanted), clock, trials, notes, kept)
    labels = Labels()
    for role, places in (("stimulus", stimulus), ("trial", []), ("group", [])):
        if (found := label(events, role, notes, places)) is not None:
            setattr(labels, role, found[:, None])
    for role, places in (("channel", names), ("channel_group", [])):
        if (found := label(channels, role, notes, places)) is not None:
            setattr(labels, role, found[None])
    full = joined(x for x in (labels.channel_group, labels.channel) if x is not None)
    if names and (repeated := duplicates(full.flat)):
        raise InputError(
            f"{source} has duplicate channel names: {listed(repeated)}. Give each its own, or set "
            f"{options.prefix}channel_group to their animal."
        )
    layer = assembled(source, values[known], labels, options, None)
    notes += _column_notes(events, onset, stimulus, labels.stimulus[:, 0])
    layer.notes, layer.ignored = [*events.notes, *channels.notes, *notes], ignored
    return layer


def _leave_out(table: Table, spellings: list[Any], options: Options) -> set[str]:
    """Drop the rows that ``ignore`` lists in any spelling. Return the entries that matched."""
    table.keep(0, np.asarray(~np.isin(spellings, options.ignore).any(axis=0)))
    return set(np.ravel(spellings)) & set(options.ignore)


def _time_columns(events: Table) -> dict[int, Array]:
    """The columns of numbers that are named like a time, or fall inside their trials."""
    found = {i: events.grid.numbers(events.cells[:, i]) for i in range(len(events.header))}
    numeric = {events.header[i]: x for i, x in found.items() if x is not None}
    start, stop = (numeric.get(name, np.inf) for name in ("start_time", "stop_time"))
    return {
        i: x
        for (i, x), name in zip(found.items(), events.header, strict=True)
        if x is not None
        and not _ENDS & set(words(name))
        and (_is_a_time(name) or np.mean((start <= x) & (x <= stop)) > 0.5)
    }


def _onset_column(events: Table) -> int:
    header, timed = events.header, _time_columns(events)
    varied = [i for i, x in timed.items() if 2 * len(np.unique(x)) > np.isfinite(x).sum()]
    starts = [i for i in varied if _STARTS & {*words(header[i])} or suggests(header[i], "stimulus")]
    # A lone column that is named like a time has its faults named when it is read.
    named = [i for i, x in enumerate(header) if _is_a_time(x) and not _ENDS & set(words(x))]
    numeric = (i for i in range(len(header)) if events.grid.numbers(events.cells[:, i]) is not None)
    only = list(numeric) if len(header) == 2 else []
    found = events.places("onset") or starts or named or only
    return _the_one(events, found, "onset", "the times of the onsets")


def _stimulus_column(events: Table, onset: int) -> int:
    headings = {i: name for i, name in enumerate(events.header) if i != onset}
    others = [i for i, x in headings.items() if x not in ("", "id", "tags") and not _is_a_time(x)]
    named = [i for i in others if suggests(headings[i], "stimulus")]
    others = [i for i in others if not suggests(headings[i], "trial") or "type" in headings[i]]
    found = named or others or events.find("tags")
    return _the_one(events, found, "stimulus", "the names of the stimuli")


def _is_a_time(name: str) -> bool:
    return suggests(name, "onset", "time") or bool((_STARTS | _ENDS) & set(words(name)))


def _the_one(events: Table, found: list[int], option: str, what: str) -> int:
    if len(found) != 1:
        choices = [events.name(i) for i in found] or events.header
        raise InputError(
            f"It is unclear which column of {events.source} holds {what}. Set "
            f"{events.options.prefix}{option} to one of: {listed(choices, 20)}."
        )
    return found[0]


def _onsets(events: Table, column: int, clock: Clock | None) -> Array:
    """The onsets, on the recording's clock."""
    name, prefix = events.name(column), events.options.prefix
    onsets = events.values(column, "Give every onset as a number of seconds.")
    if np.isinf(onsets).any() or np.isnan(onsets).all() or suggests(name, "other unit"):
        raise InputError(f"{events.source} seems not to give {name!r} in seconds. Convert it.")
    if repeated := duplicates(map(str, onsets[~np.isnan(onsets)])):
        raise InputError(
            f"{events.source} has several onsets at {repeated[0]}. Give each trial once, in time "
            f"from the start of the recording, or choose rows with {prefix}where."
        )
    if suggests(name, "ticks"):
        if clock is None and events.options.rate is None:
            raise InputError(f"{events.source} counts {name!r} in samples. Set {prefix}rate.")
        return clock.time(onsets) if clock else onsets / (events.options.rate or 1.0)
    if clock and clock.unit != "s":
        raise InputError(
            f"{clock.source} does not say how fast it was sampled. Set {prefix}rate to the samples "
            "per second or, if the onsets count frames, head their column 'frame'."
        )
    return onsets


def _column_notes(events: Table, onset: int, stimulus: list[int], names: Any) -> list[str]:
    """Which columns were used, and which others, such as a concentration, may have been meant."""
    prefix, used = events.options.prefix, {onset, *stimulus, *events.places("trial")}
    notes = [
        f"{len(names)} onsets from {events.name(onset)!r}, with the stimuli in "
        f"{listed(map(events.name, stimulus))}"
    ]
    times = [events.name(i) for i in _time_columns(events) if i not in used]
    if times and not events.options.onset:
        notes.append(f"if the stimulus came at {listed(times)} instead, set {prefix}onset to it")
    mixed = [
        name
        for i, name in enumerate(events.header)
        if i not in used
        and not (suggests(name, "trial") or _is_a_time(name))
        and 2 * len(set(texts := events.texts(i))) <= len(names)
        and len(set(zip(names, texts, strict=True))) > len(set(names))
    ]
    if mixed:
        notes.append(
            f"trials that differ in {listed(mixed)} were taken for repeats of one stimulus. To "
            f"keep them apart, add such a column to {prefix}stimulus"
        )
    return [f"{events.source}: {note}." for note in notes]
