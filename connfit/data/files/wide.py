"""A wide table: a row for each stimulus and a column for each channel, or the other way round."""

from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Array, Index
from connfit.data.files.layer import Layer
from connfit.data.files.metadata import is_metadata_heading, suspects
from connfit.data.files.names import canonical, clean, duplicates, is_summary, listed, suggests
from connfit.data.files.options import check_size
from connfit.data.files.table import Table, is_counter
from connfit.data.files.trials import first_clash, occurrences, trial_numbers
from connfit.errors import InputError

_ORDERS = (("stimulus", "channel"), ("channel", "stimulus"), ("stimulus", "stimulus"))


def read_wide(table: Table, matrix: bool) -> Layer:
    """With ``matrix``, the columns are stimuli too."""
    options, prefix = table.options, table.options.prefix
    if options.axes and options.axes not in _ORDERS:
        raise InputError(f"For a table, {prefix}axes is [stimulus,channel] or [channel,stimulus].")
    transposed = options.axes[:1] == ("channel",)
    role, other = ("channel", "stimulus") if transposed else ("stimulus", "channel")
    options.refuse(
        (other, "group" if transposed else "channel_group"), f"a wide table with a row per {role}"
    )
    name_columns = table.positions(role) or _name_column(table, role)
    if name_columns and options.ignore:
        _drop_ignored(table, name_columns)
    labels = table.labels(name_columns, numeric=not transposed) if name_columns else None
    group_option = "channel_group" if transposed else "group"
    columns = _value_columns(
        table, {*name_columns, *table.positions("trial"), *table.positions(group_option)}
    )
    names = [table.header[i] for i in columns]
    remedy = (
        f"If that column is no {other}, name it as {prefix}ignore, {prefix}{role}, {prefix}trial "
        f"or {prefix}{group_option}. For a long table, `connfit inspect` shows the options."
    )
    values = np.column_stack([table.values(i, remedy) for i in columns])
    _check_names(table, labels, names, values, transposed=transposed, matrix=matrix)
    cube, row_names = _stacked(table, labels, values, role)
    groups = None if labels is None else table.groups(group_option, labels)
    column_names = names if table.named else None
    if column_names and (transposed or matrix):
        column_names = [canonical(table.grid.dotted(name)) for name in column_names]
    if not transposed:
        _check_unique(table, column_names, "Give each column its own name.")
        decided = bool(options.axes or options.stimulus or options.trial)
        decided |= bool(name_columns) and suggests(table.header[name_columns[0]], "stimulus")
        return Layer(
            table.source, cube, row_names, column_names, groups, oriented=decided, notes=table.notes
        )
    cube = cube.swapaxes(1, 2)
    if options.repeats and column_names and len(cube) == 1:
        cube, column_names = _by_trial(table, np.array(column_names, dtype=object), cube[0])
    _check_unique(table, column_names, f"If they are trials, set {prefix}repeats=true.")
    by_channel = None if groups is None else [groups[name] for name in row_names or ()]
    return Layer(table.source, cube, column_names, row_names, None, by_channel, notes=table.notes)


def _name_column(table: Table, role: str) -> list[int]:
    """The first column, if it holds names; else text after row numbers, or under a fit heading."""
    grid, prefix = table.grid, table.options.prefix
    if clean(table.header[0]) in table.options.ignore:
        return [next(i for i, name in enumerate(table.header) if name not in table.options.ignore)]
    corner, first = table.header[0], grid.numbers(table.cells[:, 0])
    if first is not None:
        headed = [i for i, name in enumerate(table.header) if suggests(name, role)]
        for i in [1] if _row_numbers(table) else headed:
            if grid.numbers(table.cells[:, i]) is None:
                return [i]
    if (
        not table.options.axes
        and suggests(corner, "channel")
        and not suggests(corner, "stimulus")
        and first is None
    ):
        raise InputError(
            f"The first column of {table.source} is headed {corner!r}, so its rows seem to be "
            f"channels. If so, set {prefix}axes=[channel,stimulus]; if not, "
            f"{prefix}axes=[stimulus,channel]."
        )
    plain = not any(map(str.isdigit, corner)) or corner.startswith("Unnamed")
    if first is None or (
        table.named and (not corner or (plain and suggests(corner, role, "label")))
    ):
        return [0]
    whole = bool((first == np.round(first)).all()) and len(set(first)) == len(first)
    kept = corner in table.options.keep or table.options.keep == ("all",)
    if kept or table.options.stimulus_names is not None or not (whole or (table.named and plain)):
        return []
    raise InputError(
        f"The first column of {table.source}, {corner!r}, holds numbers. If they name each "
        f"{role}, set {prefix}{role}={corner}. If they are responses, and the rows have no names, "
        f"set {prefix}keep={corner}."
    )


def _row_numbers(table: Table) -> bool:
    first = table.grid.numbers(table.cells[:, 0])
    unnamed = table.header[0] in ("", "index", "Unnamed: 0")
    return unnamed and first is not None and (is_counter(first) or is_counter(np.sort(first)))


def _drop_ignored(table: Table, name_columns: list[int]) -> None:
    labels, ignored = table.texts(name_columns[0]), table.options.ignore
    if unknown := [name for name in ignored if name not in table.header and name not in labels]:
        raise InputError(
            f"{table.source} has no column or row {listed(unknown)} to ignore. Its columns are: "
            f"{listed(table.header, 12)}."
        )
    table.keep_rows(~np.isin(labels, ignored))


def _value_columns(table: Table, used: set[int]) -> list[int]:
    options = table.options
    used = used | {table.position(name, "where") for name in options.conditions()}
    used |= {0} if _row_numbers(table) else set()
    columns = [
        i for i, name in enumerate(table.header) if i not in used and name not in options.ignore
    ]
    if not columns:
        raise InputError(f"{table.source} has no columns of responses left. Check the options.")
    if unnamed := [i + 1 for i in columns if not table.header[i]]:
        raise InputError(
            f"{table.source}, line {table.grid.lines[0]} gives column {unnamed[0]} no name. Name "
            f"every column or, if the header is further down, set {options.prefix}skip_rows to "
            "the lines above it."
        )
    return columns


def _check_names(
    table: Table, labels: Any, names: list[str], values: Array, transposed: bool, matrix: bool
) -> None:
    options, prefix = table.options, table.options.prefix
    if options.keep == ("all",):
        return
    doubts = {}
    if table.named and transposed:
        doubts = dict(suspects(() if labels is None else list(labels), values.T))
        doubts |= {name: "its name" for name in names if is_metadata_heading(name)}
    elif table.named and not matrix:
        doubts = dict(suspects(names, values))
    doubts |= {
        name: "its name"
        for name in (*names, *(() if labels is None else labels))
        if is_summary(name)
    }
    if doubts := {name: reason for name, reason in doubts.items() if name not in options.keep}:
        name, reason = next(iter(doubts.items()))
        value = name if len(doubts) == 1 else f"[{','.join(list(doubts)[:12])}]"
        raise InputError(
            f"In {table.source}, {name!r} seems to hold trial numbers or metadata and not "
            f"responses, by {reason}. Set {prefix}ignore={value} to leave it out, {prefix}trial "
            f"or {prefix}where to use it, or {prefix}keep={value} if it does hold responses."
        )


def _stacked(table: Table, labels: Any, values: Array, role: str) -> tuple[Array, list[str] | None]:
    """Trials × rows × columns, and the rows' names."""
    options, prefix = table.options, table.options.prefix
    if labels is None:
        options.refuse(("trial", "repeats"), "a table whose rows have no names")
        return values[None], None
    rows = pd.factorize(labels)[0]
    trials = np.zeros_like(rows)
    if options.trial:
        trials = trial_numbers(table.labels(table.positions("trial")), rows)
    elif options.repeats and role == "stimulus":
        trials = occurrences(rows)
    if len(clash := first_clash(trials, rows)):
        raise InputError(
            f"{table.source}, lines {table.lines[clash[0]]} and {table.lines[clash[1]]} have the "
            f"duplicate {role} name {labels[clash[0]]!r}. Rename one; or, if they are trials, set "
            f"{prefix}trial to the column that numbers them, or {prefix}repeats=true; or choose "
            f"rows with {prefix}where."
        )
    return _by_trial(table, labels, values, trials)


def _by_trial(
    table: Table, labels: Any, values: Array, trials: Index | None = None
) -> tuple[Array, list[str]]:
    rows, names = pd.factorize(labels)
    trials = occurrences(rows) if trials is None else trials
    shape = (int(trials.max()) + 1, len(names), values.shape[1])
    check_size(f"{table.source}, as trials × stimuli × channels,", np.prod(shape, dtype=float))
    cube = np.full(shape, np.nan)
    cube[trials, rows] = values
    return cube, list(names)


def _check_unique(table: Table, names: list[str] | None, remedy: str) -> None:
    if repeated := duplicates(names or ()):
        raise InputError(f"{table.source} has duplicate column names: {listed(repeated)}. {remedy}")
