"""Traces and spike times in plain tables and arrays, as the options lay them out."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Index
from connfit.data.names import canonical, natural, suggests
from connfit.errors import InputError
from connfit.io import caiman
from connfit.io.arrays import (
    NAME,
    axis_lists,
    axis_table,
    check_count,
    clock_of,
    described,
    given_names,
    last_part,
    sliced,
)
from connfit.io.assembly import FileLayer, joined
from connfit.io.checks import is_counter
from connfit.io.curation import drop_rejected, verdict_columns
from connfit.io.cut_trials import is_cut, read_cut_trials
from connfit.io.guess_arrays import evident_variable
from connfit.io.guess_tables import response_columns
from connfit.io.onsets import check_one_clock
from connfit.io.options import Options, check_size
from connfit.io.recording import Recording, SpikeTrains, Traces, cut, trains_by_code
from connfit.io.sampling import check_rate_against_file, heading_form, heading_times, in_time_order
from connfit.io.spikes import Unit
from connfit.io.table import Table
from connfit.io.tables import Roles, leave_out, read_labels, responses
from connfit.io.variable import Content
from connfit.io.windows import Clock


def is_recording(table: Table) -> bool:
    """Whether the options describe a table that ``read_table_recording`` reads."""
    return table.options.onsets is not None or is_cut(table)


def read_table_recording(table: Table) -> FileLayer:
    """The responses in a table with a row for each sample, channel, value or spike."""
    options = table.options
    if options.onsets is None:
        return read_cut_trials(table)
    # The aliases are applied once, when the recording is cut.
    table.options = replace(options, aliases=None)
    conditions = options.conditions()
    on_this_table = {name: conditions[name] for name in conditions if table.find(name, False)}
    on_onsets = {name: conditions[name] for name in conditions if name not in on_this_table}
    filters = table.select(on_this_table)

    roles = _roles(table)
    if _is_column(roles["time"]):
        times = table.values(roles["time"][0], "Give times as plain numbers.")
        table.keep(0, ~np.isnan(times))
    ignored = leave_out(table, roles)
    in_rows = _has_trace_in_each_row(table, roles)
    if in_rows or _is_column(roles["channel"]):
        label_places = [place for places in roles.values() for place in places]
        filters += verdict_columns(table, label_places)
        drop_rejected(table, label_places)
    if _is_column(roles["channel"]) and not in_rows:
        recording = _long_recording(table, roles)
    else:
        recording = _wide_recording(table, roles, filters, in_rows)

    # What the options said about this table is done. The rest concerns its channels and onsets.
    remaining = replace(
        options,
        where=on_onsets or None,
        ignore=tuple(name for name in options.ignore if name not in ignored),
        channel=(),
        channel_group=("group",) if roles["channel_group"] else (),
        value=None,
        sheet=None,
    )
    recording.channels.options = remaining
    recording.notes = table.notes
    layer = cut(recording, remaining)
    layer.ignored |= ignored
    if not options.channel and not in_rows:
        layer.terms = ("stimulus", "column")
    return layer


def _is_column(places: list[int]) -> bool:
    """Whether a role's labels run down a column, and not along a header row."""
    return bool(places) and places[0] >= 0


def _roles(table: Table) -> Roles:
    """By default the times are in the only column headed so, and the header names the channels."""
    roles = {role: table.places(role) for role in ("time", "channel", "channel_group")}
    if not roles["time"] and table.options.rate is None:
        headed = [i for i, name in enumerate(table.header) if suggests(name, "time")]
        if len(headed) == 1:
            roles["time"] = headed
    if not roles["channel"]:
        header_rows = table.levels
        roles["channel"] = [i for i in header_rows if i not in roles["channel_group"]]
    return roles


def _has_trace_in_each_row(table: Table, roles: Roles) -> bool:
    """As ``axes`` says; or else if each row names another channel, and no column holds its time."""
    options = table.options
    if options.axes:
        return options.axes[-1] == "time"
    if not _is_column(roles["channel"]) or _is_column(roles["time"]) or options.value:
        return False
    names = joined(table.texts(i, False) for i in (*roles["channel_group"], *roles["channel"]))
    return len(set(names)) == table.n_rows


def _name_column(table: Table) -> list[int]:
    """The first column, if it holds the names of the channels and not their first samples."""
    first = table.numbers(0)
    if first is None:
        return [0]
    if table.has_header:
        return [0] if heading_form(table.header[0]) != heading_form(table.header[-1]) else []
    if len(first) > 2 and is_counter(first) and not table.options.keeps("#1"):
        prefix = table.options.prefix
        raise InputError(
            f"The first column of {table.source} counts up. If it numbers the channels, set "
            f"{prefix}channel=#1. If it holds their first samples, set {prefix}keep=#1."
        )
    return []


def _wide_recording(table: Table, roles: Roles, filters: list[int], in_rows: bool) -> Recording:
    """A trace in each column, or in each row."""
    source, options, prefix = table.source, table.options, table.options.prefix
    if options.axes not in ((), ("time", "channel"), ("channel", "time")):
        raise InputError(f"For a trace, {prefix}axes is [time,channel] or [channel,time].")
    if in_rows and not options.channel:
        roles["channel"] = _name_column(table)
    label_places = [place for places in roles.values() for place in places]
    columns = response_columns(table, [*filters, *label_places])
    if in_rows:
        columns = in_time_order(table, columns)
    values, labels = responses(table, columns), read_labels(table, roles, columns)
    times = _flat(labels.time)
    if in_rows:
        values = values.T
        if times is None and (times := heading_times(table, columns)) is not None:
            # These times are seconds, and any rate and start have been found to agree with them.
            options = replace(options, rate=None, start=None)
    else:
        _check_no_time_among(table, columns)
        if times is None:
            _check_no_empty_line(table)
    names = given_names("channel", {}, options) or _flat(labels.channel)
    about_channels = {NAME: names, "group": _flat(labels.channel_group)}
    channels = axis_table(source, values.shape[1], options, about_channels)
    clock = Clock.of(source, len(values), options, times)
    return Recording(source, channels, _in_memory(clock, values))


def _flat(labels: Any) -> Any:
    return None if labels is None else labels.ravel()


def _in_memory(clock: Clock, values: Any) -> Traces:
    return Traces(clock, lambda samples, positions: values[samples, positions])


def _check_no_time_among(table: Table, columns: list[int]) -> None:
    options, prefix = table.options, table.options.prefix
    timed = [table.header[i] for i in columns if suggests(table.header[i], "time", "onset")]
    if timed and not options.keeps(timed[0]):
        raise InputError(
            f"Column {timed[0]!r} of {table.source} seems to be a time, not a channel. Name it as "
            f"{prefix}time, as {prefix}ignore, or as {prefix}keep."
        )


def _check_no_empty_line(table: Table) -> None:
    steps = np.diff(table.lines)
    if len(set(steps)) > 1:
        raise InputError(
            f"{table.source} has no sample at line {table.lines[steps.argmax()] + 1}, which would "
            "shift all later times. Write NaN for a missing sample, or add a column of times."
        )


def _long_recording(table: Table, roles: Roles) -> Recording:
    """A row for each spike or, if ``value`` names a column, for each sample of each channel."""
    source, options, prefix = table.source, table.options, table.options.prefix
    if not roles["time"]:
        raise InputError(f"Set {prefix}time to the column of {source} that holds times.")
    labels = read_labels(table, roles, [])
    times = labels.time[:, 0]
    channels, codes = _channels_of_rows(
        source, labels.channel[:, 0], _flat(labels.channel_group), options
    )
    n_channels = channels.n_rows
    used = [place for places in roles.values() for place in places]
    spare = [i for i in np.flatnonzero(table.wanted).tolist() if i not in used]
    check_one_clock(table, times, spare, "ignore={}")
    sample_times, samples = np.unique(times, return_inverse=True)
    if options.value is None:
        if len(sample_times) * n_channels == len(times) and n_channels > 1:
            raise InputError(
                f"Every channel of {source} has the same times, so its rows are samples and not "
                f"spikes. Set {prefix}value to the column of values."
            )
        return Recording(source, channels, trains_by_code(times, codes))
    check_size(f"{source}, as times × channels,", len(sample_times) * n_channels)
    if len(np.unique(samples * n_channels + codes)) < len(codes):
        raise InputError(
            f"{source} has two values for one channel and time. Choose rows with {prefix}where, "
            f"or set {prefix}channel_group."
        )
    values = np.full((len(sample_times), n_channels), np.nan)
    values[samples, codes] = responses(table, table.places("value"))[:, 0]
    clock = Clock.of(source, len(sample_times), options, sample_times)
    return Recording(source, channels, _in_memory(clock, values))


def _channels_of_rows(
    source: str, names: Any, groups: Any, options: Options
) -> tuple[Table, Index]:
    """The channels that the rows name, and the position of each row's channel among them.

    The channels are in natural order, whichever happened to fire first.
    """
    spelling_codes, spellings = pd.factorize(np.asarray(names, dtype=object))
    names = np.array([canonical(name) for name in spellings], dtype=object)[spelling_codes]
    keys = pd.MultiIndex.from_arrays([names if groups is None else groups, names])
    codes, pairs = keys.factorize()
    order = sorted(range(len(pairs)), key=lambda i: tuple(map(natural, pairs[i])))
    sorted_groups, sorted_names = zip(*pairs[order], strict=True)
    columns = {NAME: sorted_names, "group": None if groups is None else sorted_groups}
    return axis_table(source, len(pairs), options, columns), np.argsort(order)[codes]


def read_array_recording(path: Path, content: Content, options: Options) -> FileLayer:
    """The responses in an array of traces or of spike times."""
    options = caiman.with_defaults(evident_variable(path, content, options), content, options)
    return cut(array_recording(path, content, options), options)


def array_recording(
    path: Path, content: Content, options: Options, about_channels: dict[str, Any] | None = None
) -> Recording:
    """An array whose axes are channel and time, or channel and spike; or a list of spikes.

    Args:
        about_channels: columns with an entry for each channel, beside the lists in the file.
    """
    options.refuse(("value", "columns"), f"a {path.suffix} file")
    name, axes, prefix = evident_variable(path, content, options), options.axes, options.prefix
    source, variable = described(path, content, name), content[name]
    roles = sorted(axis for axis in axes if not axis.isdigit())
    names = given_names("channel", content, options)
    if "spike" in roles:
        check_rate_against_file(source, None, content, options)
    if roles == ["spike"] and names:
        times = np.ravel(variable.load()).astype(float)
        check_count(source, "units", names, len(times), options)
        channels, codes = _channels_of_rows(source, names, None, options)
        return Recording(source, channels, trains_by_code(times, codes))
    if len(axes) != len(variable.shape) or roles not in (["channel", "time"], ["channel", "spike"]):
        raise InputError(
            f"{source} has shape {variable.shape}. With onsets, set {prefix}axes to "
            "[channel,time] or [time,channel] for a trace. For spike times, set it to "
            f"[channel,spike], or to spike with each spike's unit in {prefix}channel_names."
        )
    n_channels = variable.shape[axes.index("channel")]
    columns = _channel_lists(source, name, n_channels, content, options)
    columns |= (about_channels or {}) | {NAME: names}
    channels = axis_table(source, n_channels, options, columns)
    if "spike" in axes:
        padded = sliced(source, variable, axes, ("spike", "channel"), options)(slice(None))
        trains = SpikeTrains(lambda positions: (Unit(padded[:, i]) for i in positions))
        return Recording(source, channels, trains)
    read = sliced(source, variable, axes, ("time", "channel"), options)
    clock = clock_of(source, variable.shape[axes.index("time")], content, options)
    traces = Traces(clock, lambda samples, positions: read(samples)[:, positions])
    return Recording(source, channels, traces)


def _channel_lists(
    source: str, name: str, count: int, content: Content, options: Options
) -> dict[str, Any]:
    """What a file says about each of a variable's channels. Its own struct or group counts most."""
    parent = name.removesuffix(last_part(name))
    siblings = {x: content[x] for x in content if x == parent + last_part(x)}
    columns = axis_lists(content, "channel", count) | axis_lists(siblings, "channel", count)
    verdicts = siblings.get(parent + "iscell")
    if verdicts is not None and verdicts.shape == (count, 2):
        columns["iscell"] = verdicts.load()[:, 0]  # suite2p's second column is a probability
    accepted = caiman.accepted(source, name, count, content, options)
    if accepted is not None:
        columns["accepted"] = accepted.astype(int)
    return columns
