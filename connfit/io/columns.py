"""The responses and labels of a table, once each label has its role."""

import re
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.data.names import NUMBER, listed, suggests, value_key, words
from connfit.errors import InputError
from connfit.io.assembly import Labels, joined
from connfit.io.checks import is_counter
from connfit.io.table import Table

NO_HEADING = ("", "index", "unnamed: 0", "#", "row", "...1")

Roles = dict[str, list[int]]


def has_row_numbers(table: Table) -> bool:
    if table.header[0].casefold() not in NO_HEADING:
        return False
    first = table.grid.numbers(table.cells[:, 0])
    return first is not None and is_counter(np.sort(first))


def no_numbers(table: Table, places: list[int]) -> bool:
    """Whether no label is a number, so that a number in ``ignore`` can only mean a column."""
    return not any(NUMBER.fullmatch(x) for place in places for x in set(table.texts(place)))


def ignored_columns(table: Table, name: str, bare_numbers: bool) -> list[int]:
    """Letter case counts here, since the same word in another case may name a row."""
    found = [i for i in table.find(name, bare_numbers) if i >= 0]
    return [i for i in found if table.header[i] == name or table.header[i].lower() != name.lower()]


def leave_out(table: Table, roles: Roles) -> set[str]:
    """Drop the columns, stimuli and channels that ``ignore`` lists. Return those it found."""
    ignore, found = table.options.ignore, set()
    if not ignore:
        return set()
    named = [(role, roles[role]) for role in ("stimulus", "channel") if roles.get(role)]
    bare_numbers = no_numbers(table, [place for _, places in named for place in places])
    for name in ignore:
        columns = ignored_columns(table, name, bare_numbers)
        table.wanted[columns] = False
        found |= {name} if columns else set()
    for role, places in named:
        for start in {1, len(places)} if len({place < 0 for place in places}) == 1 else {1}:
            parts = [table.texts(place, role == "stimulus") for place in places[:start]]
            texts = joined(parts)
            present, keys = set(texts), {value_key(x): x for x in set(texts)}
            hits = {x: x if x in present else keys.get(value_key(x)) for x in ignore}
            table.keep(places[0], ~np.isin(texts, [x for x in hits.values() if x is not None]))
            found |= {name for name, hit in hits.items() if hit is not None}
    return found


def picked(table: Table) -> list[int]:
    found = (table.find(x) or [table.place(x, "columns")] for x in table.options.columns)
    return sorted({i for places in found for i in places if i >= 0})


def is_remarks(table: Table, column: int) -> bool:
    """Whether a column is headed as remarks and holds some text. A note may also be a tone."""
    heading = table.header[column].rpartition(" / ")[2]
    if not suggests(heading, "remarks") or table.options.keeps(heading):
        return False
    if column == 0 and "note" in words(heading):
        return False
    return table.grid.numbers(table.cells[:, column]) is None


def _is_spare_text(table: Table, column: int) -> bool:
    """Whether a column holds only words, and cannot be a label that the options have missed."""
    options, cells = table.options, table.cells[:, column]
    if options.repeats or options.columns or table.grid.numbers(cells) is not None:
        return False
    if suggests(table.header[column], "stimulus", "channel", "animal", "label"):
        return False
    # Words on every trial may tell conditions apart, which would be averaged without them.
    if options.trial and all(cells) and len(set(cells)) > 1:
        return False
    # Numbers with a unit, and a spreadsheet's errors, are responses that need mending.
    return not any(re.match(r"\s*[-+−#(.\d]", cell) for cell in cells)


def response_columns(table: Table, used: list[int]) -> list[int]:
    """The columns that ``columns`` picks, or else all that hold no labels."""
    options = table.options
    labelling = {*used, *([0] if has_row_numbers(table) else [])}
    offered = picked(table) if options.columns else range(table.top.n_labels, len(table.header))
    columns = [i for i in offered if table.wanted[i] and i not in labelling]
    if remarks := [i for i in columns if is_remarks(table, i) or _is_spare_text(table, i)]:
        which = listed(map(table.name, remarks))
        table.notes.append(f"{table.source}: left out columns of text or remarks: {which}.")
        columns = [i for i in columns if i not in remarks]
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
