"""Continuous recordings in tables and in files of arrays, among them suite2p's and Kilosort's."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from connfit.data.layer import Layer
from connfit.data.names import canonical, natural, suggests, words
from connfit.errors import InputError
from connfit.io.arrays import chosen, clock_of, described, sliced
from connfit.io.columns import leave_out, read_labels, response_columns, responses
from connfit.io.containers import variables
from connfit.io.lists import NAME, Content, axis_lists, axis_table, check_count, given_names
from connfit.io.options import Options, check_size
from connfit.io.recordings.onsets import Recording, cut, side_table
from connfit.io.recordings.windows import Clock
from connfit.io.table import Table

_SUITE2P = ("F", "Fneu", "spks", "F_chan2", "Fneu_chan2")


def table_recording(table: Table) -> Layer:
    """A row for each sample or, if ``channel`` names a column, for each spike or each value."""
    options = table.options
    table.options = replace(options, aliases=None)
    own = {name: wanted for name, wanted in options.conditions().items() if table.find(name, False)}
    rest = {name: wanted for name, wanted in options.conditions().items() if name not in own}
    filters = table.select(own)
    roles = {role: table.places(role) for role in ("time", "channel", "channel_group")}
    if not roles["time"] and options.rate is None:
        timed = [i for i, name in enumerate(table.header) if suggests(name, "time")]
        roles["time"] = timed if len(timed) == 1 else []
    if roles["time"] and roles["time"][0] >= 0:
        table.keep(0, ~np.isnan(table.values(roles["time"][0], "Give times as plain numbers.")))
    by_row = bool(roles["channel"]) and roles["channel"][0] >= 0
    if not by_row and not roles["channel"]:
        levels = range(-len(table.top.levels), 0)
        roles["channel"] = [i for i in levels if i not in roles["channel_group"]]
    ignored = leave_out(table, roles)
    if by_row and options.axes[-1:] != ("time",):
        recording = _long_recording(table, roles)
    else:
        recording = _wide_recording(table, roles, filters)
    groups = ("group",) if roles["channel_group"] else ()
    left = replace(options, where=rest or None, channel=(), channel_group=groups, value=None)
    left = replace(left, sheet=None, ignore=tuple(x for x in options.ignore if x not in ignored))
    recording.channels.options, recording.notes = left, table.notes
    layer = cut(recording, left)
    layer.ignored |= ignored
    return layer


def _wide_recording(table: Table, roles: dict[str, list[int]], filters: list[int]) -> Recording:
    options, turned = table.options, table.options.axes == ("channel", "time")
    if options.axes not in ((), ("time", "channel"), ("channel", "time")):
        raise InputError(f"For a trace, {options.prefix}axes is [time,channel] or [channel,time].")
    if turned and not options.channel:
        roles["channel"] = [0] if table.grid.numbers(table.cells[:, 0]) is None else []
    columns = response_columns(table, [*filters, *(i for x in roles.values() for i in x)])
    timing = [table.header[i] for i in columns if suggests(table.header[i], "time", "onset")]
    if timing and not options.keeps(timing[0]):
        raise InputError(
            f"Column {timing[0]!r} of {table.source} seems to be a time, not a channel. Name it as "
            f"{options.prefix}time, as {options.prefix}ignore, or as {options.prefix}keep."
        )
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
    names = given_names("channel", {}, options) or names
    channels = axis_table(table.source, values.shape[1], options, {NAME: names, "group": groups})
    clock = Clock.of(table.source, len(values), options, times)
    return Recording(table.source, channels, clock, lambda part, wanted: values[part, wanted])


def _long_recording(table: Table, roles: dict[str, list[int]]) -> Recording:
    source, options = table.source, table.options
    if not roles["time"]:
        raise InputError(f"Set {options.prefix}time to the column of {source} that holds times.")
    labels = read_labels(table, roles, [])
    groups = None if labels.channel_group is None else labels.channel_group[:, 0]
    channels, codes = _channels_by_row(source, labels.channel[:, 0], groups, options)
    stamps, moments = np.unique(times := labels.time[:, 0], return_inverse=True)
    count = len(channels.cells)
    if options.value is None:
        if len(stamps) * count == len(times) and count > 1:
            raise InputError(
                f"Every channel of {source} has the same times, so its rows are samples and not "
                f"spikes. Set {options.prefix}value to the column of values."
            )
        return _spikes(channels, times, codes)
    check_size(f"{source}, as times × channels,", len(stamps) * count)
    if len(np.unique(moments * count + codes)) < len(codes):
        raise InputError(
            f"{source} has two values for one channel and time. Choose rows with "
            f"{options.prefix}where, or set {options.prefix}channel_group."
        )
    values = np.full((len(stamps), count), np.nan)
    values[moments, codes] = responses(table, table.places("value"))[:, 0]
    clock = Clock.of(source, len(stamps), options, stamps)
    return Recording(source, channels, clock, lambda part, wanted: values[part, wanted])


def _channels_by_row(source: str, names: Any, groups: Any, options: Options) -> Any:
    """The channels in natural order, whichever happened to fire first, and the code of each row."""
    codes, spellings = pd.factorize(np.asarray(names, dtype=object))
    names = np.array(list(map(canonical, spellings)), object)[codes]
    keys = pd.MultiIndex.from_arrays([names if groups is None else groups, names])
    codes, pairs = keys.factorize()
    order = sorted(range(len(pairs)), key=lambda i: tuple(map(natural, pairs[i])))
    own, names = zip(*pairs[order], strict=True)
    columns = {NAME: names, "group": None if groups is None else own}
    return axis_table(source, len(pairs), options, columns), np.argsort(order)[codes]


def _spikes(channels: Table, times: Any, codes: Any) -> Recording:
    check_count(channels.source, "units", codes, len(times), channels.options)
    trains = np.split(times[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    return Recording(
        channels.source, channels, units=lambda rows: ((trains[i], None) for i in rows)
    )


def is_suite2p(path: Path, content: Content) -> bool:
    beside = path.suffix == ".npy" and path.with_name("iscell.npy").is_file()
    return (beside and path.stem in _SUITE2P) or {"F", "iscell"} <= content.keys()


def kilosort_units(path: Path) -> Path | None:
    """The file with each spike's unit, if this is Kilosort's file of spike times."""
    beside = (path.with_name(f"spike_{name}.npy") for name in ("clusters", "templates"))
    return next((x for x in beside if x.is_file() and path.name == "spike_times.npy"), None)


def array_recording(path: Path, content: Content, options: Options) -> Layer:
    """An array whose axes are channel and time, or channel and spike; or a list of spikes."""
    options.refuse(("value", "columns"), f"a {path.suffix} file")
    notes, columns = list[str](), dict[str, Any]()
    if is_suite2p(path, content):
        options, columns, notes = _as_suite2p(path, content, options)
    elif path.stem in _SUITE2P:
        options = replace(options, axes=options.axes or ("channel", "time"))
        notes.append(f"{path} has no iscell.npy beside it, so all its ROIs were kept.")
    name, axes = chosen(path, content, options), options.axes
    source, variable = described(path, content, name), content[name]
    roles = sorted(axis for axis in axes if not axis.isdigit())
    given = given_names("channel", content, options)
    if roles == ["spike"] and given:
        channels, codes = _channels_by_row(source, given, None, options)
        return cut(_spikes(channels, np.ravel(variable.load()).astype(float), codes), options)
    if len(axes) != len(variable.shape) or roles not in (["channel", "time"], ["channel", "spike"]):
        raise InputError(
            f"{source} has shape {variable.shape}. With onsets, set {options.prefix}axes to "
            "[channel,time] or [time,channel] for a trace. For spike times, set it to "
            f"[channel,spike], or to spike with each spike's unit in {options.prefix}channel_names."
        )
    count = variable.shape[axes.index("channel")]
    columns = axis_lists(content, "channel", count) | columns | {NAME: given}
    recording = Recording(source, axis_table(source, count, options, columns), notes=notes)
    read = sliced(source, variable, axes, (roles[1], "channel"), options)
    if "time" in axes:
        recording.clock = clock_of(source, variable.shape[axes.index("time")], content, options)
        recording.read = lambda part, wanted: read(part)[:, wanted]
    else:
        spikes = read(slice(None))
        recording.units = lambda wanted: ((spikes[:, i], None) for i in wanted)
    return cut(recording, options)


def _as_suite2p(path: Path, content: Content, options: Options) -> Any:
    """The options, the columns of the ROIs, and notes. Curation rewrites iscell.npy alone."""
    name = options.variable or (path.stem if path.suffix == ".npy" else "F")
    rate, beside = options.rate, path.with_name("iscell.npy")
    marks = np.asarray((variables(beside) if beside.is_file() else content)["iscell"].load())
    marks = (marks[:, 0] if marks.ndim == 2 else marks).astype(int)
    notes = [f"{path}: read suite2p's {name} as it is, with no neuropil subtracted."]
    origin = "the iscell.npy beside it" if beside.is_file() else "its iscell"
    notes.append(f"{path}: chose the ROIs by {origin}.")
    if rate is None and options.time is None and "ops.fs" in content:
        rate = float(content["ops.fs"].load())
        notes.append(f"{path}: took the rate of {rate:g} frames per second from ops.fs.")
    axes, where = options.axes or ("channel", "time"), {"iscell": ["1"]} | options.conditions()
    options = replace(options, variable=name, axes=axes, rate=rate, where=where)
    return options, {"iscell": marks, "id": range(len(marks))}, notes


def kilosort_recording(path: Path, units: Path, options: Options) -> Layer:
    """Spike times in samples, with the columns of phy's tables. params.py is only read as text."""
    params = path.with_name("params.py")
    text = params.read_text("utf-8", errors="replace") if params.is_file() else ""
    stated = re.findall(r"(?m)^[^#\w]*sample_rate\s*=\s*([\d.eE+_]+)\s*(?:#.*)?$", text)
    rate = options.rate or (float(stated[-1]) if stated else None)
    if not rate or options.onsets is None:
        raise InputError(
            f"{path} holds Kilosort's spike times. They need {options.prefix}onsets, and a line "
            f"such as `sample_rate = 30000.0` in params.py beside it, or else {options.prefix}rate."
        )
    options = replace(options, rate=rate)
    ids, codes = np.unique(np.load(units, allow_pickle=False).ravel(), return_inverse=True)
    columns: dict[str, Any] = {NAME: ids}
    # Where tables share a column, the last counts: cluster_group is the one that phy curates.
    for name in ("info.tsv", "KSLabel.tsv", "groups.csv", "group.tsv"):
        file = path.with_name(f"cluster_{name}")
        if file.is_file() and len(file.read_bytes().strip().splitlines()) > 1:
            table = side_table(file, Options())
            frame = pd.DataFrame({x.lower(): table.texts(i) for i, x in enumerate(table.header)})
            frame.index = frame[min(frame, key=lambda x: "id" not in words(x))]
            columns |= frame.reindex(ids.astype(str), fill_value="").to_dict("list")
    channels = axis_table(str(path), len(ids), options, columns)
    recording = _spikes(channels, np.load(path, allow_pickle=False).ravel().astype(float), codes)
    recording.notes.append(f"{path}: {rate:g} samples a second, with the units in {units.name}.")
    noise = np.array([x.lower() == "noise" for x in columns.get("group", ())])
    if noise.any() and "group" not in options.conditions():
        channels.keep(0, ~noise)
        recording.notes.append(f"{path}: left out {noise.sum()} units that are marked as noise.")
    return cut(recording, options)
