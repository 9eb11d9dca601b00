"""The cells of a text file or a sheet, as text, and their conversion to numbers."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from connfit._arrays import Array, Index
from connfit.data.names import NUMBER, clean
from connfit.errors import InputError
from connfit.io.matrices import n_from_pairs
from connfit.io.options import MAX_TABLE_BYTES, MAX_TABLE_CELLS, Options, check_size
from connfit.io.sheets import EXCEL, UNCALCULATED, Row, chosen_sheet, sheet_rows

MISSING = frozenset(("", "nan", "na", "n/a", "#n/a", "null", "none", "<na>"))
_SEPARATORS = {"tab": "\t", "\\t": "\t", "semicolon": ";", "comma": ",", "space": " "}
_WITH_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
# Digits in groups of three, for each decimal mark.
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,'’\s])\d{3}(\1\d{3})*(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.'’\s])\d{3}(\1\d{3})*(,\d*)?"),
}


@dataclass(eq=False)
class Grid:
    """A file's cells, without title rows or empty rows and columns.

    ``lines`` and ``places`` give the number that each row and column has in the file, from 1.
    ``comma`` says that the decimal mark is a comma, and ``grouped`` that the other mark may
    separate thousands.
    """

    source: str
    cells: Any
    lines: Index
    places: Index
    options: Options
    comma: bool
    notes: list[str]
    grouped: bool = False

    def dotted(self, text: str) -> str:
        """A cell, with a point for its decimal comma if it is such a number."""
        return text.replace(",", ".") if self.comma and _WITH_COMMA.fullmatch(text) else text

    def number(self, text: str) -> float | None:
        """A cell's value: NaN if it is missing, and None if it is text."""
        if text.strip().lower() in MISSING:
            return np.nan
        if not self.grouped and ("." if self.comma else ",") in text:
            return None
        return _value(text, "," if self.comma else ".")

    def numbers(self, cells: Any) -> Array | None:
        """The values of a run of cells, or None if any is text."""
        if not self.comma and "_" not in "".join(cells):
            try:
                return cells.astype(float)
            except ValueError:
                pass
        values = [self.number(text) for text in cells]
        return None if None in values else np.array(values, dtype=float)

    def text_error(self, cells: Any, lines: Index, column: str, remedy: str) -> InputError:
        line, text = next(x for x in zip(lines, cells, strict=True) if self.number(x[1]) is None)
        if text == UNCALCULATED:
            return InputError(
                f"{self.source}, line {line}, column {column!r} holds a formula that was never "
                "calculated. Open the workbook in a spreadsheet program and save it, or leave "
                f"that column out with {self.options.prefix}ignore."
            )
        if re.fullmatch(r"[-+]?[\d.,' ]*\d", text.strip()):
            remedy = (
                f"Correct it, or name the decimal mark with {self.options.prefix}decimal=comma or "
                "decimal=point. The other mark is then read as a thousands separator."
            )
        return InputError(
            f"{self.source}, line {line}, column {column!r}: {text!r} is not a number. {remedy}"
        )


def read_grid(path: Path, options: Options, names_first: bool = True) -> Grid:
    """With ``names_first``, the first column is no evidence of a decimal comma."""
    notes: list[str] = []
    source, rows, sep = TABLES[path.suffix.lower()](path, options, notes)
    titles = _count_titles(rows, 1 if options.header is None else int(options.header))
    if titles:
        notes.append(f"{path.name}: skipped the title above line {rows[titles][0]}.")
    rows = rows[titles:]
    _check_not_condensed(source, [cells for _, cells in rows])
    if len(rows) < 2:
        raise InputError(
            f"{source} holds no table. It needs a header and a row for each stimulus; if it has "
            f"them, name the character between its columns with {options.prefix}sep."
        )
    cells = _rectangle(source, rows, options, strict=sep is not None)
    places = np.flatnonzero([any(map(str.strip, column)) for column in cells.T])
    cells = cells[:, places]
    if sum(any(map(str.strip, row[1:])) for row in cells) < 2:
        raise InputError(
            f"{source} has only one column. If another character divides its columns, name it "
            f"with {options.prefix}sep."
        )
    comma, grouped = _marks(source, cells[1:, int(names_first) :], sep, options)
    lines = np.array([line for line, _ in rows])
    return Grid(source, cells, lines, places + 1, options, comma, notes, grouped)


def _check_not_condensed(source: str, rows: Sequence[list[str]]) -> None:
    if len(rows) == 1 or all(len(cells) == 1 for cells in rows):
        count = sum(bool(NUMBER.fullmatch(cell.strip())) for cells in rows for cell in cells)
        if count > 1 and (n := n_from_pairs(count)):
            raise InputError(
                f"{source} holds only a list of {count} numbers, and no table. If it is a "
                f"condensed matrix of {n} stimuli, save it as a square table (squareform makes "
                "one), or as it is in a .npy or .mat file. Otherwise add its other columns."
            )


def _collected(source: str, rows: Iterable[Row], options: Options) -> list[Row]:
    kept, width = [], 0
    for line, cells in rows:
        if line > options.skip_rows and any(map(str.strip, cells)):
            kept.append((line, cells))
            width = max(width, len(cells))
            check_size(source, width * len(kept), MAX_TABLE_CELLS, "cells or more")
    return kept


def _excel_rows(path: Path, options: Options, notes: list[str]) -> tuple[str, list[Row], None]:
    sheet = chosen_sheet(path, options, notes)
    return f"{path}, sheet {sheet!r}", _collected(str(path), sheet_rows(path, sheet), options), None


def _text_rows(path: Path, options: Options, notes: list[str]) -> tuple[str, list[Row], str]:
    options.refuse(("sheet",), "a text file")
    check_size(str(path), path.stat().st_size, MAX_TABLE_BYTES, "bytes")
    try:
        with path.open(encoding=options.encoding, newline="") as file:
            sep = _separator(
                list(islice(filter(str.strip, file), options.skip_rows, options.skip_rows + 40)),
                options,
            )
            file.seek(0)
            reader = csv.reader(file, delimiter=sep, skipinitialspace=True, strict=True)
            rows = ((reader.line_num, row) for row in reader)
            return str(path), _collected(str(path), rows, options), sep
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read as {options.encoding.removesuffix('-sig')} text ({error}). "
            f"Save it as CSV UTF-8, or set {options.prefix}encoding, for example to cp1252 or "
            "utf-16."
        ) from error
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {error}. Check its quotation marks."
        ) from error


# For each ending, what gives a file's name for messages, its rows, and any separator of its cells.
TABLES: dict[str, Callable[[Path, Options, list[str]], tuple[str, list[Row], str | None]]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".tab"), _text_rows),
    **dict.fromkeys(EXCEL, _excel_rows),
}


def _separator(sample: Sequence[str], options: Options) -> str:
    if any("\0" in line for line in sample):
        raise UnicodeError("it holds zero bytes")
    if options.sep is None:
        # Commas come last, since they may be decimal marks.
        unquoted = [re.sub(r'"[^"]*"', "", line) for line in sample]
        return next(
            (sep for sep in "\t;" if 2 * sum(sep in line for line in unquoted) > len(sample)), ","
        )
    sep = _SEPARATORS.get(options.sep, options.sep)
    if len(sep) != 1:
        raise InputError(
            f"{options.prefix}sep must be one character, or tab, semicolon, comma or space."
        )
    return sep


def _count_titles(rows: Sequence[Row], n_headers: int) -> int:
    """Leading rows that fill far fewer cells than the header below them."""
    counts = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows[:40]]
    margin = (
        next((i for i, x in enumerate(rows[counts.index(max(counts))][1]) if x.strip()), 0)
        if rows
        else 0
    )
    for i, (count, (_, cells)) in enumerate(zip(counts, rows if n_headers else (), strict=False)):
        # The header of a narrow table has few cells too, but then its corner is empty.
        sparse = count <= 3 and 2 * count < max(counts) + (count == 1)
        if n_headers > 1:
            # An upper header row of merged cells is sparse too, but reaches over the responses.
            sparse = count == 1 and any(map(str.strip, cells[: margin + 1]))
        if not (cells[0].startswith("# ") or (sparse and (cells[0].strip() or max(counts) > 3))):
            return i
    return 0


def _rectangle(source: str, rows: Sequence[Row], options: Options, strict: bool) -> Any:
    width = max(len(cells) for _, cells in rows)
    if strict:
        usual = Counter(len(cells) for _, cells in rows[1:] if len(cells) > 1).most_common(1)
        width = usual[0][0] if usual else width
        if len(rows[0][1]) == width - 1 and any(
            cells[-1].strip() for _, cells in rows[1:] if len(cells) == width
        ):
            # R leaves out the corner above its row names.
            rows[0][1].insert(0, "")
    table = np.full((len(rows), width), "", dtype=object)
    for i, (line, cells) in enumerate(rows):
        trailing = i == 0 and len(cells) == width - 1
        if strict and (
            (1 < len(cells) < width and not trailing) or any(map(str.strip, cells[width:]))
        ):
            raise InputError(
                f"{source}, line {line} has {len(cells)} cells, where most lines have {width}. "
                "Mend that line, quote any name that holds the separator, or set "
                f"{options.prefix}sep or {options.prefix}skip_rows."
            )
        table[i, : len(cells)] = cells[:width]
    table[0] = [clean(name) for name in table[0]]
    return table


def _value(text: str, mark: str) -> float | None:
    """A number that is written with this decimal mark; None for any other text."""
    text = text.strip().replace("−", "-")
    if groups := _GROUPED[mark].fullmatch(text):
        text = text.replace(groups[1], "")
    elif mark == "," and "." in text:
        return None
    text = text.replace(mark, ".")
    return float(text) if NUMBER.fullmatch(text) or text.lower().lstrip("+-") == "inf" else None


def _marks(source: str, cells: Any, sep: str | None, options: Options) -> tuple[bool, bool]:
    """Whether the decimal mark is a comma, and whether the other mark separates thousands.

    The evidence is the numbers that make sense with only one of the marks.
    """
    if options.decimal is not None:
        return options.decimal in ("comma", ","), True
    sample = [text for text in cells.flat[:200_000] if "," in text or "." in text]
    if sep != ";" and not any("," in text for text in sample):
        return False, False
    read = [(text, _value(text, "."), _value(text, ",")) for text in sample]
    points = [point for _, point, comma in read if point is not None and comma is None]
    commas = [comma for _, point, comma in read if point is None and comma is not None]
    either = [text.strip() for text, *values in read if None not in values]
    either = [text for text in either if sep == ";" or "," in text]
    if either and not (points or commas):
        own, other = ("comma", "point") if "," in either[0] else ("point", "comma")
        raise InputError(
            f"{source} has numbers such as {either[0]}, where the mark may be a decimal or a "
            f"thousands separator. If it is decimal, set {options.prefix}decimal={own}; if not, "
            f"{options.prefix}decimal={other}."
        )
    # Among small values, 1,234 is likelier to be a slip of the finger than a thousand.
    return len(commas) > len(points), any(abs(x) >= 100 for x in max(points, commas, key=len))
