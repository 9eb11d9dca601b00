"""A continuous recording, and the table that says when each stimulus came."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from connfit._arrays import Array, Index
from connfit.data.files.assembly import Labels, assembled, joined
from connfit.data.files.columns import leave_out
from connfit.data.files.grid import read_grid
from connfit.data.files.layer import Layer
from connfit.data.files.names import duplicates, listed, suggests, words
from connfit.data.files.opening import opened
from connfit.data.files.options import Options
from connfit.data.files.recordings.windows import Clock, spike_responses, trace_responses
from connfit.data.files.table import Table
from connfit.errors import InputError


@dataclass
class Recording:
    """A trace, which has a clock, or spike times.

    Attributes:
        channels: a table made by ``Table.of``, with a row for each channel.
        names: the columns of that table that name the channels, unless ``channel`` says otherwise.
        read: for a trace, samples × channels from a slice of the samples and the channels wanted.
        units: for spikes, the times and observed intervals of each channel wanted.
    """

    source: str
    channels: Table
    names: list[int] = field(default_factory=list)
    clock: Clock | None = None
    read: Callable[[slice, Index], Any] | None = None
    units: Callable[[Index], Iterable[tuple[Array, Array | None]]] | None = None
    notes: list[str] = field(default_factory=list)


def onsets_table(options: Options) -> Table:
    """The file that ``onsets`` names. It shares the recording's options for text files."""
    path = Path(options.onsets).expanduser()
    with opened(path, tables_only=True):
        plain = replace(options, header=True, skip_rows=0)
        table = Table(read_grid(path, plain, names_first=False)).tidied()
    if any(name and table.grid.number(name) is not None for name in table.header):
        raise InputError(f"{path} needs a header, such as: onset,stimulus")
    return table


def cut(recording: Recording, events: Table, options: Options) -> Layer:
    """The response of each channel to each onset, as trials × stimuli × channels."""
    channels, notes = recording.channels, recording.notes
    options.refuse(("value", "repeats", "stimulus_names"), "a recording with onsets")
    count = len(channels.cells)
    _select(events, channels, options)
    onset = onset_column(events)
    stimulus = events.places("stimulus") or [stimulus_column(events, onset)]
    names = channels.places("channel") or recording.names
    ignored = _leave_out(events, "stimulus", stimulus) | _leave_out(channels, "channel", names)
    if len(channels.cells) < count:
        notes.append(f"{recording.source}: kept {len(channels.cells)} of {count} channels.")
    onsets, wanted, read = _onsets(events, onset, recording.clock), channels.rows, recording.read
    if recording.units:
        values = spike_responses(recording.source, recording.units(wanted), onsets, options, notes)
    else:
        assert read and recording.clock
        values = trace_responses(
            lambda part: read(part, wanted), recording.clock, onsets, options, notes
        )

    def label(table: Table, places: list[int], role: str) -> Any:
        aliases = None if role == "trial" else options.aliases
        found = joined((table.labels(i, role != "channel") for i in places), aliases, notes)
        return found if found is None else found[None] if table is channels else found[:, None]

    labels = Labels(
        stimulus=label(events, stimulus, "stimulus"),
        channel=label(channels, names, "channel"),
        trial=label(events, events.places("trial"), "trial"),
        group=label(events, events.places("group"), "group"),
        channel_group=label(channels, channels.places("channel_group"), "channel_group"),
    )
    _check_unique(recording.source, labels, options)
    layer = assembled(recording.source, values, labels, options, None)
    notes.append(
        f"{events.source}: {len(onsets)} onsets from {events.name(onset)!r}, with the stimuli in "
        f"{listed(events.name(i) for i in stimulus)}."
    )
    notes += _mixed_conditions(events, onset, stimulus, labels.stimulus[:, 0])
    layer.notes, layer.ignored = [*events.notes, *channels.notes, *notes], ignored
    return layer


def _select(events: Table, channels: Table, options: Options) -> None:
    """Each condition of ``where`` goes to the table that has its column."""
    for name, wanted in options.conditions().items():
        tables = [table for table in (channels, events) if table.find(name, False)]
        if not tables or (len(tables) > 1 and name != "id"):
            raise InputError(
                f"{options.prefix}where names {name!r}, which must be a column of either the "
                f"channels ({listed(channels.header, 20)}) or the onsets "
                f"({listed(events.header, 20)})."
            )
        tables[0].select({name: wanted})


def _leave_out(table: Table, role: str, places: list[int]) -> set[str]:
    """Only labels count here: ``ignore`` never means a column of these tables."""
    present = {x for place in places[:1] for x in table.texts(place, role == "stimulus")}
    own = tuple(x for x in table.options.ignore if x in present or " / " in x)
    table.options = replace(table.options, ignore=own)
    return leave_out(table, {role: places})


def onset_column(events: Table) -> int:
    if events.options.onset:
        return events.places("onset")[0]
    header = events.header
    timed = [i for i, name in enumerate(header) if suggests(name, "onset") and not _is_an_end(name)]
    starts = [
        i
        for i in timed
        if {"onset", "onsets", "start"} & set(words(header[i])) or suggests(header[i], "stimulus")
    ]
    numeric = (i for i in range(len(header)) if events.grid.numbers(events.cells[:, i]) is not None)
    only = list(numeric) if len(header) == 2 else []
    return _the_one(events, starts or timed or only, "onset", "the times of the onsets")


def stimulus_column(events: Table, onset: int) -> int:
    headings = {i: name for i, name in enumerate(events.header) if i != onset}
    others = [i for i, x in headings.items() if x not in ("", "id") and not _is_a_time(x)]
    named = [i for i in others if suggests(headings[i], "stimulus")]
    others = [i for i in others if not suggests(headings[i], "trial") or "type" in headings[i]]
    return _the_one(events, named or others, "stimulus", "the names of the stimuli")


def _is_an_end(name: str) -> bool:
    return bool({"stop", "end", "off", "offset", "duration"} & set(words(name)))


def _is_a_time(name: str) -> bool:
    return suggests(name, "onset") or _is_an_end(name)


def _the_one(events: Table, found: list[int], option: str, what: str) -> int:
    if len(found) != 1:
        raise InputError(
            f"It is unclear which column of {events.source} holds {what}. Set "
            f"{events.options.prefix}{option} to one of: {listed(events.header, 20)}."
        )
    return found[0]


def _onsets(events: Table, column: int, clock: Clock | None) -> Array:
    """The onsets, on the recording's clock."""
    name, prefix = events.name(column), events.options.prefix
    onsets = events.values(column, "Give every onset as a number of seconds.")
    if not np.isfinite(onsets).all():
        line = events.lines[np.isfinite(onsets).argmin()]
        raise InputError(
            f"{events.source}, line {line} has no onset. Fill it in, or remove the row."
        )
    if suggests(name, "other unit"):
        raise InputError(f"{events.source} seems not to give {name!r} in seconds. Convert it.")
    if len(np.unique(onsets)) < len(onsets):
        raise InputError(
            f"{events.source} has several onsets at {duplicates(map(str, onsets))[0]}. Give each "
            f"trial once, in time from the start of the recording, or choose rows with "
            f"{prefix}where."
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


def _check_unique(source: str, labels: Labels, options: Options) -> None:
    if labels.channel is None:
        return
    names = (
        labels.channel
        if labels.channel_group is None
        else labels.channel_group + "/" + labels.channel
    )
    if repeated := duplicates(names.flat):
        raise InputError(
            f"{source} has duplicate channel names: {listed(repeated)}. Give each its own, or set "
            f"{options.prefix}channel_group to their animal."
        )


def _mixed_conditions(events: Table, onset: int, stimulus: list[int], names: Any) -> list[str]:
    """A warning about columns, such as a concentration, that differ between a stimulus's trials."""
    used = {onset, *stimulus, *events.places("trial")}
    mixed = [
        name
        for i, name in enumerate(events.header)
        if i not in used
        and not (suggests(name, "trial") or _is_a_time(name))
        and 2 * len(set(texts := events.texts(i))) <= len(names)
        and len(set(zip(names, texts, strict=True))) > len(set(names))
    ]
    note = (
        f"{events.source}: trials that differ in {listed(mixed)} were taken for repeats of one "
        f"stimulus. To keep them apart, add such a column to {events.options.prefix}stimulus."
    )
    return [note] if mixed else []
