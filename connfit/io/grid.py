"""The cells of a table as text, whatever its format, and their conversion to numbers.

A format gives a ``Sheet`` of rows. ``grid_of`` leaves out titles and empty rows and columns, and
finds out how numbers are written. The columns are Arrow arrays, which take a few bytes for a cell
where a Python string takes sixty.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connfit._arrays import Array, Index, Mask
from connfit.data.names import NUMBER, clean, listed
from connfit.errors import InputError
from connfit.io.matrices import n_from_pairs
from connfit.io.options import Options, check_size

MAX_TABLE_BYTES = 500_000_000
MAX_TABLE_CELLS = 50_000_000

MISSING = frozenset(("", "nan", "na", "n/a", "#n/a", "null", "none", "<na>"))
# What a workbook's reader puts in the place of a formula that has no stored result.
UNCALCULATED = "(a formula that was never calculated)"

_MISSING_SPELLINGS = sorted({*MISSING, *map(str.upper, MISSING), "NaN", "None"})
_WITH_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
# Digits in groups of three, for each decimal mark.
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,'’\s])\d{3}(\1\d{3})*(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.'’\s])\d{3}(\1\d{3})*(,\d*)?"),
}
_TOP_ROWS = 200  # titles, the header and the table's width are judged by so many rows
_TITLE_ROWS = 40
_FEW_CELLS = 30  # Python converts a column of so few cells sooner than Arrow does
_BLOCK_CELLS = 200_000  # about so many cells are held as Python strings at a time
_CHUNK_ROWS = 400  # a column is kept in chunks, each of which costs as much as dozens of cells

Column = Any  # a chunked Arrow array of strings


class Row(NamedTuple):
    """The cells of one row, and its number in the file, from 1."""

    line: int
    cells: list[str]


@dataclass
class Sheet:
    """What the module of a table format gives.

    Attributes:
        source: what a message calls the table.
        rows: every row, in order. They may be produced one at a time.
        separator: for a text file, the character between its cells.
        n_lines: how many rows there are at most, so that too many are refused before reading.
        read_below: a quicker way to read most of the table, if the format has one. It takes a
            line's number and the table's width, and gives the columns below that line, with a
            cell for every line. It gives None if the lines are too irregular for it.
    """

    source: str
    rows: Iterable[Row]
    separator: str | None = None
    n_lines: int = 0
    read_below: Callable[[int, int], list[Column] | None] | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class TextGrid:
    """A table's cells, without title rows or empty rows and columns.

    Attributes:
        lines, places: the number that each row and each column has in the file, from 1.
        decimal: the decimal mark, a point or a comma.
        grouped: whether the other mark may separate thousands.
    """

    source: str
    columns: list[Column]
    lines: Index
    places: Index
    options: Options
    notes: list[str] = field(default_factory=list)
    decimal: str = "."
    grouped: bool = False

    @property
    def n_rows(self) -> int:
        return len(self.lines)

    @cached_property
    def top(self) -> Any:
        """The first rows, as a NumPy array of strings: enough to judge the header by."""
        n_rows = max(12, min(60, _BLOCK_CELLS // len(self.columns)))
        if isinstance(self.options.header, int):
            n_rows += self.options.header
        return np.array([column[:n_rows].to_pylist() for column in self.columns], dtype=object).T

    def dotted(self, text: str) -> str:
        """A cell, with a point for its decimal comma if it is such a number."""
        if self.decimal == "," and _WITH_DECIMAL_COMMA.fullmatch(text):
            return text.replace(",", ".")
        return text

    def number(self, text: str) -> float | None:
        """A cell's value: NaN if it is missing, and None if it is text."""
        if self.decimal == "." and NUMBER.fullmatch(text):
            return float(text)
        if text.strip().lower() in MISSING:
            return np.nan
        other_mark = "." if self.decimal == "," else ","
        if other_mark in text and not self.grouped:
            return None
        return _parse_number(text, self.decimal)

    def numbers(self, texts: Iterable[str]) -> Array | None:
        """The values of a few cells, or None if any is text."""
        values = []
        for text in texts:
            value = self.number(text)
            if value is None:
                return None
            values.append(value)
        return np.array(values, dtype=float)

    def column_numbers(self, column: Column) -> Array | None:
        """The values of a whole column, or None if any of its cells is text."""
        if len(column) <= _FEW_CELLS:
            return self.numbers(column.to_pylist())
        if self.number(column[0].as_py()) is None:
            return None
        values = self._plain_numbers(column)
        if values is not None:
            return values
        codes, spellings = coded(column)
        values = self.numbers(spellings)
        return None if values is None else values[codes]

    def _plain_numbers(self, column: Column) -> Array | None:
        """The quick way, for a column in which each cell is an ordinary number or is missing."""
        if self.decimal == ",":
            if pc.any(pc.match_substring(column, ".")).as_py():
                return None
            column = pc.replace_substring(column, ",", ".")
        with suppress(pa.ArrowInvalid):
            return np.array(column.cast(pa.float64()))
        is_missing = pc.is_in(column, pa.array(_MISSING_SPELLINGS))
        with suppress(pa.ArrowInvalid):
            return np.array(pc.if_else(is_missing, "nan", column).cast(pa.float64()))
        return None

    def is_mostly_text(self, texts: Iterable[str]) -> bool:
        """Whether most of the cells that are filled hold something other than a number."""
        filled = [text for text in texts if text.strip()]
        n_texts = sum(self.number(text) is None for text in filled)
        return 2 * n_texts > len(filled)


class GatheredColumns:
    """Turns blocks of cells that come row by row into columns, never holding the table twice."""

    def __init__(self, width: int) -> None:
        self._chunks: list[list[Column]] = [[] for _ in range(width)]
        self._waiting: list[Column] = []

    def add(self, cells: Column) -> None:
        """Add the cells of some whole rows."""
        self._waiting.append(cells)
        if sum(map(len, self._waiting)) >= _CHUNK_ROWS * len(self._chunks):
            self._sort_into_columns()

    def columns(self) -> list[Column]:
        if self._waiting:
            self._sort_into_columns()
        return [pa.chunked_array(chunks, pa.string()) for chunks in self._chunks]

    def _sort_into_columns(self) -> None:
        cells, width = pa.concat_arrays(self._waiting), len(self._chunks)
        self._waiting.clear()
        row_starts = np.arange(0, len(cells), width)
        by_column = cells.take(np.add.outer(np.arange(width), row_starts, dtype=np.int32).ravel())
        for i, chunks in enumerate(self._chunks):
            chunks.append(by_column.slice(i * len(row_starts), len(row_starts)))


def coded(column: Column) -> tuple[Index, list[str]]:
    """Each cell's position among the column's distinct texts, and those in order of appearance."""
    encoded = column.dictionary_encode().combine_chunks()
    return np.asarray(encoded.indices), encoded.dictionary.to_pylist()


def is_blank(column: Column) -> Mask:
    """For each cell, whether it holds nothing but spaces."""
    return np.asarray(pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)))


def rows_where(
    columns: Sequence[Column], test: Callable[[int, Column], Mask], n_rows: int
) -> Index:
    """The rows whose cells pass a test in every column. The test takes a column's position too."""
    if not columns:
        return np.arange(n_rows)
    rows = np.flatnonzero(test(0, columns[0]))
    for position in range(1, len(columns)):
        if not len(rows):
            break
        rows = rows[test(position, columns[position].take(rows))]
    return rows


def blank_rows(columns: Sequence[Column], n_rows: int) -> Index:
    """The rows that are blank in all these columns."""
    return rows_where(columns, lambda _, cells: is_blank(cells), n_rows)


def grid_of(sheet: Sheet, options: Options, names_first: bool = True) -> TextGrid:
    """The table on a sheet.

    Args:
        names_first: whether the first column holds names, such as 2,3-butanedione, and so is no
            evidence of a decimal comma.
    """
    source, notes, prefix = sheet.source, sheet.notes, options.prefix
    rows = (row for row in sheet.rows if row.line > options.skip_rows and _n_filled(row))
    top = _first_rows(rows, sheet)
    n_titles = _count_titles(top[:_TITLE_ROWS], options)
    if n_titles:
        _check_no_upper_header(source, top[n_titles - 1], options)
        notes.append(f"{source}: skipped the title above line {top[n_titles].line}.")
        top = top[n_titles:]
    one_column = all(len(row.cells) == 1 for row in top)
    if len(top) == 1 or one_column:
        _check_not_condensed(source, chain(top, rows))
    if len(top) < 2:
        raise InputError(
            f"{source} holds no table. It needs a header and a row for each stimulus; if it has "
            f"them, name the character between its columns with {prefix}sep."
        )

    columns, lines = _read_columns(sheet, top, rows, options)
    filled = [i for i, column in enumerate(columns) if not _is_empty(column)]
    columns = [columns[i] for i in filled]
    if len(lines) - len(blank_rows(columns[1:], len(lines))) < 2:
        raise InputError(
            f"{source} has only one column. If another character divides its columns, name it "
            f"with {prefix}sep."
        )
    grid = TextGrid(source, columns, lines, np.array(filled) + 1, options, notes)
    value_columns = columns[1:] if names_first else columns
    grid.decimal, grid.grouped = _number_style(source, value_columns, sheet.separator, options)
    return grid


def _n_filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row.cells)))


def _is_empty(column: Column) -> bool:
    return not column[0].as_py().strip() and bool(is_blank(column).all())


def _first_rows(rows: Iterator[Row], sheet: Sheet) -> list[Row]:
    """The top of the table. One that is too large is refused here, before the rest is parsed."""
    top = list(islice(rows, 10))
    width = _usual_width(top) if top else 1
    check_size(sheet.source, width * sheet.n_lines, MAX_TABLE_CELLS, "cells")
    n_rows = min(_TOP_ROWS, _BLOCK_CELLS // width)
    top += islice(rows, max(n_rows - len(top), 0))
    # Titles may have filled the first lines.
    width = _usual_width(top) if top else 1
    check_size(sheet.source, width * sheet.n_lines, MAX_TABLE_CELLS, "cells")
    return top


def _usual_width(rows: Sequence[Row]) -> int:
    """The number of cells that most rows below the first have, apart from footnotes."""
    widths = Counter(len(row.cells) for row in rows[1:] if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else len(rows[0].cells)


def _count_titles(rows: Sequence[Row], options: Options) -> int:
    """How many rows at the top are comments, or fill far fewer cells than the header below."""
    n_header_rows = 1 if options.header is None else int(options.header)
    if not rows or n_header_rows == 0:
        return 0
    fullest = max(rows, key=_n_filled)
    most = _n_filled(fullest)
    margin = next(i for i, cell in enumerate(fullest.cells) if cell.strip())
    for position, row in enumerate(rows):
        n_filled = _n_filled(row)
        if n_header_rows > 1:
            # An upper header row of merged cells is sparse too, but reaches over the responses.
            is_sparse = n_filled == 1 and any(map(str.strip, row.cells[: margin + 1]))
        elif n_filled == 1:
            is_sparse = most > 1
        else:
            is_sparse = n_filled <= 3 and 2 * n_filled < most
        # The header of a narrow table has few cells too, but then its corner is empty.
        may_be_header = most <= 3 and not row.cells[0].strip()
        is_title = row.cells[0].startswith("# ") or (is_sparse and not may_be_header)
        if not is_title:
            # A sparse row of numbers above more numbers has missing values, and is no title.
            is_data = position > 0 and all(map(_holds_only_numbers, rows[: position + 1]))
            return 0 if is_data and options.header is None else position
    return 0


def _holds_only_numbers(row: Row) -> bool:
    filled = (cell.strip() for cell in row.cells if cell.strip().lower() not in MISSING)
    return all(NUMBER.fullmatch(cell.replace(",", ".")) for cell in filled)


def _check_no_upper_header(source: str, title: Row, options: Options) -> None:
    """A few names that are spread over the columns may be merged cells, such as the animals."""
    filled = [i for i, cell in enumerate(title.cells) if i > 0 and cell.strip()]
    is_spread = len(filled) > 1 and filled[-1] - filled[0] >= len(filled)
    if is_spread and options.header is None and not title.cells[0].startswith("# "):
        raise InputError(
            f"{source}, line {title.line} has {listed(title.cells[i] for i in filled)} above the "
            f"header. If they name groups of columns, set {options.prefix}header=2; if the line is "
            f"a title, set {options.prefix}skip_rows={title.line}."
        )


def _check_not_condensed(source: str, rows: Iterable[Row]) -> None:
    """Explain a single row or column that may list each pair of stimuli once."""
    count = sum(bool(NUMBER.fullmatch(cell.strip())) for row in rows for cell in row.cells)
    n_stimuli = n_from_pairs(count)
    if count > 1 and n_stimuli:
        raise InputError(
            f"{source} holds only a list of {count} numbers, and no table. If it is a "
            f"condensed matrix of {n_stimuli} stimuli, save it as a square table (squareform makes "
            "one), or as it is in a .npy or .mat file. Otherwise add its other columns."
        )


def _read_columns(
    sheet: Sheet, top: list[Row], rest: Iterator[Row], options: Options
) -> tuple[list[Column], Index]:
    """The columns of the whole table, and the line of each row."""
    width = _usual_width(top)
    header = [clean(name) for name in top[0].cells]
    if len(header) == width - 1:
        # R leaves out the corner above its row names. Other programs end a row with a separator.
        last_is_filled = any(row.cells[-1].strip() for row in top[1:] if len(row.cells) == width)
        header.insert(0 if last_is_filled else len(header), "")
    top = [Row(top[0].line, header), *top[1:]]

    last_line = top[-1].line
    below = None
    if sheet.read_below and sheet.n_lines > last_line:
        below = sheet.read_below(last_line, width)
    if below is None:
        return _as_columns(sheet.source, chain(top, rest), width, options)
    above, lines = _as_columns(sheet.source, iter(top), width, options)
    lines = np.concatenate([lines, last_line + 1 + np.arange(len(below[0]))], dtype=np.int32)
    columns = [
        pa.chunked_array(upper.chunks + lower.chunks)
        for upper, lower in zip(above, below, strict=True)
    ]
    blank = blank_rows(columns, len(lines))
    if len(blank):
        kept = np.delete(np.arange(len(lines)), blank)
        return [column.take(kept) for column in columns], lines[kept]
    return columns, lines


def _as_columns(
    source: str, rows: Iterator[Row], width: int, options: Options
) -> tuple[list[Column], Index]:
    """Rows of Python strings as Arrow columns, and their lines."""
    gathered, lines = GatheredColumns(width), []
    while block := list(islice(rows, math.ceil(_BLOCK_CELLS / width))):
        cells = [cell for row in block for cell in _fitted(source, row, width, options)]
        gathered.add(pa.array(cells, pa.string()))
        lines.append(np.array([row.line for row in block]))
    return gathered.columns(), np.concatenate(lines)


def _fitted(source: str, row: Row, width: int, options: Options) -> list[str]:
    """A row's cells, if it is as wide as the table, is a footnote, or ends in empty cells."""
    cells = row.cells
    if len(cells) == width:
        return cells
    if len(cells) == 1:
        return cells + [""] * (width - 1)
    if len(cells) > width and not any(map(str.strip, cells[width:])):
        return cells[:width]
    raise InputError(
        f"{source}, line {row.line} has {len(cells)} cells, where most lines have {width}. "
        "Mend that line, quote any name that holds the separator, or set "
        f"{options.prefix}sep or {options.prefix}skip_rows."
    )


def _parse_number(text: str, decimal: str) -> float | None:
    """A number that is written with this decimal mark; None for any other text."""
    text = text.strip().replace("−", "-")
    if groups := _GROUPED[decimal].fullmatch(text):
        text = text.replace(groups[1], "")
    elif decimal == "," and "." in text:
        return None
    text = text.replace(decimal, ".")
    if NUMBER.fullmatch(text) or text.lower().lstrip("+-") in ("inf", "infinity"):
        return float(text)
    return None


def _number_style(
    source: str, columns: Sequence[Column], separator: str | None, options: Options
) -> tuple[str, bool]:
    """The decimal mark, and whether the other mark separates thousands.

    The evidence is the numbers that make sense with only one of the marks.
    """
    if options.decimal is not None:
        return "," if options.decimal in ("comma", ",") else ".", True
    n_rows = math.ceil(_BLOCK_CELLS / len(columns))
    sample = [text for column in columns for text in column[1 : 1 + n_rows].to_pylist()]
    if separator != ";" and not any("," in text for text in sample):
        return ".", False
    only_with_point, only_with_comma, ambiguous = _by_decimal_mark(sample, separator)
    if ambiguous and not (only_with_point or only_with_comma):
        own, other = ("comma", "point") if "," in ambiguous[0] else ("point", "comma")
        raise InputError(
            f"{source} has numbers such as {ambiguous[0]}, where the mark may be a decimal or a "
            f"thousands separator. If it is decimal, set {options.prefix}decimal={own}; if not, "
            f"{options.prefix}decimal={other}."
        )
    decimal = "," if len(only_with_comma) > len(only_with_point) else "."
    clear_values = only_with_comma if decimal == "," else only_with_point
    # Among small values, 1,234 is likelier to be a slip of the finger than a thousand.
    return decimal, any(abs(value) >= 100 for value in clear_values)


def _by_decimal_mark(
    cells: list[str], separator: str | None
) -> tuple[list[float], list[float], list[str]]:
    """The numbers that need a decimal point, those that need a comma, and those that fit both."""
    only_with_point, only_with_comma, ambiguous = [], [], []
    for text in cells:
        if "," not in text and "." not in text:
            continue
        with_point, with_comma = _parse_number(text, "."), _parse_number(text, ",")
        if with_point is not None and with_comma is not None:
            if separator == ";" or "," in text:
                ambiguous.append(text.strip())
        elif with_point is not None:
            only_with_point.append(with_point)
        elif with_comma is not None:
            only_with_comma.append(with_comma)
    return only_with_point, only_with_comma, ambiguous
