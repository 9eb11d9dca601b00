"""A grid under its header: labels by name or number, and the rows that ``where`` selects."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from connfit._arrays import Array, Index, Mask
from connfit.data.names import (
    NUMBER,
    by_value,
    canonical,
    clean,
    duplicates,
    listed,
    meant_by,
    same_values,
    suggests,
    unescaped,
    unpadded,
)
from connfit.errors import InputError
from connfit.io.grid import UNCALCULATED, Column, TextGrid, blank_rows, coded, rows_where
from connfit.io.options import Options

_RANGE = re.compile(r"(?P<sign>#?)(?P<first>\d+)(?:(?P<dash>-)#?(?P<last>\d*))?")


@dataclass
class Header:
    """The rows at the top of a table that name its columns.

    Attributes:
        n_rows: the rows of the grid that it takes up.
        names: a name for each column; its position, from 1, if the file has no header.
        levels: each header row as a label for every column.
        level_names: what the file calls each header row; empty if it does not say.
        n_labels: under several header rows, how many columns at the left hold labels.
        filled: for the place of each header row, the columns whose empty cell took the name at
            its left.
    """

    n_rows: int
    names: list[str]
    levels: list[Any] = field(default_factory=list)
    level_names: list[str] = field(default_factory=list)
    n_labels: int = 0
    filled: dict[int, set[int]] = field(default_factory=dict)


def _as_name(cell: str) -> str:
    return unescaped(clean(cell))


def _read_header(grid: TextGrid, n_levels: int) -> Header:
    if n_levels == 0:
        return Header(0, [str(i + 1) for i in range(len(grid.columns))])
    if n_levels == 1:
        names = [unescaped(name) for name in grid.top[0]]
        return Header(1, names, [np.array(names, dtype=object)], [""])
    if n_levels >= grid.n_rows:
        raise InputError(
            f"{grid.source} has only {grid.n_rows} rows. Set {grid.options.prefix}header to "
            "the number of header rows."
        )
    # The row that names the label columns may have been counted as a header row.
    if n_levels > 2 and _label_names(grid, n_levels - 1):
        n_levels -= 1
    return _several_levels(grid, n_levels)


def _several_levels(grid: TextGrid, n_levels: int) -> Header:
    levels = np.vectorize(_as_name, otypes=[object])(grid.top[:n_levels])
    names = _label_names(grid, n_levels)
    n_rows = n_levels + 1 if names else n_levels
    n_labels = len(names) or _first_response_column(grid, levels)
    corner = levels[:, :n_labels]
    level_names = ["".join(row) if np.count_nonzero(row) == 1 else "" for row in corner]
    if not names:
        # Each label column goes by the lowest name above it.
        names = [next(filter(None, column[::-1]), "") for column in corner.T]
    filled = _fill_merged_cells(levels, n_labels)
    if filled:
        grid.notes.append(f"{grid.source}: empty upper header cells took the name at their left.")
    names += [" / ".join(filter(None, column)) for column in levels[:, n_labels:].T]
    return Header(n_rows, names, list(levels), level_names, n_labels, filled)


def _label_names(grid: TextGrid, row: int) -> list[str]:
    """The names of the label columns, if this is the row of its own that pandas gives them."""
    cells = grid.top[row]
    filled = [i for i, cell in enumerate(cells) if cell.strip()]
    n_labels = filled[-1] + 1
    n_named_above = (grid.top[:row, :n_labels] != "").any(axis=0).sum()
    all_text = all(grid.number(cells[i]) is None for i in filled)
    if all_text and n_named_above <= 1 and n_labels < len(cells):
        return [clean(cell) for cell in cells[:n_labels]]
    return []


def _first_response_column(grid: TextGrid, levels: Any) -> int:
    """The first column with something in the top header row and, beneath it, mostly numbers."""
    for column in range(1, levels.shape[1]):
        headings, body = levels[:, column], grid.top[len(levels) :, column][:50]
        is_merged_down = all(headings == headings[0]) and not headings[0].isdigit()
        n_texts = sum(grid.number(cell) is None for cell in body)
        if headings[0] and headings[-1] and 2 * n_texts < len(body) and not is_merged_down:
            return column
    raise InputError(
        f"{grid.source} has no column of numbers under {len(levels)} header rows. Check "
        f"{grid.options.prefix}header and {grid.options.prefix}skip_rows."
    )


def _fill_merged_cells(levels: Any, n_labels: int) -> dict[int, set[int]]:
    """Give each empty cell of an upper header row the name at its left, and say which those were.

    A merged cell is stored in its first column only. It ends where a cell above it ends.
    """
    filled = defaultdict(set)
    for column in range(n_labels + 1, levels.shape[1]):
        for level in range(len(levels) - 1):
            name, left = levels[level, column], levels[level, column - 1]
            if name == left:
                continue
            if name:
                break
            levels[level, column] = left
            filled[level - len(levels)].add(column)
    return dict(filled)


class Table:
    """The cells below a header, less the rows and columns that have been left out so far.

    A *place* is where labels are found. A column has its index, from 0. A header row has a
    negative one, so that -1 is the lowest.

    Attributes:
        top: the header rows.
        header: the name of each column.
        rows: the rows that are still kept, counted from 0 below the header.
        wanted: for each column, whether it is still kept.
        empty_rows: the names of the rows without values that were left out, apart from footnotes.
    """

    def __init__(self, grid: TextGrid, n_header_rows: int) -> None:
        self.grid = grid
        self.source = grid.source
        self.options = grid.options
        self.notes = grid.notes
        self.top = _read_header(grid, n_header_rows)
        self.header = self.top.names
        self.n_rows_read = grid.n_rows - self.top.n_rows
        self.rows: Any = np.arange(self.n_rows_read, dtype=np.int32)
        self.wanted: Mask = np.ones(len(self.header), dtype=bool)
        self.empty_rows: list[str] = []
        self._repeated_names = set(duplicates(self.header))
        self._numbers_as_names = self.has_header and any(map(NUMBER.fullmatch, self.header))
        # The places of each name, as it is spelt and in lower case.
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._folded: dict[str, list[int]] = defaultdict(list)
        named_levels = zip(self.levels, self.top.level_names, strict=True)
        numbered_levels = ((level, self.number(level)) for level in self.levels)
        for place, name in (*enumerate(self.header), *named_levels, *numbered_levels):
            if name:
                self._exact[name].append(place)
                self._folded[name.casefold()].append(place)

    @classmethod
    def of(cls, source: str, columns: Mapping[str, Sequence[Any]], options: Options) -> Self:
        """A table of columns that were not read from text. Its lines count from 1."""
        arrays = [
            pa.chunked_array([[name, *map(as_text, values)]]) for name, values in columns.items()
        ]
        lines, places = np.arange(len(arrays[0])), np.arange(len(arrays)) + 1
        return cls(TextGrid(source, arrays, lines, places, replace(options, header=True)), 1)

    @property
    def has_header(self) -> bool:
        return self.top.n_rows > 0

    @property
    def levels(self) -> range:
        """The places of the header rows, from the top."""
        return range(-len(self.top.levels), 0)

    @property
    def n_rows(self) -> int:
        """How many rows are still kept."""
        return len(self.rows)

    @property
    def lines(self) -> Index:
        """The line in the file of each row that is still kept."""
        return self.grid.lines[self.top.n_rows + self.rows]

    def column(self, place: int) -> Column:
        """The cells of a column as the file has them, in the rows that are still kept."""
        cells = self.grid.columns[place]
        is_unbroken = self.n_rows > 0 and self.rows[-1] - self.rows[0] == self.n_rows - 1
        if is_unbroken:
            return cells.slice(self.top.n_rows + self.rows[0], self.n_rows)
        return cells.take(self.top.n_rows + self.rows)

    def tidied(self, matrix: bool = False) -> Self:
        """The table without footnotes, rows that have only a name, and repeats of the header.

        Args:
            matrix: whether the columns are stimuli too. A row of a triangle may then be empty.
        """
        columns = [self.column(i) for i in range(len(self.header))]
        kept = np.ones(self.n_rows, dtype=bool)
        if self.options.value != self.header[0]:
            bare = blank_rows(columns[1:], self.n_rows)
            names = dict(zip(bare, columns[0].take(bare).to_pylist(), strict=True))
            if matrix:
                names = {row: x for row, x in names.items() if _as_name(x) not in self.header}
            names = {row: x for row, x in names.items() if not self._may_be_a_response(x)}
            if names:
                which = listed(names.values())
                self.notes.append(f"{self.source}: left out rows with no values: {which}.")
                kept[list(names)] = False
                self.empty_rows = [_as_name(x) for row, x in names.items() if kept[row:].any()]
        if self.has_header and self.options.header is None:
            first_row = self.grid.top[0]
            repeats = rows_where(
                columns, lambda i, cells: np.asarray(pc.equal(cells, first_row[i])), self.n_rows
            )
            if len(repeats):
                self.notes.append(f"{self.source}: left out the rows that repeat the header.")
                kept[repeats] = False
        self.keep(0, kept)
        return self

    def _may_be_a_response(self, cell: str) -> bool:
        """Whether the only cell of a row may be a response, beside others that are missing."""
        value, options = self.grid.number(cell), self.options
        if value is None or options.value or options.time or options.onsets:
            return False
        return not self.has_header or not value.is_integer()

    def keep(self, place: int, kept: Mask) -> None:
        """Keep some rows or, if the place is a header row, some columns."""
        if place < 0:
            self.wanted &= kept
        else:
            self.rows = self.rows[kept]
        if not self.n_rows:
            raise InputError(
                f"{self.source} has no rows with values. Check the file and the options."
            )

    def name(self, place: int) -> str:
        """How an option can refer to a place."""
        if place < 0:
            return self.top.level_names[place] or self.number(place)
        name = self.header[place]
        return name if name and name not in self._repeated_names else self.number(place)

    def number(self, place: int) -> str:
        """How an option can refer to a place that has no name."""
        if place < 0:
            return f"header{len(self.top.levels) + place + 1}"
        return f"#{self.grid.places[place]}"

    def find(self, name: str, bare_numbers: bool = True) -> list[int]:
        """The places with a name, or the columns with a number or in a range such as #3-#9.

        Args:
            bare_numbers: whether the # may be left out. It never may if columns are named by
                numbers.
        """
        name = clean(name)
        places = self._exact.get(name) or self._folded.get(name.casefold())
        if places:
            return list(places)
        span = _RANGE.fullmatch(name)
        if not span:
            return []
        if not span["sign"] and (self._numbers_as_names or not bare_numbers):
            return []
        numbers = self.grid.places
        first = int(span["first"])
        last = int(span["last"] or numbers[-1]) if span["dash"] else first
        if first < 1 or last > numbers[-1]:
            return []
        return np.flatnonzero((first <= numbers) & (numbers <= last)).tolist()

    def place(self, name: str, option: str) -> int:
        """The one place that a name in an option stands for."""
        places = self.find(name)
        if len(places) == 2 and places[0] >= 0 and places[1] < 0:
            # The corner of a table may name the column below it or the header row beside it.
            column, level = places
            if self.options.channels_in_rows:
                across = ("stimulus", "group", "where", "trial")
            else:
                across = ("channel", "channel_group", "where", "trial")
            return level if option in across else column
        if len(places) != 1:
            levels = self.levels if self.top.n_labels else ()
            choices = [self.name(i) for i in (*levels, *range(len(self.header))[:13])]
            raise InputError(
                f"{self.source} has {len(places) or 'no'} columns named {name!r}. Set "
                f"{self.options.prefix}{option} to a column's number, as in #2, or to one of: "
                f"{listed(choices, 12)}."
            )
        return places[0]

    def places(self, option: str) -> list[int]:
        """The places that an option names."""
        names = getattr(self.options, option) or ()
        if isinstance(names, str):
            names = [names]
        return [self.place(name, option) for name in names]

    def texts(self, place: int, numeric: bool = True) -> Any:
        """The clean labels at a place. With ``numeric``, each number gets a single spelling."""
        codes, names = self._coded_texts(place, numeric)
        return np.array(names, dtype=object)[codes]

    def labels(self, place: int, numeric: bool = True) -> Any:
        """As ``texts``, for a column in which no label may be empty."""
        codes, names = self._coded_texts(place, numeric)
        for code, name in enumerate(names):
            if name == UNCALCULATED:
                raise self._not_a_number(place, name, "")
            if not name:
                raise InputError(
                    f"{self.source}, line {self.lines[codes == code][0]} has no name in column "
                    f"{self.name(place)!r}. Fill it in on every line."
                )
        return np.array(names, dtype=object)[codes]

    def distinct(self, place: int) -> list[str]:
        """The different labels at a place, in the order in which they first appear."""
        return list(dict.fromkeys(self._coded_texts(place, numeric=True)[1]))

    def _coded_texts(self, place: int, numeric: bool) -> tuple[Index, list[str]]:
        if place < 0:
            codes, spellings = pd.factorize(self.top.levels[place])
            names = list(spellings)
        else:
            codes, spellings = coded(self.column(place))
            names = [_as_name(text) for text in spellings]
        if numeric:
            # Under a heading such as dose, 0.1 and 0.10 are one label. Elsewhere they may be two.
            is_quantity = suggests(self.name(place), "dose", "quantity", "time")
            spelt = by_value if is_quantity else canonical
            names = [spelt(self.grid.dotted(name)) for name in names]
            # 7 and 007 are one label, spelt as it first appears.
            first_spelling: dict[str, str] = {}
            names = [
                first_spelling.setdefault(unpadded(name), name) if name.isdigit() else name
                for name in names
            ]
        return codes, names

    def numbers(self, column: int) -> Array | None:
        """The values in a column, with NaN where one is missing; None if it holds any text."""
        return self.grid.column_numbers(self.column(column))

    def values(self, column: int, remedy: str) -> Array:
        """As ``numbers``, but text is an error, which ends with the remedy."""
        values = self.numbers(column)
        if values is None:
            _, spellings = coded(self.column(column))
            text = next(text for text in spellings if self.grid.number(text) is None)
            raise self._not_a_number(column, text, remedy)
        return values

    def _not_a_number(self, column: int, text: str, remedy: str) -> InputError:
        prefix = self.options.prefix
        line = self.lines[pc.index(self.column(column), text).as_py()]
        cell = f"{self.source}, line {line}, column {self.name(column)!r}"
        if text == UNCALCULATED:
            return InputError(
                f"{cell} holds a formula that was never calculated. Open the workbook in a "
                f"spreadsheet program and save it, or leave that column out with {prefix}ignore."
            )
        if re.fullmatch(r"[-+]?[\d.,' ]*\d", text.strip()):
            remedy = (
                f"Correct it, or name the decimal mark with {prefix}decimal=comma or "
                "decimal=point. The other mark is then read as a thousands separator."
            )
        return InputError(f"{cell}: {text!r} is not a number. {remedy}")

    def select(self, conditions: Mapping[str, Sequence[str]]) -> list[int]:
        """Keep what meets the conditions of ``where``, and return the places that they name."""
        places = [self.place(name, "where") for name in conditions]
        for place, (name, values) in zip(places, conditions.items(), strict=True):
            self._keep_values(place, name, values)
        return places

    def _keep_values(self, place: int, name: str, values: Sequence[str]) -> None:
        texts = self.texts(place)
        present = list(pd.unique(texts[self.top.n_labels :] if place < 0 else texts))
        allowed = []
        for value in values:
            matches = meant_by(value, present)
            if not matches:
                raise InputError(
                    f"{self.source} has no {'columns' if place < 0 else 'rows'} with "
                    f"{name}={value}. For {self.options.prefix}where, {name} holds: "
                    f"{listed(present, 12)}."
                )
            allowed += matches
        folded = {by_value(text).casefold() for text in allowed}
        respelt = set(same_values(present))
        twins = [
            text
            for text in present
            if text not in allowed
            and by_value(text).casefold() in folded
            and (text in respelt or not NUMBER.fullmatch(text))
        ]
        if twins and not all(map(self.options.keeps, values)):
            prefix = self.options.prefix
            raise InputError(
                f"In {self.source}, {name} also holds {listed(twins)}. If that is the same, set "
                f"{prefix}where={name}={'|'.join([*values, *twins])}; if it is something else, "
                f"confirm the spelling with {prefix}keep=[{','.join(values)}]."
            )
        self.keep(place, is_among(texts, allowed))


def as_text(value: Any) -> str:
    """A label from a file of arrays, where text is often stored as bytes."""
    return value.decode() if isinstance(value, bytes) else str(value)


def is_among(texts: Any, chosen: Sequence[str]) -> Mask:
    """For each text, whether it is one of those chosen."""
    return pd.Series(texts, dtype=object).isin(chosen).to_numpy()
