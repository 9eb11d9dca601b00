"""A layer from a table. Its labels may stand in columns, in header rows, or in both.

A wide table has a row for each stimulus and a column for each channel, or the other way round. A
long table is the case in which all the labels are columns, beside one column of values.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from connfit.data.layer import Layer
from connfit.data.names import are_row_numbers, duplicates, is_plain, listed, suggests
from connfit.errors import InputError
from connfit.io.assembly import Labels, assembled, joined
from connfit.io.columns import (
    NO_HEADING,
    Roles,
    has_row_numbers,
    ignored_columns,
    is_remarks,
    leave_out,
    no_numbers,
    picked,
    read_labels,
    response_columns,
    responses,
)
from connfit.io.options import TIMING, Doubt
from connfit.io.table import Table

_ORDERS = (("stimulus", "channel"), ("channel", "stimulus"), ("stimulus", "stimulus"))
_ROLES = ("stimulus", "channel", "trial", "group", "channel_group", "time")


def read_table(table: Table, matrix: bool) -> Layer:
    """With ``matrix``, the channels are stimuli too."""
    _take_long_headings(table)
    options = table.options
    if options.time is None:
        options.refuse(TIMING, f"a table without {options.prefix}time or {options.prefix}onsets")
    filters = table.select(options.conditions())
    roles = {role: table.places(role) for role in _ROLES}
    long = options.value is not None
    turned = not long and _is_turned(table, roles)
    if long:
        _check_long(table, roles)
    else:
        _name_the_axes(table, roles, filters, turned)
    ignored = leave_out(table, roles)
    used = [*filters, *(place for places in roles.values() for place in places)]
    columns = table.places("value") if long else response_columns(table, used)
    values = responses(table, columns)
    labels = read_labels(table, roles, columns, matrix)
    if not (long or turned):
        _check_filled_names(table, roles, columns)
    if turned:
        values = values.T
        labels = Labels(*(x if x is None else x.T for x in vars(labels).values()))
    if labels.stimulus is None:
        options.refuse(("trial", "repeats", "group"), "a table whose stimuli have no names")
    clash = partial(_clash, table, columns, used, labels, turned)
    repeats = options.repeats and not options.trial and not _repeats_channels(labels)
    layer = assembled(table.source, values, labels, options, None if repeats else clash)
    layer.notes, layer.ignored = table.notes + layer.notes, ignored
    layer.warnings += table.warnings
    if not long:
        layer.terms = ("column", "row") if turned else ("row", "column")
    heading = table.header[roles["stimulus"][0]] if roles["stimulus"] else ""
    layer.oriented = turned or bool(options.axes or options.stimulus or options.trial)
    layer.oriented |= suggests(heading, "stimulus")
    # A header that counts from 1 names the stimuli; pandas numbers unnamed columns from 0.
    unheaded = (layer.stimuli or [""])[0] == "0" if turned else heading.casefold() in NO_HEADING
    by_heading = bool(options.stimulus) and not options.stimulus[0].startswith("#")
    layer.numbered = unheaded and not by_heading and are_row_numbers(layer.stimuli)
    return layer


def _take_long_headings(table: Table) -> None:
    """Columns headed stimulus, channel and value say by themselves what they hold."""
    options, headings = table.options, {name.casefold(): name for name in table.header}
    if options.value is None and {"stimulus", "channel", "value"} <= headings.keys():
        found: dict[str, Any] = {
            role: getattr(options, role) or (headings[role],)
            for role in ("stimulus", "channel", "trial")
            if role in headings
        }
        table.options = replace(options, value=headings["value"], **found)


def _check_long(table: Table, roles: Roles) -> None:
    prefix = table.options.prefix
    table.options.refuse(("axes", "columns"), "a long table")
    if not (roles["stimulus"] and roles["channel"]):
        raise InputError(
            f"A long table needs {prefix}stimulus and {prefix}channel beside {prefix}value. The "
            f"columns of {table.source} are: {listed(table.header, 12)}."
        )


def _is_turned(table: Table, roles: Roles) -> bool:
    """Whether the stimuli run across the table."""
    axes, prefix = table.options.axes, table.options.prefix
    if axes and axes not in _ORDERS:
        raise InputError(f"For a table, {prefix}axes is [stimulus,channel] or [channel,stimulus].")
    if roles["stimulus"]:
        turned = roles["stimulus"][0] < 0
    else:
        turned = roles["channel"][0] >= 0 if roles["channel"] else axes[:1] == ("channel",)
    if axes and turned != (axes[0] == "channel"):
        raise InputError(
            f"{prefix}axes puts the stimuli of {table.source} on the other side of the table than "
            f"{prefix}stimulus or {prefix}channel does. Leave one of them out."
        )
    return turned


def _name_the_axes(table: Table, roles: Roles, filters: list[int], turned: bool) -> None:
    """Where no option names the stimuli or the channels, the labels that are left over do."""
    down, across = ("channel", "stimulus") if turned else ("stimulus", "channel")
    used = {place for places in roles.values() for place in places}
    levels = [i for i in range(-len(table.top.levels), 0) if i not in used]
    roles[across] = roles[across] or [i for i in levels if i not in filters] or levels[-1:]
    if not roles[down] and table.top.n_labels:
        left = [i for i in range(table.top.n_labels) if i not in {*used, *filters}]
        roles[down] = [i for i in left if table.header[i] not in table.options.ignore]
    elif not roles[down]:
        roles[down] = _name_column(table, down, used)
    for role in (down, across):
        names = [table.name(place) for place in roles[role]]
        unclear = role == "stimulus" or any(suggests(name, "trial") for name in names)
        if len(names) > 1 and unclear and not getattr(table.options, role):
            raise InputError(
                f"In {table.source}, any of {listed(names)} may name the {role}. Set "
                f"{table.options.prefix}{role} to one or a list of them, and "
                f"{table.options.prefix}trial to the one that numbers the trials, if any."
            )


def _name_column(table: Table, role: str, used: set[int]) -> list[int]:
    """The first column, if it holds names; else text after row numbers, or under a fit heading."""
    grid, options, prefix = table.grid, table.options, table.options.prefix
    bare_numbers = no_numbers(table, [0]) if options.ignore else False
    skipped = used | {i for x in options.ignore for i in ignored_columns(table, x, bare_numbers)}
    free = [i for i in range(len(table.header)) if i not in skipped and not is_remarks(table, i)]
    if not free or (options.columns and free[0] in picked(table)):
        return []
    corner, first = table.header[free[0]], grid.numbers(table.cells[:, free[0]])
    counted = free[0] == 0 and has_row_numbers(table)
    if first is not None:
        headed = [i for i in free if suggests(table.header[i], role)]
        for i in free[1:2] if counted else headed:
            name = table.header[i]
            says_so = counted and i in headed and is_plain(name) and not options.keeps(name)
            if says_so or grid.numbers(table.cells[:, i]) is None:
                return [i]
    like_channels = suggests(corner, "channel") and not suggests(corner, "stimulus")
    if first is None and like_channels and not options.axes and role == "stimulus":
        raise Doubt(
            f"The first column of {table.source} is headed {corner!r}, so its rows seem to be "
            "channels.",
            advice=f"If so, set {prefix}axes=[channel,stimulus]; if not, "
            f"{prefix}axes=[stimulus,channel].",
            remedy={"axes": ["channel", "stimulus"]},
        )
    headed_as_names = not corner or (is_plain(corner) and suggests(corner, role, "label"))
    if first is None or (table.named and headed_as_names) or counted:
        return free[:1]
    whole = bool((first == np.round(first)).all()) and len(set(first)) == len(first)
    if options.keeps(corner) or options.columns or options.stimulus_names is not None:
        return []
    if not (whole or (table.named and is_plain(corner))):
        return []
    raise Doubt(
        f"The first column of {table.source}, {corner!r}, holds numbers.",
        advice=f"If they name each {role}, set {prefix}{role}={corner if table.named else '#1'}. "
        f"If they are responses, and the rows have no names, set {prefix}keep={corner}.",
        remedy=None if whole else {"columns": f"#{grid.places[free[0]]}-"},
    )


def _check_filled_names(table: Table, roles: Roles, columns: list[int]) -> None:
    """Warn if an empty header cell, by taking its neighbour's name, gave two channels one name."""
    telling = [i for role in ("channel", "trial", "time") for i in roles[role] if i < 0]
    for level, filled in table.top.filled.items():
        if level not in (*roles["channel"], *roles["channel_group"]):
            continue
        names = joined(table.top.levels[i] for i in {level, *telling})
        shared = set(duplicates(names[i] for i in columns))
        if twins := [i for i in columns if i in filled and names[i] in shared]:
            table.warnings.append(
                f"{table.source}, line {table.grid.lines[len(table.top.levels) + level]} is empty "
                f"in {listed(map(table.number, twins))}. Such a cell takes the name of its left "
                f"neighbour, here {table.top.levels[level][twins[0]]!r}, which gives two channels "
                "one name. Fill in the empty cells."
            )


def _repeats_channels(labels: Labels) -> bool:
    """Whether a wide table names one channel twice, which ``repeats`` does not excuse."""
    if labels.channel is None or labels.channel.shape[0] > 1 or labels.channel_group is not None:
        return False
    return labels.stimulus.shape[1] == 1 and bool(duplicates(labels.channel.flat))


def _clash(
    table: Table,
    columns: list[int],
    used: list[int],
    labels: Labels,
    turned: bool,
    *cells: tuple[int, int],
) -> str:
    """The error for two cells that have the same labels, with the labels that tell them apart."""
    prefix = table.options.prefix
    (row, column), (other_row, other_column) = (cell[::-1] if turned else cell for cell in cells)
    what = " in ".join(
        f"{role} {label[tuple(np.minimum(cells[0], np.array(label.shape) - 1))]!r}"
        for role in ("stimulus", "channel")
        if (label := getattr(labels, role)) is not None
    )
    if row == other_row:
        pair = [columns[column], columns[other_column]]
        found = (
            f"has duplicate column names: columns {' and '.join(map(str, table.grid.places[pair]))}"
        )
        others: Any = range(-len(table.top.levels), 0)
    else:
        pair = [row, other_row]
        found = f"has duplicate rows: lines {' and '.join(map(str, table.lines[pair]))}"
        others = sorted(set(range(len(table.header))) - set(columns))
    differing = [
        table.name(i) for i in others if i not in used and len(set(table.texts(i)[pair])) > 1
    ]
    remedy = (
        f"They differ in {listed(differing)}. Name such a label as {prefix}channel_group if it is "
        f"the animal, or as {prefix}trial; choose one of its values with {prefix}where; or add it "
        f"to the list in {prefix}stimulus or {prefix}channel."
        if differing
        else f"Rename or remove one. If they are trials, set {prefix}trial to the label that "
        f"numbers them, or {prefix}repeats=true; if they are animals, set {prefix}channel_group."
    )
    return " ".join([f"{table.source} {found} both give {what}. {remedy}", *table.warnings])
