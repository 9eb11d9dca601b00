"""Text files with a separator between their cells: CSV, TSV and the like."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa

from connfit._arrays import Index, Mask
from connfit.errors import InputError
from connfit.io.grid import MAX_TABLE_BYTES, Column, GatheredColumns, Row, Sheet
from connfit.io.options import Options, check_size

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "semicolon": ";", "comma": ",", "space": " "}
_SAMPLE_LINES = 40
_SAMPLE_CHARACTERS = 100_000  # of each line
_BLOCK_CHARACTERS = 200_000


def read_sheet(path: Path, options: Options) -> Sheet:
    """The rows of a text file. They are parsed only when they are asked for."""
    options.refuse(("sheet",), "a text file")
    check_size(str(path), path.stat().st_size, MAX_TABLE_BYTES, "bytes")
    with _open(path, options) as file:
        filled = filter(str.strip, islice(file, options.skip_rows, None))
        sample = [line[:_SAMPLE_CHARACTERS] for line in islice(filled, _SAMPLE_LINES)]
        if any("\0" in line for line in sample):
            raise UnicodeError("it holds zero bytes")
        file.seek(0)
        n_lines = _count_lines(file)
    separator = _given_separator(options) if options.sep else _usual_separator(sample)
    sheet = Sheet(str(path), _rows(path, separator, options), separator, n_lines)
    # The quick way would keep the spaces after a separator.
    is_spaced = separator == " " or any(f"{separator} " in _unquoted(line) for line in sample[1:])
    if separator.isascii() and not is_spaced:
        sheet.read_below = partial(_columns_below, path, separator, options)
    return sheet


@contextmanager
def _open(path: Path, options: Options) -> Iterator[TextIO]:
    try:
        with path.open(encoding=options.encoding) as file:
            yield file
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read as {options.encoding.removesuffix('-sig')} text ({error}). "
            f"Save it as CSV UTF-8, or set {options.prefix}encoding, for example to cp1252 or "
            "utf-16."
        ) from error


def _count_lines(file: TextIO) -> int:
    count, ends_a_line = 0, True
    while block := file.read(_BLOCK_CHARACTERS):
        count += block.count("\n")
        ends_a_line = block.endswith("\n")
    return count if ends_a_line else count + 1


def _unquoted(line: str) -> str:
    return re.sub(r'"[^"]*"', "", line)


def _given_separator(options: Options) -> str:
    separator = _NAMED_SEPARATORS.get(str(options.sep), str(options.sep))
    if len(separator) != 1:
        raise InputError(
            f"{options.prefix}sep must be one character, or tab, semicolon, comma or space."
        )
    return separator


def _usual_separator(lines: list[str]) -> str:
    """The separator that most lines hold. Commas come last, since they may be decimal marks."""
    for separator in ("\t", ";"):
        if 2 * sum(separator in _unquoted(line) for line in lines) > len(lines):
            return separator
    return ","


def _rows(path: Path, separator: str, options: Options) -> Iterator[Row]:
    with _open(path, options) as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                yield Row(reader.line_num, cells)
        except csv.Error as error:
            raise InputError(
                f"{path}, line {reader.line_num}: {error}. Check its quotation marks."
            ) from error


# The quick way to read a large table


def _columns_below(
    path: Path, separator: str, options: Options, line: int, width: int
) -> list[Column] | None:
    """The columns below a line, as text; None if the lines need the care of ``csv``.

    Arrow's own reader is no use here. It reserves the size of the whole text for each column,
    which for a table of 10,000 columns is terabytes.
    """
    gathered = GatheredColumns(width)
    with _open(path, options) as file:
        for _ in range(line):
            file.readline()
        for lines in _blocks_of_lines(file):
            cells = _cells(lines, separator, width)
            if cells is None:
                return None
            gathered.add(cells)
    return gathered.columns()


def _blocks_of_lines(file: TextIO) -> Iterator[bytes]:
    """The rest of a file as UTF-8, in blocks that each end with the end of a line."""
    while block := file.read(_BLOCK_CHARACTERS):
        yield (block + file.readline()).removesuffix("\n").encode() + b"\n"


def _cells(lines: bytes, separator: str, width: int) -> Column | None:
    """The cells, row by row; None unless each line has this width, is empty or is a footnote."""
    characters = np.frombuffer(lines, dtype=np.uint8)
    ends_line = characters == ord("\n")
    ends_cell = ends_line | (characters == ord(separator))
    if b'"' in lines:
        is_quote = characters == ord('"')
        in_quotes = np.logical_xor.accumulate(is_quote)
        if (ends_line & in_quotes).any() or not _enclose_cells(is_quote, ends_cell):
            return None
        ends_cell &= ~in_quotes
    ends = np.flatnonzero(ends_cell)
    cells_per_line = np.diff(np.flatnonzero(ends_line[ends]), prepend=-1)
    is_short = cells_per_line != width
    if (cells_per_line[is_short] > 1).any():
        return None

    pieces = _pieces(lines, ends)
    first_cells = np.cumsum(cells_per_line) - cells_per_line
    places = np.add.outer(2 * first_cells, 2 * np.arange(width), dtype=np.int32)
    places[is_short, 1:] = len(pieces) - 1
    return pieces.take(places.ravel())


def _enclose_cells(is_quote: Mask, ends_cell: Mask) -> bool:
    """Whether each pair of quotation marks stands at the start and the end of a cell."""
    opening, closing = np.flatnonzero(is_quote).reshape(-1, 2).T
    return bool(ends_cell[opening - 1].all() and ends_cell[closing + 1].all())


def _pieces(lines: bytes, ends: Index) -> Column:
    """The text cut into pieces, with no copy, from the place where each cell ends.

    Piece 2i is cell i without its quotation marks, and piece 2i + 1 is what comes between it and
    the next. The last piece is empty.
    """
    cuts = np.full((len(ends) + 1, 2), len(lines), dtype=np.int32)
    cell_starts, cell_ends = cuts[:-1].T
    cell_ends[:] = ends
    cell_starts[0] = 0
    cell_starts[1:] = cell_ends[:-1] + 1
    if b'"' in lines:
        is_quoted = np.frombuffer(lines, dtype=np.uint8)[cell_starts] == ord('"')
        cell_starts += is_quoted
        cell_ends -= is_quoted
    return pa.StringArray.from_buffers(cuts.size - 1, pa.py_buffer(cuts), pa.py_buffer(lines))
