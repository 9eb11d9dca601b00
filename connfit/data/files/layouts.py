"""A layer from a table. Its labels may stand in columns, in header rows, or in both.

A wide table has a row for each stimulus and a column for each channel, or the other way round. A
long table is the case in which all the labels are columns, beside one column of values.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.data.files.assembly import Labels, assembled, joined
from connfit.data.files.checks import Side, check_lines, check_numbers, is_counter, kept_anyway
from connfit.data.files.layer import Layer
from connfit.data.files.names import (
    NUMBER,
    are_row_numbers,
    canonical,
    duplicates,
    is_plain,
    listed,
    suggests,
)
from connfit.data.files.options import TIMING, Doubt
from connfit.data.files.table import Table
from connfit.errors import InputError

_ORDERS = (("stimulus", "channel"), ("channel", "stimulus"), ("stimulus", "stimulus"))
_ROLES = ("stimulus", "channel", "trial", "group", "channel_group", "time")
_NO_HEADING = ("", "index", "unnamed: 0", "#", "row", "...1")

Roles = dict[str, list[int]]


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
    wide = not long and options.time is None
    if wide:
        _check_wide(table, values, labels, columns, turned, matrix)
    if turned:
        values = values.T
        labels = Labels(*(x if x is None else x.T for x in vars(labels).values()))
    if labels.stimulus is None:
        options.refuse(("trial", "repeats", "group"), "a table whose stimuli have no names")
    clash = partial(_clash, table, columns, used, labels, turned)
    repeats = options.repeats and not options.trial and not _repeats_channels(labels)
    layer = assembled(table.source, values, labels, options, None if repeats else clash)
    layer.notes, layer.ignored = table.notes + layer.notes, ignored
    if long and not matrix and options.time is None:
        check_numbers(layer, options)
    heading = table.header[roles["stimulus"][0]] if roles["stimulus"] else ""
    layer.oriented = turned or bool(options.axes or options.stimulus or options.trial)
    layer.oriented |= suggests(heading, "stimulus")
    unheaded = turned or heading.casefold() in _NO_HEADING
    layer.numbered = unheaded and not options.stimulus and are_row_numbers(layer.stimuli)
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
    skipped = used | {
        i for name in options.ignore for i in table.find(name, _no_numbers(table, [0]))
    }
    free = [i for i in range(len(table.header)) if i not in skipped]
    if not free or (options.columns and free[0] in _picked(table)):
        return []
    corner, first = table.header[free[0]], grid.numbers(table.cells[:, free[0]])
    counted = free[0] == 0 and _has_row_numbers(table)
    if first is not None:
        headed = [i for i in free if suggests(table.header[i], role)]
        for i in free[1:2] if counted else headed:
            name = table.header[i]
            says_so = counted and i in headed and is_plain(name) and not kept_anyway(name, options)
            if says_so or grid.numbers(table.cells[:, i]) is None:
                return [i]
    like_channels = suggests(corner, "channel") and not suggests(corner, "stimulus")
    if first is None and like_channels and not options.axes and role == "stimulus":
        raise Doubt(
            f"The first column of {table.source} is headed {corner!r}, so its rows seem to be "
            f"channels. If so, set {prefix}axes=[channel,stimulus]; if not, "
            f"{prefix}axes=[stimulus,channel].",
            {"axes": ["channel", "stimulus"]},
        )
    headed_as_names = not corner or (is_plain(corner) and suggests(corner, role, "label"))
    if first is None or (table.named and headed_as_names) or counted:
        return free[:1]
    whole = bool((first == np.round(first)).all()) and len(set(first)) == len(first)
    if kept_anyway(corner, options) or options.columns or options.stimulus_names is not None:
        return []
    if not (whole or (table.named and is_plain(corner))):
        return []
    raise InputError(
        f"The first column of {table.source}, {corner!r}, holds numbers. If they name each "
        f"{role}, set {prefix}{role}={corner if table.named else '#1'}. If they are responses, "
        f"and the rows have no names, set {prefix}keep={corner}."
    )


def _has_row_numbers(table: Table) -> bool:
    if table.header[0].casefold() not in _NO_HEADING:
        return False
    first = table.grid.numbers(table.cells[:, 0])
    return first is not None and is_counter(np.sort(first))


def _no_numbers(table: Table, places: list[int]) -> bool:
    """Whether no label is a number, so that a number in ``ignore`` can only mean a column."""
    return not any(NUMBER.fullmatch(x) for place in places for x in set(table.texts(place)))


def leave_out(table: Table, roles: Roles) -> set[str]:
    """Drop the columns, stimuli and channels that ``ignore`` lists. Return those it found."""
    ignore, found = table.options.ignore, set()
    if not ignore:
        return set()
    named = [(role, roles[role]) for role in ("stimulus", "channel") if roles.get(role)]
    bare_numbers = _no_numbers(table, [place for _, places in named for place in places])
    for name in ignore:
        columns = [i for i in table.find(name, bare_numbers) if i >= 0]
        table.wanted[columns] = False
        found |= {name} if columns else set()
    for role, places in named:
        for start in {1, len(places)} if len({place < 0 for place in places}) == 1 else {1}:
            parts = [table.texts(place, role == "stimulus") for place in places[:start]]
            texts = joined(parts)
            present = set(texts)
            hits = {x: y for x in ignore for y in (x, canonical(x)) if y in present}
            table.keep(places[0], ~np.isin(texts, list(hits.values())))
            found |= hits.keys()
    return found


def _picked(table: Table) -> list[int]:
    found = (table.find(x) or [table.place(x, "columns")] for x in table.options.columns)
    return sorted({i for places in found for i in places if i >= 0})


def response_columns(table: Table, used: list[int]) -> list[int]:
    """The columns that ``columns`` picks, or else all that hold no labels."""
    options = table.options
    labelling = {*used, *([0] if _has_row_numbers(table) else [])}
    offered = _picked(table) if options.columns else range(table.top.n_labels, len(table.header))
    columns = [i for i in offered if table.wanted[i] and i not in labelling]
    if not columns:
        raise InputError(f"{table.source} has no columns of responses left. Check the options.")
    return columns


def responses(table: Table, columns: list[int]) -> Array:
    prefix = table.options.prefix
    remedy = "Correct it, or leave the cell empty if it is missing."
    if table.options.value is None:
        remedy += (
            f" If that column holds no responses, name it as {prefix}ignore, {prefix}stimulus, "
            f"{prefix}trial or {prefix}channel_group. If the header has several rows, set "
            f"{prefix}header to their number. `connfit inspect` suggests the options."
        )
    return np.column_stack([table.values(i, remedy) for i in columns])


def read_labels(table: Table, roles: Roles, columns: list[int], matrix: bool = False) -> Labels:
    options = table.options

    def at(place: int, numeric: bool) -> Any:
        if place >= 0:
            return table.labels(place, numeric)[:, None]
        texts = table.texts(place, numeric)[columns]
        if (unnamed := np.array(columns)[texts == ""]).size and not options.columns:
            number = table.grid.places[unnamed[0]]
            raise InputError(
                f"{table.source}, line {table.grid.lines[len(table.top.levels) + place]} gives "
                f"column {number} no name. Name it, or set {options.prefix}ignore=#{number}. If "
                f"the header has several rows, set {options.prefix}header to their number; if it "
                f"is further down, set {options.prefix}skip_rows to the lines above it."
            )
        texts[texts == ""] = [table.name(i) for i in unnamed]
        return texts[None]

    labels, wanted = Labels(), {role: places for role, places in roles.items() if role != "time"}
    if set(roles["channel"]) & set(roles["channel_group"]):
        wanted["identity"] = [i for i in roles["channel"] if i not in roles["channel_group"]]
    for role, places in wanted.items():
        parts = (at(i, matrix or role not in ("channel", "identity")) for i in places)
        setattr(
            labels, role, joined(parts, None if role == "trial" else options.aliases, table.notes)
        )
    if roles["channel"] == [-1] and not any(table.header[i] for i in columns):
        labels.channel = None
    labels.time = _times(table, roles["time"][0], columns) if roles["time"] else None
    return labels


def _times(table: Table, place: int, columns: list[int]) -> Array:
    remedy = "Give every time as a number of seconds, without a unit."
    if suggests(table.name(place), "ticks", "other unit") and table.options.rate is None:
        raise InputError(
            f"{table.source} seems not to give {table.name(place)!r} in seconds. Set "
            f"{table.options.prefix}rate to how many of its units make a second."
        )
    if place >= 0:
        times = table.values(place, remedy)
        if not np.isfinite(times).all():
            line = table.lines[np.isfinite(times).argmin()]
            raise InputError(f"{table.source}, line {line} has no time. {remedy}")
        return times[:, None]
    across = table.grid.numbers(table.top.levels[place][columns])
    if across is None or not np.isfinite(across).all():
        raise InputError(f"In {table.source}, {table.name(place)} does not hold times. {remedy}")
    return across[None]


def _check_wide(
    table: Table, values: Array, labels: Labels, columns: list[int], turned: bool, matrix: bool
) -> None:
    def names(label: Any, shape: tuple[int, int]) -> list[str] | None:
        return list(label.flat) if label is not None and label.shape == shape else None

    down, across = ("channel", "stimulus") if turned else ("stimulus", "channel")
    rows = Side(down, "row", names(getattr(labels, down), (len(values), 1)), table.lines)
    tops = names(getattr(labels, across), (1, len(columns)))
    handles = [table.name(i) for i in columns]
    sides = (rows, Side(across, "column", tops, table.grid.places[columns], handles))
    check_lines(table.source, None if matrix else values, sides, table.options, headed=table.named)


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
    return f"{table.source} {found} both give {what}. {remedy}"
