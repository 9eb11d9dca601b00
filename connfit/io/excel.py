"""Excel workbooks: ``.xlsx`` and ``.xlsm`` through openpyxl, and ``.xls`` through xlrd."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import xlrd

from connfit.data.names import NUMBER, listed, suggests
from connfit.errors import InputError
from connfit.io.grid import MAX_TABLE_BYTES, MAX_TABLE_CELLS, UNCALCULATED, Row, Sheet
from connfit.io.options import Options, check_size

# For each line, the columns (from 0) whose cell is merged with the one above it.
Merged = dict[int, list[int]]


def read_sheet(path: Path, options: Options) -> Sheet:
    """The rows of the sheet that the options name, or else of the only one with a table."""
    notes: list[str] = []
    name = _chosen_sheet(path, options, notes)
    source = f"{path}, sheet {name!r}"
    texts, merged = _read_xls(path, name) if _is_xls(path) else _read_xlsx(path, name)
    rows, width = [], 0
    for row in _with_merged_cells(texts, merged):
        if any(map(str.strip, row.cells)):
            rows.append(row)
            width = max(width, len(row.cells))
            check_size(source, width * len(rows), MAX_TABLE_CELLS, "cells or more")
    # A workbook leaves out the empty cells at the end of a row.
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))
    return Sheet(source, rows, notes=notes)


def sheet_names(path: Path) -> tuple[list[str], list[str]]:
    """The sheets that hold anything, and those of them that hold more than notes."""
    tops = {}
    if _is_xls(path):
        for sheet in _open_xls(path).sheets():
            tops[sheet.name] = _filled_cells(map(sheet.row_values, range(sheet.nrows)))
    else:
        with closing(_open_xlsx(path)) as book:
            for sheet in book.worksheets:
                values = ([cell.value for cell in row] for row in _xlsx_cells(sheet))
                tops[sheet.title] = _filled_cells(values)
    filled = [name for name, rows in tops.items() if rows]
    return filled, [name for name in filled if _holds_a_table(name, tops[name])]


def _is_xls(path: Path) -> bool:
    return path.suffix.lower() == ".xls"


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _filled_cells(rows: Iterable[list[Any]]) -> list[list[str]]:
    """The cells that are filled, in the first hundred rows that have any."""
    texts = ([text for value in row if (text := _text(value).strip())] for row in rows)
    return list(islice(filter(None, texts), 100))


def _holds_a_table(name: str, rows: list[list[str]]) -> bool:
    """Notes have few lines with a number, or a telling name and only a key and a value on each."""
    least_width = 3 if suggests(name, "remarks") else 2
    with_numbers = [
        row for row in rows if len(row) >= least_width and any(map(NUMBER.fullmatch, row))
    ]
    return len(with_numbers) > 2


def _chosen_sheet(path: Path, options: Options, notes: list[str]) -> str:
    filled, with_tables = sheet_names(path)
    if options.sheet is not None:
        if options.sheet in filled:
            return options.sheet
        problem = f"no filled sheet {options.sheet}"
    elif len(filled) == 1:
        return filled[0]
    elif len(with_tables) == 1:
        others = listed(name for name in filled if name not in with_tables)
        notes.append(f"{path}: read the sheet {with_tables[0]!r}, and took {others} for notes.")
        return with_tables[0]
    else:
        problem = "several sheets" if filled else "no filled sheet"
    raise InputError(
        f"{path} has {problem}. Set {options.prefix}sheet to one of: {listed(filled, 30)}."
    )


def _with_merged_cells(rows: Iterable[list[str]], merged: Merged) -> Iterator[Row]:
    """A cell that is merged downward gives its text to every row that it covers."""
    above: list[str] = []
    for line, cells in enumerate(rows, 1):
        for column in merged.get(line, ()):
            if column < len(above):
                cells += [""] * (column + 1 - len(cells))
                cells[column] = above[column]
        yield Row(line, cells)
        above = cells


def _open_xlsx(path: Path, read_only: bool = True, data_only: bool = False) -> Any:
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    check_size(f"{path}, unpacked,", unpacked, MAX_TABLE_BYTES, "bytes")
    return openpyxl.load_workbook(path, read_only=read_only, data_only=data_only)


def _xlsx_cells(sheet: Any) -> Iterator[Any]:
    # The size that a sheet states for itself is often wrong.
    sheet.reset_dimensions()
    return sheet.iter_rows()


def _read_xlsx(path: Path, name: str) -> tuple[Iterator[list[str]], Merged]:
    # Formulas and merged cells each take another pass, which most workbooks can be spared.
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.namelist() if "worksheets/" in member]
        xml = b"".join(map(archive.read, members))
    formulas: set[tuple[int, int]] = set()
    if re.search(rb"<(\w+:)?f[ >]", xml):
        with closing(_open_xlsx(path)) as book:
            cells = (cell for row in _xlsx_cells(book[name]) for cell in row)
            formulas = {(cell.row, cell.column) for cell in cells if cell.data_type == "f"}
    merged: Merged = defaultdict(list)
    if b"mergeCell " in xml:
        for span in _open_xlsx(path, read_only=False)[name].merged_cells.ranges:
            for line in range(span.min_row + 1, span.max_row + 1):
                merged[line].append(span.min_col - 1)
    return _xlsx_texts(path, name, formulas), merged


def _xlsx_texts(path: Path, name: str, formulas: set[tuple[int, int]]) -> Iterator[list[str]]:
    with closing(_open_xlsx(path, data_only=True)) as book:
        for line, row in enumerate(_xlsx_cells(book[name]), 1):
            texts = []
            for column, cell in enumerate(row, 1):
                # A formula whose result is empty text has the type of text, not of a number.
                has_no_result = cell.value is None and cell.data_type == "n"
                if has_no_result and (line, column) in formulas:
                    texts.append(UNCALCULATED)
                else:
                    texts.append(_text(cell.value))
            yield texts


def _open_xls(path: Path) -> Any:
    check_size(str(path), path.stat().st_size, MAX_TABLE_BYTES, "bytes")
    return xlrd.open_workbook(path, formatting_info=True)


def _read_xls(path: Path, name: str) -> tuple[Iterator[list[str]], Merged]:
    book = _open_xls(path)
    sheet = book.sheet_by_name(name)
    merged: Merged = defaultdict(list)
    # xlrd counts rows from 0, and gives the row after the last.
    for first_row, end_row, first_column, _ in sheet.merged_cells:
        for row in range(first_row + 1, end_row):
            merged[row + 1].append(first_column)
    return ([_xls_text(cell, book.datemode) for cell in row] for row in sheet.get_rows()), merged


def _xls_text(cell: Any, datemode: int) -> str:
    """xlrd gives errors, dates and truth values as numbers, and every number as a float."""
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return xlrd.error_text_from_code[cell.value]
    if cell.ctype == xlrd.XL_CELL_DATE:
        return str(xlrd.xldate_as_datetime(cell.value, datemode))
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return str(bool(cell.value))
    if cell.ctype == xlrd.XL_CELL_NUMBER:
        return str(cell.value).removesuffix(".0")
    return cell.value
