"""A layer from a table, once each label has its role.

Labels may stand in columns, in header rows, or in both. A wide table has a row for each stimulus
and a column for each channel, or the other way round. A long table is the case in which all the
labels are columns, beside one column of values. Nothing here guesses; ``guess_tables`` does.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.data.names import NUMBER, duplicates, listed, meant_by, suggests
from connfit.errors import InputError
from connfit.io.arrays import given_names
from connfit.io.assembly import FileLayer, Labels, assembled, grouped_names, joined, renamed
from connfit.io.checks import condition_among_trials, question_of_conditions
from connfit.io.options import TIMING, Doubt
from connfit.io.table import Table, is_among

ROLES = ("stimulus", "channel", "trial", "group", "channel_group", "time")
_AXES = (("stimulus", "channel"), ("channel", "stimulus"), ("stimulus", "stimulus"))

# For each role, the places in a table that hold its labels.
Roles = dict[str, list[int]]


@dataclass
class TableLayout:
    """The options of a table, with each name resolved to a place in it.

    Attributes:
        filters: the places that ``where`` names.
        columns: the columns of responses.
        turned: whether the stimuli run across the table, and the channels down.
        oriented, numbered: as for ``FileLayer``.
    """

    roles: Roles
    filters: list[int]
    columns: list[int]
    turned: bool = False
    oriented: bool = True
    numbered: bool = False

    @property
    def labels(self) -> list[int]:
        """The places that have a role or select rows."""
        return [*self.filters, *(place for places in self.roles.values() for place in places)]


def given_layout(table: Table) -> TableLayout:
    """Apply ``where`` to a table, and give as much of its layout as the other options say."""
    options, prefix = table.options, table.options.prefix
    if options.time is None:
        options.refuse(TIMING, f"a table without {prefix}time or {prefix}onsets")
    filters = table.select(options.conditions())
    roles = {role: table.places(role) for role in ROLES}
    if options.value is None:
        return TableLayout(roles, filters, columns=[], turned=_is_turned(table, roles))
    options.refuse(("axes", "columns"), "a long table")
    if not (roles["stimulus"] and roles["channel"]):
        raise InputError(
            f"A long table needs {prefix}stimulus and {prefix}channel beside {prefix}value. The "
            f"columns of {table.source} are: {listed(table.header, 12)}."
        )
    return TableLayout(roles, filters, table.places("value"))


def _is_turned(table: Table, roles: Roles) -> bool:
    options, prefix = table.options, table.options.prefix
    if options.axes and options.axes not in _AXES:
        raise InputError(f"For a table, {prefix}axes is [stimulus,channel] or [channel,stimulus].")
    if roles["stimulus"]:
        turned = roles["stimulus"][0] < 0
    elif roles["channel"]:
        turned = roles["channel"][0] >= 0
    else:
        turned = options.channels_in_rows
    if options.axes and turned != options.channels_in_rows:
        raise InputError(
            f"{prefix}axes puts the stimuli of {table.source} on the other side of the table than "
            f"{prefix}stimulus or {prefix}channel does. Leave one of them out."
        )
    return turned


def read_table(table: Table, layout: TableLayout, matrix: bool) -> FileLayer:
    """The layer in a table. With ``matrix``, its channels are stimuli too."""
    options, is_long = table.options, table.options.value is not None
    ignored = leave_out(table, layout.roles)
    if not is_long:
        layout.columns = still_wanted(table, layout.columns)
    labels = read_labels(table, layout.roles, layout.columns, matrix)
    if labels.stimulus is None and options.stimulus_names is None:
        _check_none_skipped(table, layout)
    elif labels.stimulus is not None and (options.trial or options.repeats):
        _check_trials_alike(table, layout, labels)
    values = responses(table, layout.columns)
    if layout.turned:
        values, labels = values.T, labels.transposed()
    elif not is_long:
        _check_filled_names(table, layout)
    if labels.stimulus is None:
        options.refuse(("trial", "repeats", "group"), "a table whose stimuli have no names")

    if options.repeats and not options.trial and not _names_a_channel_twice(labels):
        clash = None
    else:
        clash = partial(_clash_message, table, layout, labels)
    layer = assembled(table.source, values, labels, options, clash)
    layer.notes = table.notes + layer.notes
    layer.ignored = ignored
    layer.oriented = layout.oriented
    layer.numbered = layout.numbered
    if not is_long:
        layer.terms = ("column", "row") if layout.turned else ("row", "column")
        layer.empty_rows = [] if layout.turned else table.empty_rows
    return _with_given_names(layer, table)


def _check_none_skipped(table: Table, layout: TableLayout) -> None:
    """Unnamed stimuli are known by their position, which an empty row or column may shift."""
    if layout.turned:
        term, numbers = "column", table.grid.places[layout.columns[0] : layout.columns[-1] + 1]
    else:
        term, numbers = "line", table.grid.lines[table.top.n_rows :]
    steps = np.diff(numbers)
    if len(set(steps)) > 1:
        raise InputError(
            f"{table.source} does not name its stimuli, and {term} {numbers[steps.argmax()] + 1} "
            f"is empty. If that is a stimulus without values, write NaN in its cells; if not, "
            "remove it."
        )


def _check_trials_alike(table: Table, layout: TableLayout, labels: Labels) -> None:
    """Trials are averaged as repeats, which those of two concentrations are not."""
    options = table.options
    ignored = {i for columns in ignored_columns(table, []).values() for i in columns}
    # In a wide table, a column of doses would otherwise pass for a channel.
    doses = [i for i in layout.columns if suggests(table.header[i], "dose") and not options.value]
    taken = {*layout.labels, *ignored, *layout.columns} - set(doses)
    named_levels = [level for level in table.levels if table.top.level_names[level]]
    unused = [
        place
        for place in (*range(len(table.header)), *named_levels)
        if place not in taken and not options.keeps(table.name(place))
    ]
    # Only the labels on the side of the stimuli can tell their trials apart.
    others = {
        table.name(place): table.texts(place)[layout.columns]
        if layout.turned
        else table.texts(place)
        for place in unused
        if (place < 0) == layout.turned
    }
    keys = [
        label.ravel()
        for label in (labels.stimulus, labels.channel, labels.channel_group)
        if label is not None and label.shape == labels.stimulus.shape
    ]
    if name := condition_among_trials(keys, others):
        stimulus = [table.name(place) for place in layout.roles["stimulus"]]
        as_repeats = f"ignore={name}" if table.find(name)[0] >= 0 else f"keep={name}"
        raise question_of_conditions(
            table.source, name, others[name], stimulus, as_repeats, options
        )


def _with_given_names(layer: FileLayer, table: Table) -> FileLayer:
    """The layer with the names in ``stimulus_names`` and ``channel_names``, if there are any."""
    options = table.options
    if stimuli := given_names("stimulus", {}, options):
        layer = layer.with_names(list(renamed(stimuli, options.aliases, layer.notes)))
        layer.numbered = False
    if channels := given_names("channel", {}, options):
        layer.channels = channels = list(renamed(channels, options.aliases, layer.notes))
        if layer.groups and len(channels) == len(layer.groups):
            layer.channels = grouped_names(channels, layer.groups)
            layer.identities = channels
    return layer


def picked_columns(table: Table) -> list[int]:
    """The columns that the option ``columns`` lists."""
    places = set()
    for name in table.options.columns:
        places.update(table.find(name) or [table.place(name, "columns")])
    return sorted(place for place in places if place >= 0)


def ignored_columns(table: Table, name_places: list[int]) -> dict[str, list[int]]:
    """The columns that each entry of ``ignore`` stands for.

    Args:
        name_places: where the stimuli and channels are named. If any has a number for its name, a
            number in ``ignore`` is such a name, and a column's must be written as #3.
    """
    if not table.options.ignore:
        return {}
    names = (name for place in name_places for name in table.distinct(place))
    bare_numbers = not any(map(NUMBER.fullmatch, names))
    columns_of = {}
    for entry in table.options.ignore:
        columns = [place for place in table.find(entry, bare_numbers) if place >= 0]
        # Letter case counts here, since the same word in another case may name a row.
        columns_of[entry] = [
            i
            for i in columns
            if table.header[i] == entry or table.header[i].lower() != entry.lower()
        ]
    return columns_of


def leave_out(table: Table, roles: Roles) -> set[str]:
    """Drop the columns, stimuli and channels that ``ignore`` lists. Return the entries that hit."""
    if not table.options.ignore:
        return set()
    matched = set()
    name_places = [*roles.get("stimulus", ()), *roles.get("channel", ())]
    for entry, columns in ignored_columns(table, name_places).items():
        if columns:
            table.wanted[columns] = False
            matched.add(entry)
    for role in ("stimulus", "channel"):
        places = roles.get(role, [])
        # A name that several labels form, all on one side, is matched by its first part or whole.
        if places:
            matched |= _leave_out_names(table, places[:1], role)
        if len(places) > 1 and len({place < 0 for place in places}) == 1:
            matched |= _leave_out_names(table, places, role)
    return matched


def _leave_out_names(table: Table, places: list[int], role: str) -> set[str]:
    texts = joined(table.texts(place, numeric=role == "stimulus") for place in places)
    present = set(texts)
    names_of = {
        entry: [entry] if entry in present else meant_by(entry, present)
        for entry in table.options.ignore
    }
    dropped = [name for names in names_of.values() for name in names]
    table.keep(places[0], ~is_among(texts, dropped))
    return {entry for entry, names in names_of.items() if names}


def still_wanted(table: Table, columns: list[int]) -> list[int]:
    """Those of these columns that neither ``where`` nor ``ignore`` has left out."""
    columns = [i for i in columns if table.wanted[i]]
    if not columns:
        raise InputError(f"{table.source} has no columns of responses left. Check the options.")
    return columns


def responses(table: Table, columns: list[int]) -> Array:
    """The numbers in these columns, as rows × columns."""
    prefix = table.options.prefix
    remedy = "Correct it, or leave the cell empty if it is missing."
    if table.options.value is None:
        remedy += (
            f" If that column holds no responses, name it as {prefix}ignore, {prefix}stimulus, "
            f"{prefix}trial or {prefix}channel_group. If the header has several rows, set "
            f"{prefix}header to their number. `connfit inspect` suggests the options."
        )
    values = np.empty((table.n_rows, len(columns)), order="F")
    for position, column in enumerate(columns):
        values[:, position] = table.values(column, remedy)
    return values


def read_labels(table: Table, roles: Roles, columns: list[int], matrix: bool = False) -> Labels:
    """The labels of the values in these columns. With ``matrix``, the channels are stimuli."""
    places_of = {role: places for role, places in roles.items() if role != "time"}
    if set(roles["channel"]) & set(roles["channel_group"]):
        places_of["identity"] = [i for i in roles["channel"] if i not in roles["channel_group"]]
    labels = Labels()
    for role, places in places_of.items():
        # Channels keep their spelling, even where they look like numbers.
        numeric = matrix or role not in ("channel", "identity")
        parts = (_label_at(table, place, columns, numeric) for place in places)
        aliases = None if role == "trial" else table.options.aliases
        setattr(labels, role, joined(parts, aliases, table.notes))
    if roles["channel"] == [-1] and not any(table.header[i] for i in columns):
        labels.channel = None
    if roles["time"]:
        labels.time = _times(table, roles["time"][0], columns)
    return labels


def _label_at(table: Table, place: int, columns: list[int], numeric: bool) -> Any:
    """A column's labels as rows × 1, or a header row's as 1 × columns."""
    if place >= 0:
        return table.labels(place, numeric)[:, None]
    prefix = table.options.prefix
    texts = table.texts(place, numeric)[columns]
    unnamed = np.array(columns, dtype=np.intp)[texts == ""]
    if len(unnamed) and not table.options.columns:
        number = table.grid.places[unnamed[0]]
        raise InputError(
            f"{table.source}, line {_line_of_level(table, place)} gives column {number} no name. "
            f"Name it, or set {prefix}ignore=#{number}. If the header has several rows, set "
            f"{prefix}header to their number; if it is further down, set {prefix}skip_rows to the "
            "lines above it."
        )
    texts[texts == ""] = [table.name(i) for i in unnamed]
    return texts[None]


def _line_of_level(table: Table, level: int) -> int:
    return int(table.grid.lines[len(table.top.levels) + level])


def _times(table: Table, place: int, columns: list[int]) -> Array:
    """A column's times as rows × 1, or a header row's as 1 × columns."""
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


def _check_filled_names(table: Table, layout: TableLayout) -> None:
    """Ask if an empty header cell, by taking its neighbour's name, gave two channels one name.

    Such a cell is surely merged only if every name in its row is followed by one.
    """
    roles, options = layout.roles, table.options
    telling = [i for role in ("channel", "trial", "time") for i in roles[role] if i < 0]
    for level, filled in table.top.filled.items():
        if level not in (*roles["channel"], *roles["channel_group"]) or options.keeps("merged"):
            continue
        if all(i in filled or i + 1 in filled for i in layout.columns):
            continue
        names = joined(table.top.levels[i] for i in {level, *telling})
        shared = set(duplicates(names[i] for i in layout.columns))
        twins = [i for i in layout.columns if i in filled and names[i] in shared]
        if twins:
            raise Doubt(
                f"{table.source}, line {_line_of_level(table, level)} is empty in "
                f"{listed(map(table.number, twins))}. If such a cell took the name of its left "
                f"neighbour, here {table.top.levels[level][twins[0]]!r}, two channels would have "
                "one name.",
                advice="If a name is missing, fill it in. If the cells are merged, set "
                f"{options.prefix}keep=merged.",
            )


def _names_a_channel_twice(labels: Labels) -> bool:
    """Whether a wide table names one channel twice, which ``repeats`` does not excuse."""
    if labels.channel is None or labels.channel_group is not None:
        return False
    is_wide = labels.channel.shape[0] == 1 and labels.stimulus.shape[1] == 1
    return is_wide and bool(duplicates(labels.channel.flat))


def _clash_message(
    table: Table,
    layout: TableLayout,
    labels: Labels,
    first: tuple[int, int],
    second: tuple[int, int],
) -> str:
    """The error for two values that have the same labels, with the labels that tell them apart."""
    prefix = table.options.prefix
    shared = []
    for role, label in (("stimulus", labels.stimulus), ("channel", labels.channel)):
        if label is not None:
            # A label has a single row or a single column.
            row, column = np.minimum(first, np.array(label.shape) - 1)
            shared.append(f"{role} {label[row, column]!r}")
    if layout.turned:
        first, second = first[::-1], second[::-1]
    if first[0] == second[0]:
        pair = [layout.columns[first[1]], layout.columns[second[1]]]
        left, right = table.grid.places[pair]
        finding = f"has duplicate column names: columns {left} and {right}"
        others = list(table.levels)
    else:
        pair = [first[0], second[0]]
        upper, lower = table.lines[pair]
        finding = f"has duplicate rows: lines {upper} and {lower}"
        others = sorted(set(range(len(table.header))) - set(layout.columns))
    differing = [
        table.name(place)
        for place in others
        if place not in layout.labels and len(set(table.texts(place)[pair])) > 1
    ]
    if differing:
        remedy = (
            f"They differ in {listed(differing)}. Name such a label as {prefix}channel_group if it "
            f"is the animal, or as {prefix}trial; choose one of its values with {prefix}where; or "
            f"add it to the list in {prefix}stimulus or {prefix}channel."
        )
    else:
        remedy = (
            f"Rename or remove one. If they are trials, set {prefix}trial to the label that "
            f"numbers them, or {prefix}repeats=true; if they are animals, set "
            f"{prefix}channel_group."
        )
    return f"{table.source} {finding} both give {' in '.join(shared)}. {remedy}"
