"""Text files with a separator between their cells: CSV, TSV and the like."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.csv

from connfit.errors import InputError
from connfit.io.grid import MAX_TABLE_BYTES, Column, Row, Sheet
from connfit.io.options import Options, check_size

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "semicolon": ";", "comma": ",", "space": " "}
_SAMPLE_LINES = 40
_SAMPLE_CHARACTERS = 100_000  # of each line
_BLOCK_BYTES = 2**24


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
    # Arrow's reader takes only UTF-8, and would keep the spaces after a separator.
    is_spaced = separator == " " or any(f"{separator} " in _unquoted(line) for line in sample[1:])
    if options.encoding in ("utf-8", "utf-8-sig") and not is_spaced:
        sheet.read_below = partial(_columns_below, path, separator, n_lines)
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
    while block := file.read(_BLOCK_BYTES):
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


def _columns_below(
    path: Path, separator: str, n_lines: int, line: int, width: int
) -> list[Column] | None:
    """The columns below a line, as text; None unless each line is one row of this width."""
    names = [str(i) for i in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_BLOCK_BYTES, skip_rows=line, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    # A quotation mark that is never closed would swallow lines without an error.
    return table.columns if table.num_rows == n_lines - line else None
