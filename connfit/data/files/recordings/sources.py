"""Continuous recordings in tables and in files of arrays, among them suite2p's."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from connfit.data.files.arrays import chosen, clock_of, described, sliced
from connfit.data.files.columns import leave_out, read_labels, response_columns, responses
from connfit.data.files.containers import variables
from connfit.data.files.layer import Layer
from connfit.data.files.lists import Content, given_names, vectors
from connfit.data.files.names import canonical, natural, suggests
from connfit.data.files.options import Options, check_size
from connfit.data.files.recordings.onsets import Recording, cut, onsets_table
from connfit.data.files.recordings.windows import Clock
from connfit.data.files.table import Table
from connfit.errors import InputError

_SUITE2P = ("F", "Fneu", "spks", "F_chan2", "Fneu_chan2")


def table_recording(table: Table) -> Layer:
    """A row for each sample or, if ``channel`` names a column, for each spike or each value."""
    options = table.options
    own = {name: wanted for name, wanted in options.conditions().items() if table.find(name, False)}
    rest = {name: wanted for name, wanted in options.conditions().items() if name not in own}
    filters = table.select(own)
    roles = {role: table.places(role) for role in ("time", "channel", "channel_group")}
    if not roles["time"] and options.rate is None:
        timed = [i for i, name in enumerate(table.header) if suggests(name, "time")]
        roles["time"] = timed if len(timed) == 1 else []
    by_row = bool(roles["channel"]) and roles["channel"][0] >= 0
    if not by_row:
        levels = range(-len(table.top.levels), 0)
        roles["channel"] = roles["channel"] or [
            i for i in levels if i not in roles["channel_group"]
        ]
    ignored = leave_out(table, roles)
    used = [*filters, *(place for places in roles.values() for place in places)]
    reading = _long_recording if by_row and options.axes[-1:] != ("time",) else _wide_recording
    recording = reading(table, roles, used)
    groups = ("group",) if roles["channel_group"] else ()
    left = replace(options, where=rest or None, channel=(), channel_group=groups, value=None)
    left = replace(left, sheet=None, ignore=tuple(x for x in options.ignore if x not in ignored))
    recording.channels.options, recording.notes = left, table.notes
    layer = cut(recording, onsets_table(left), left)
    layer.ignored |= ignored
    return layer


def _channel_table(source: str, count: int, names: Any, groups: Any, options: Options) -> Table:
    columns = {"name": names, "group": groups, "position": range(1, count + 1)}
    return Table.of(source, {name: x for name, x in columns.items() if x is not None}, options)


def _wide_recording(table: Table, roles: dict[str, list[int]], used: list[int]) -> Recording:
    options = replace(table.options, aliases=None)
    turned = options.axes == ("channel", "time")
    if options.axes not in ((), ("time", "channel"), ("channel", "time")):
        raise InputError(f"For a trace, {options.prefix}axes is [time,channel] or [channel,time].")
    if turned and not options.channel:
        roles["channel"] = [0] if table.grid.numbers(table.cells[:, 0]) is None else []
        used = [*used, *roles["channel"]]
    columns = response_columns(table, used)
    timing = [table.header[i] for i in columns if suggests(table.header[i], "time", "onset")]
    if timing and not options.keeps(timing[0]):
        raise InputError(
            f"Column {timing[0]!r} of {table.source} seems to be a time, not a channel. Name it as "
            f"{options.prefix}time, as {options.prefix}ignore, or as {options.prefix}keep."
        )
    table.options = options
    values, labels = responses(table, columns), read_labels(table, roles, columns)
    values = values.T if turned else values
    names, groups, times = (
        x if x is None else x.ravel() for x in (labels.channel, labels.channel_group, labels.time)
    )
    steps = np.diff(table.lines)
    if times is None and not turned and len(set(steps)) > 1:
        raise InputError(
            f"{table.source} has no sample at line {table.lines[steps.argmax()] + 1}, which would "
            "shift all later times. Write NaN for a missing sample, or add a column of times."
        )
    given = given_names("channel", {}, options)
    names = names if given is None else _fitting(table.source, given, values.shape[1], options)
    return Recording(
        table.source,
        _channel_table(table.source, values.shape[1], names, groups, options),
        [] if names is None else [0],
        Clock.of(table.source, len(values), options, times),
        lambda part, wanted: values[part, wanted],
    )


def _long_recording(table: Table, roles: dict[str, list[int]], used: list[int]) -> Recording:
    options = table.options = replace(table.options, aliases=None)
    if not roles["time"]:
        raise InputError(
            f"Set {options.prefix}time to the column of {table.source} that holds times."
        )
    labels = read_labels(table, roles, [])
    codes, spellings = pd.factorize(labels.channel[:, 0])
    names, times = np.array(list(map(canonical, spellings)), object)[codes], labels.time[:, 0]
    groups = names if labels.channel_group is None else labels.channel_group[:, 0]
    codes, pairs = _in_natural_order(groups, names)
    groups = None if labels.channel_group is None else [group for group, _ in pairs]
    channels = _channel_table(
        table.source, len(pairs), [name for _, name in pairs], groups, options
    )
    if options.value is None:
        shared = len(np.unique(times)) * len(pairs) == len(times) and len(pairs) > 1
        if shared:
            raise InputError(
                f"Every channel of {table.source} has the same times, so its rows are samples and "
                f"not spikes. Set {options.prefix}value to the column of values."
            )
        return _spikes(table.source, channels, [0], times, codes)
    stamps, moments = np.unique(times, return_inverse=True)
    check_size(f"{table.source}, as times × channels,", len(stamps) * len(pairs))
    if len(np.unique(moments * len(pairs) + codes)) < len(codes):
        raise InputError(
            f"{table.source} has two values for one channel and time. Choose rows with "
            f"{options.prefix}where, or set {options.prefix}channel_group."
        )
    values = np.full((len(stamps), len(pairs)), np.nan)
    values[moments, codes] = responses(table, table.places("value"))[:, 0]
    clock = Clock.of(table.source, len(stamps), options, stamps)
    return Recording(table.source, channels, [0], clock, lambda part, wanted: values[part, wanted])


def _in_natural_order(groups: Any, names: Any) -> tuple[Any, list[tuple[str, str]]]:
    """Codes for the channels that do not depend on which of them happened to fire first."""
    codes, found = pd.MultiIndex.from_arrays([groups, names]).factorize()
    order = sorted(range(len(found)), key=lambda i: tuple(map(natural, found[i])))
    return np.argsort(order)[codes], [found[i] for i in order]


def _spikes(source: str, channels: Table, names: list[int], times: Any, codes: Any) -> Recording:
    trains = np.split(times[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    return Recording(
        source, channels, names, units=lambda wanted: ((trains[i], None) for i in wanted)
    )


def _fitting(source: str, names: list[str], count: int, options: Options) -> list[str]:
    if len(names) != count:
        raise InputError(
            f"{source} needs {count:,} channel names, and has {len(names):,}. Check "
            f"{options.prefix}axes and {options.prefix}channel_names."
        )
    return names


def with_suite2p(path: Path, content: Content) -> Content | None:
    """The variables of a file from suite2p, with its marks for cells; None for any other file."""
    beside = path.with_name("iscell.npy")
    if path.suffix == ".npy" and path.stem in _SUITE2P and beside.is_file():
        return content | variables(beside)
    return content if {"F", "iscell"} <= content.keys() else None


def array_recording(path: Path, content: Content, options: Options) -> Layer:
    """An array whose axes are channel and time, or channel and spike; or a list of spikes."""
    options.refuse(("value", "columns"), f"a {path.suffix} file")
    notes, suite2p = list[str](), with_suite2p(path, content)
    if suite2p:
        options, notes = _as_suite2p(path, suite2p, options)
    elif path.stem in _SUITE2P:
        notes.append(f"{path} has no iscell.npy beside it, so all its ROIs were kept.")
    content = suite2p or content
    name = chosen(path, content, options)
    source, variable = described(path, content, name), content[name]
    axes = options.axes or ("channel", "time") * (path.stem in _SUITE2P)
    roles = sorted(axis for axis in axes if not axis.isdigit())
    if len(axes) != len(variable.shape) or roles not in (
        ["channel", "time"],
        ["channel", "spike"],
        ["spike"],
    ):
        raise InputError(
            f"{source} has shape {variable.shape}. With onsets, set {options.prefix}axes to "
            "[channel,time] or [time,channel] for a trace, or to [channel,spike] for spike times."
        )
    given = given_names("channel", content, options)
    if roles == ["spike"]:
        units = _fitting(source, [canonical(x) for x in given or ()], variable.size, options)
        codes, pairs = _in_natural_order(units, units)
        channels = _channel_table(source, len(pairs), [x for x, _ in pairs], None, options)
        times = np.ravel(variable.load()).astype(float)
        return cut(_spikes(source, channels, [0], times, codes), onsets_table(options), options)
    count = variable.shape[axes.index("channel")]
    columns: dict[str, Any] = (
        {} if given is None else {"name": _fitting(source, given, count, options)}
    )
    columns |= vectors(content, count) | {"position": range(1, count + 1)}
    if suite2p:
        marks = np.asarray(content["iscell"].load())
        marks = (marks[:, 0] if marks.ndim == 2 else marks).astype(int)
        if len(marks) != count:
            raise InputError(
                f"{source} has {count} ROIs, but its iscell has {len(marks)}. "
                "Use both from one run."
            )
        columns["iscell"] = marks
    recording = Recording(
        source, Table.of(source, columns, options), [0] * bool(given), notes=notes
    )
    along = "time" if "time" in axes else "spike"
    read = sliced(source, variable, axes, (along, "channel"), options)
    if along == "time":
        recording.clock = clock_of(source, variable.shape[axes.index("time")], content, options)
        recording.read = lambda part, wanted: read(part)[:, wanted]
    else:
        spikes = read(slice(None))
        recording.units = lambda wanted: ((spikes[:, i], None) for i in wanted)
    return cut(recording, onsets_table(options), options)


def _as_suite2p(path: Path, content: Content, options: Options) -> tuple[Options, list[str]]:
    name = options.variable or (path.stem if path.suffix == ".npy" else "F")
    conditions, rate = options.conditions(), options.rate
    notes = [f"{path}: read suite2p's {name} as it is, with no neuropil subtracted."]
    if "iscell" not in conditions:
        notes.append(f"{path}: kept the ROIs that iscell marks as cells.")
    if rate is None and options.time is None and "ops.fs" in content:
        rate = float(content["ops.fs"].load())
        notes.append(f"{path}: took the rate of {rate:g} frames per second from ops.fs.")
    axes, where = options.axes or ("channel", "time"), {"iscell": ["1"]} | conditions
    return replace(options, variable=name, axes=axes, rate=rate, where=where), notes
