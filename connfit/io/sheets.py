"""The rows of a sheet in an Excel workbook, as text."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import xlrd

from connfit.data.names import NUMBER, listed, suggests
from connfit.errors import InputError
from connfit.io.options import MAX_TABLE_BYTES, Options, check_size

EXCEL = (".xlsx", ".xlsm", ".xls")
UNCALCULATED = "(a formula that was never calculated)"

Row = tuple[int, list[str]]


def sheet_names(path: Path) -> tuple[list[str], list[str]]:
    """The sheets that hold anything, and those of them that hold more than notes."""
    if path.suffix.lower() == ".xls":
        sheets = _legacy_workbook(path).sheets()
        tops = {x.name: _top(map(x.row_values, range(x.nrows))) for x in sheets}
    else:
        with closing(_workbook(path)) as book:
            tops = {
                sheet.title: _top([cell.value for cell in row] for row in _cells(sheet))
                for sheet in book.worksheets
            }
    filled = [name for name, rows in tops.items() if rows]
    # Notes have few lines with a number, or a telling name and no more than a key and a value.
    return filled, [
        name
        for name in filled
        if sum(
            len(row) > (2 if suggests(name, "remarks") else 1) and any(map(NUMBER.fullmatch, row))
            for row in tops[name]
        )
        > 2
    ]


def _top(rows: Iterator[list[Any]]) -> list[list[str]]:
    """The filled cells of the first rows that have any."""
    texts = ([text for value in row if (text := _text(value).strip())] for row in rows)
    return list(islice(filter(None, texts), 100))


def chosen_sheet(path: Path, options: Options, notes: list[str]) -> str:
    filled, tables = sheet_names(path)
    if options.sheet in filled or (options.sheet is None and len(filled) == 1):
        return options.sheet or filled[0]
    if options.sheet is None and len(tables) == 1:
        others = listed(name for name in filled if name not in tables)
        notes.append(f"{path}: read the sheet {tables[0]!r}, and took {others} for notes.")
        return tables[0]
    found = f"no filled sheet {options.sheet or ''}".strip()
    if options.sheet is None and filled:
        found = "several sheets"
    raise InputError(
        f"{path} has {found}. Set {options.prefix}sheet to one of: {listed(filled, 30)}."
    )


def sheet_rows(path: Path, name: str) -> Iterator[Row]:
    """Each row with its number. A cell merged downward gives its text to every row it covers."""
    rows, merged = (_legacy_rows if path.suffix.lower() == ".xls" else _rows)(path, name)
    above: list[str] = []
    for line, cells in enumerate(rows, 1):
        for column in merged.get(line, ()):
            if column < len(above):
                cells += [""] * (column + 1 - len(cells))
                cells[column] = above[column]
        yield line, cells
        above = cells


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _workbook(path: Path, **how: bool) -> Any:
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    check_size(f"{path}, unpacked,", unpacked, MAX_TABLE_BYTES, "bytes")
    return openpyxl.load_workbook(path, **({"read_only": True} | how))


def _cells(sheet: Any) -> Iterator[Any]:
    # The size that a sheet states for itself is often wrong.
    sheet.reset_dimensions()
    return sheet.iter_rows()


def _rows(path: Path, name: str) -> tuple[Iterator[list[str]], dict[int, list[int]]]:
    """The rows, and for each line the columns that are merged with the line above."""
    # Formulas and merged cells each take another pass, which most workbooks can be spared.
    with zipfile.ZipFile(path) as archive:
        xml = b"".join(archive.read(x) for x in archive.namelist() if "worksheets/" in x)
    formulas: set[tuple[int, int]] = set()
    if re.search(rb"<(\w+:)?f[ >]", xml):
        with closing(_workbook(path)) as book:
            cells = (cell for row in _cells(book[name]) for cell in row)
            formulas = {(cell.row, cell.column) for cell in cells if cell.data_type == "f"}
    merged: dict[int, list[int]] = {}
    if b"mergeCell " in xml:
        for span in _workbook(path, read_only=False)[name].merged_cells.ranges:
            for line in range(span.min_row + 1, span.max_row + 1):
                merged.setdefault(line, []).append(span.min_col - 1)

    def rows() -> Iterator[list[str]]:
        with closing(_workbook(path, data_only=True)) as book:
            for line, row in enumerate(_cells(book[name]), 1):
                # A formula whose result is empty text has the type of text.
                yield [
                    UNCALCULATED
                    if cell.value is None and cell.data_type == "n" and (line, i) in formulas
                    else _text(cell.value)
                    for i, cell in enumerate(row, 1)
                ]

    return rows(), merged


def _legacy_workbook(path: Path) -> Any:
    check_size(str(path), path.stat().st_size, MAX_TABLE_BYTES, "bytes")
    return xlrd.open_workbook(path, formatting_info=True)


def _legacy_rows(path: Path, name: str) -> tuple[Iterator[list[str]], dict[int, list[int]]]:
    book = _legacy_workbook(path)
    sheet = book.sheet_by_name(name)

    def text(cell: Any) -> str:
        # xlrd gives errors, dates and truth values as numbers, and every number as a float.
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        if cell.ctype == xlrd.XL_CELL_DATE:
            return str(xlrd.xldate_as_datetime(cell.value, book.datemode))
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return str(bool(cell.value))
        number = cell.ctype == xlrd.XL_CELL_NUMBER
        return str(cell.value).removesuffix(".0") if number else cell.value

    merged: dict[int, list[int]] = {}
    for top, bottom, left, _ in sheet.merged_cells:
        for line in range(top + 2, bottom + 1):
            merged.setdefault(line, []).append(left)
    return ([text(cell) for cell in row] for row in sheet.get_rows()), merged
