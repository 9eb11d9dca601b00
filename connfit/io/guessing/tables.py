"""What a table holds, how many header rows it seems to have, and whether it is a matrix."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from connfit.data.names import canonical, duplicates, is_plain, listed, suggests
from connfit.errors import InputError
from connfit.io.grid import Grid, read_grid
from connfit.io.guessing.reading import Reading
from connfit.io.guessing.roles import KINDS, Roles, mostly_text
from connfit.io.matrices import diagonal_kind
from connfit.io.options import Doubt, Options
from connfit.io.sheets import EXCEL, sheet_names
from connfit.io.table import Table

_MOST = 12


def survey_table(path: Path, options: Options) -> tuple[list[str], list[Reading]]:
    lines, base, caveats = [], dict[str, Any](), []
    filled, tables = sheet_names(path) if path.suffix.lower() in EXCEL else ([], [])
    if len(filled) > 1:
        base["sheet"] = options.sheet or (tables or filled)[0]
        lines.append(f"Sheets: {listed(filled, 30)}. Shown: {base['sheet']!r}.")
        if len(tables) != 1 and not options.sheet:
            caveats.append("This takes the first sheet. Add sheet=NAME for another.")
    if options.header is None:
        base["header"] = _header_rows(path, replace(options, **base))
    try:
        table = Table(read_grid(path, replace(options, **base)))
    except Doubt as doubt:
        if not doubt.remedy:
            raise
        base |= doubt.remedy
        caveats.append(f"{doubt.finding} This takes it for the header.")
        table = Table(read_grid(path, replace(options, **base)))
    matrix = _as_matrix(table)
    lines += describe(table.tidied(matrix is not None))
    reading = matrix or Roles(table).reading()
    reading.options, reading.caveats = base | reading.options, caveats + reading.caveats
    return lines, [reading]


def describe(table: Table) -> list[str]:
    lines = [f"{len(table.cells):,} rows × {len(table.header):,} columns", *table.notes]
    for level in range(-len(table.top.levels), 0) if table.top.n_labels else ():
        distinct = dict.fromkeys(table.texts(level)[table.top.n_labels :])
        lines.append(
            f"  header row {table.name(level)}: {len(distinct)} different: {listed(distinct, 4)}"
        )
    for i, name in enumerate(table.header[:_MOST]):
        values, distinct = table.grid.numbers(table.cells[:, i]), dict.fromkeys(table.texts(i))
        few = len(distinct) <= 9 and len(distinct) < len(table.cells)
        if values is None or few or np.isnan(values).all():
            content = (
                f"{len(distinct)} different: {listed(distinct, 9 if len(distinct) <= 9 else 4)}"
            )
        else:
            content = f"numbers from {np.nanmin(values):.3g} to {np.nanmax(values):.3g}"
            if missing := np.isnan(values).sum():
                content += f", {missing} missing"
        lines.append(f"  #{table.grid.places[i]} {name or '(no name)'}: {content}")
    if len(table.header) > _MOST:
        lines.append(f"  and {len(table.header) - _MOST:,} more columns")
    return lines


def _header_rows(path: Path, options: Options) -> int | None:
    """How many header rows there are, if more than one."""
    try:
        grid = read_grid(path, replace(options, header=2))
    except InputError:
        return None
    cells = grid.cells
    bottom = cells[max(min(8, len(cells) - 3), 1) :][:20]
    columns = [i for i in range(1, cells.shape[1]) if any(bottom[:, i])]
    columns = [i for i in columns if not mostly_text(grid, bottom[:, i])]
    if len(columns) < 2 or ((cells[0, 3:] == "").all() and not duplicates(cells[1, columns])):
        return None
    count = 1
    while count < min(8, len(cells) - 2) and _continues_header(grid, count, columns):
        count += 1
    return count if count > 1 else None


def _continues_header(grid: Grid, row: int, columns: list[int]) -> bool:
    """Whether a row holds text over the responses, or whole numbers that seem to be their ids."""
    cells, name = grid.cells[row, columns], grid.cells[row, 0]
    numbers = grid.numbers(cells)
    if numbers is None:
        return mostly_text(grid, cells)
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) < 2 or not (numbers == np.round(numbers)).all():
        return False
    if is_plain(name) and suggests(name, "channel", "trial", "animal"):
        return True
    above = ("|".join(column) for column in grid.cells[:row, columns].T)
    return bool(duplicates(above)) and (not name or suggests(name, *KINDS))


def _as_matrix(table: Table) -> Reading | None:
    first = int(table.named)
    if len(table.cells) != len(table.header) - first or len(table.cells) < 3:
        return None
    columns, rows = [canonical(name) for name in table.header[first:]], list(table.texts(0))
    if table.named and sorted(columns) != sorted(rows):
        return None
    order = [columns.index(name) + 1 for name in rows] if table.named else list(range(len(rows)))
    values = table.grid.numbers(table.cells[:, order].ravel())
    if values is None:
        return None
    values = values.reshape(len(rows), -1)
    values = np.where(np.isnan(values), values.T, values)
    numbered = table.grid.number(rows[0]) is not None
    if numbered and not np.allclose(values, values.T, equal_nan=True):
        return None
    return Reading({}, "similarity" if diagonal_kind(values) == "high" else "dissimilarity")
