"""The verdicts that imaging and sorting tools pass on their ROIs and units.

Each tool keeps what it rejected in its files, and marks it in a column. One rule reads those
columns in every format, so that a recording gives the same cells from each of its exports.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Mask
from connfit.data.names import listed, value_key, words
from connfit.errors import InputError
from connfit.io.assembly import joined
from connfit.io.table import Table

# Flags that are true for a cell, most telling first: suite2p's, the Allen Institute's, and
# CaImAn's. Where CaImAn exports both, keep is its verdict, and accepted only a user's additions.
_CELL_FLAGS = ("iscell", "is_cell", "valid_roi", "keep", "accepted")
_REJECTION_FLAGS = ("rejected", "is_noise")
# Words in the heading of a column that sorts units into good, mua and noise. A person's labels
# usually stand under the first of these, and a program's under the last.
_LABEL_WORDS = ("group", "quality", "curation", "class", "classification", "type", "label")
_UNIT_LABELS = {"good", "mua", "sua", "su", "mu", "single", "multi"}
_NO_LABEL = {"", "nan", "n/a", "unsorted"}


def verdict_columns(table: Table, other_roles: Collection[int] = ()) -> list[int]:
    """The columns that say whether each row is a cell or a unit, but for those with other roles."""
    columns = [*_flag_columns(table), *_label_columns(table)]
    return [i for i in columns if i not in other_roles]


def drop_rejected(table: Table, other_roles: Collection[int] = ()) -> Mask:
    """Drop the rows that are marked as no cell or as noise, unless ``where`` asks for them.

    Args:
        other_roles: columns that hold something else, such as a stimulus that is called noise.

    Returns:
        For each row that the table had, whether it was kept.
    """
    asked = {name.casefold(): values for name, values in table.options.conditions().items()}
    kept = np.ones(table.n_rows, dtype=bool)
    flags = [i for i in _flag_columns(table) if i not in other_roles]
    if flags and not any(table.header[i].casefold() in asked for i in flags):
        kept &= _is_cell(table, flags[0])
    labels = [i for i in _label_columns(table) if i not in other_roles]
    wanted = [x.casefold() for i in labels for x in asked.get(table.header[i].casefold(), ())]
    if labels and "noise" not in wanted:
        kept &= ~_is_noise(table, labels)
    table.keep(0, kept)
    return kept


def _is_cell(table: Table, column: int) -> Mask:
    name, prefix = table.header[column], table.options.prefix
    rejection = "1" if name.casefold() in _REJECTION_FLAGS else "0"
    is_cell = _folded(table, column) != rejection
    if not is_cell.any():
        raise InputError(
            f"{table.source} marks no channel as a cell in {name!r}. To read them all the same, "
            f"set {prefix}where={name}={rejection}."
        )
    if not is_cell.all():
        table.notes.append(
            f"{table.source}: left out what {name!r} marks as no cell. To keep it, set "
            f"{prefix}where={name}=0|1."
        )
    return np.asarray(is_cell)


def _is_noise(table: Table, columns: list[int]) -> Mask:
    """The first column that gives a unit a known label decides."""
    is_noise = np.zeros(table.n_rows, dtype=bool)
    undecided = np.ones(table.n_rows, dtype=bool)
    deciding = []
    for column in columns:
        labels = _folded(table, column)
        marked = undecided & (labels == "noise")
        if marked.any():
            deciding.append(table.header[column])
        is_noise |= marked
        undecided &= ~np.isin(labels, ["noise", *_UNIT_LABELS])
    if is_noise.all():
        raise InputError(
            f"{table.source} marks every unit as noise. To read them all the same, set "
            f"{table.options.prefix}where={deciding[0]}=noise."
        )
    if deciding:
        # A table of spikes has many rows for each unit.
        units = joined(table.texts(i, False)[is_noise] for i in table.places("channel"))
        count = is_noise.sum() if units is None else len(set(units))
        table.notes.append(
            f"{table.source}: left out {count} units that are marked as noise in "
            f"{listed(deciding)}."
        )
    return is_noise


def _flag_columns(table: Table) -> list[int]:
    headings = {name.casefold(): i for i, name in enumerate(table.header)}
    columns = []
    for name in (*_CELL_FLAGS, *_REJECTION_FLAGS):
        if name not in headings:
            continue
        values = set(_folded(table, headings[name]))
        # An empty list of accepted components is no verdict.
        unused = name == "accepted" and values == {"0"}
        if values <= {"0", "1"} and not unused:
            columns.append(headings[name])
    return columns


def _label_columns(table: Table) -> list[int]:
    columns = []
    for word in _LABEL_WORDS:
        for i, name in enumerate(table.header):
            if i in columns or word not in words(name.replace("kslabel", "label")):
                continue
            labels = set(_folded(table, i)) - _NO_LABEL
            # Among labels such as tone and click, noise is a sound.
            if labels & _UNIT_LABELS or labels == {"noise"} or word == "quality":
                columns.append(i)
    return columns


def _folded(table: Table, column: int) -> Any:
    """A column's labels in lower case, with 1 and 0 for true and false."""
    codes, spellings = pd.factorize(table.texts(column))
    return np.array([value_key(text).casefold() for text in spellings], dtype=object)[codes]
