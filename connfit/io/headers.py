"""The rows at the top of a table that name its columns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.data.names import clean, is_plain, suggests
from connfit.errors import InputError
from connfit.io.checks import is_counter
from connfit.io.grid import Grid
from connfit.io.options import Doubt


@dataclass
class Header:
    """
    Attributes:
        n_rows: the rows of the grid that it takes up.
        names: a name for each column; its position, from 1, if the file has no header.
        levels: each header row as a label for every column.
        level_names: what the file calls each header row; empty if it does not say.
        n_labels: under several header rows, how many columns at the left hold labels.
        filled: for each header row, the columns whose empty cell took the name at its left.
    """

    n_rows: int
    names: list[str]
    levels: list[Any] = field(default_factory=list)
    level_names: list[str] = field(default_factory=list)
    n_labels: int = 0
    filled: dict[int, set[int]] = field(default_factory=dict)


def read_header(grid: Grid) -> Header:
    count = int(_has_header(grid) if grid.options.header is None else grid.options.header)
    if count == 0:
        return Header(0, [str(i + 1) for i in range(grid.cells.shape[1])])
    if count == 1:
        return Header(1, list(grid.cells[0]), [grid.cells[0]], [""])
    if count >= len(grid.cells):
        raise InputError(
            f"{grid.source} has only {len(grid.cells)} rows. Set {grid.options.prefix}header to "
            "the number of header rows."
        )
    return _several_rows(grid, count)


def label_names(grid: Grid, row: int) -> list[str]:
    """The names of the label columns, if this is the row of its own that pandas gives them."""
    filled = np.flatnonzero([bool(cell.strip()) for cell in grid.cells[row]])
    names = [clean(cell) for cell in grid.cells[row, : filled[-1] + 1]]
    above = (grid.cells[:row, : len(names)] != "").any(axis=0)
    text = all(grid.number(grid.cells[row, i]) is None for i in filled)
    return names if text and above.sum() <= 1 and len(names) < grid.cells.shape[1] else []


def _several_rows(grid: Grid, count: int) -> Header:
    # The row that names the label columns may have been counted as a header row.
    count -= count > 2 and bool(label_names(grid, count - 1))
    rows = np.vectorize(clean, otypes=[object])(grid.cells[:count])
    names = label_names(grid, count)
    n_rows, n_labels = count + bool(names), len(names) or _first_response(grid, rows)
    corner = rows[:, :n_labels]
    level_names = ["".join(row) if (row != "").sum() == 1 else "" for row in corner]
    names = names or [next(filter(None, column[::-1]), "") for column in corner.T]
    # A merged cell is stored in its first column only. It ends where a cell above it ends.
    filled: dict[int, set[int]] = {}
    for column in range(n_labels + 1, rows.shape[1]):
        for level in range(count - 1):
            if rows[level, column] not in ("", rows[level, column - 1]):
                break
            if rows[level, column] != rows[level, column - 1]:
                rows[level, column] = rows[level, column - 1]
                filled.setdefault(level - count, set()).add(column)
    if filled:
        grid.notes.append(f"{grid.source}: empty upper header cells took the name at their left.")
    names += [" / ".join(filter(None, column)) for column in rows[:, n_labels:].T]
    return Header(n_rows, names, list(rows), level_names, n_labels, filled)


def _first_response(grid: Grid, rows: Any) -> int:
    """The first column with something in the top header row and, beneath it, mostly numbers."""
    for i in range(1, rows.shape[1]):
        body = grid.cells[len(rows) :, i][:50]
        merged_down = all(rows[:, i] == rows[0, i]) and not rows[0, i].isdigit()
        numbers = 2 * sum(grid.number(cell) is None for cell in body) < len(body)
        if rows[0, i] and rows[-1, i] and numbers and not merged_down:
            return i
    raise InputError(
        f"{grid.source} has no column of numbers under {len(rows)} header rows. Check "
        f"{grid.options.prefix}header and {grid.options.prefix}skip_rows."
    )


def _has_header(grid: Grid) -> bool:
    options = grid.options
    corner, rest = grid.cells[0, 0], grid.numbers(grid.cells[0, 1:])
    # With onsets, the option stimulus names a column of that other table.
    by_name = options.stimulus and not (options.stimulus[0].startswith("#") or options.onsets)
    if rest is None or not corner or by_name:
        return True
    first = grid.number(corner)
    if first is None:
        if is_counter(rest) or (
            suggests(corner, "stimulus", "channel", "label") and is_plain(corner)
        ):
            return True
        found = f"begins with {corner!r} and then numbers"
    else:
        row = np.r_[first, rest]
        body = np.array([[grid.number(x) for x in line] for line in grid.cells[1:50]], dtype=float)
        if is_counter(row) and first == 0 and (len(row) > 3 or _like_ids(row, body)):
            return True
        if not (_like_ids(row, body) or _like_ids(rest, body[:, 1:])):
            return False
        found = f"begins with the numbers {', '.join(grid.cells[0, :4])}, unlike the rows below"
    raise Doubt(
        f"{grid.source} {found}, which may be a header or the first row of data.",
        advice=f"Set {options.prefix}header=true or {options.prefix}header=false.",
        remedy={"header": True} if first is not None else None,
    )


def _like_ids(row: Array, body: Array) -> bool:
    """Whether a row of numbers looks like the ids of the columns, and the rows below do not."""
    below = body[np.isfinite(body) & (body != 0)]
    if len(row) < 2 or len(set(row)) < len(row) or not np.isfinite(row).all() or not len(below):
        return False
    whole = bool((row == np.round(row)).all() and row.min() >= 0)
    if whole and np.mean(below == np.round(below)) ** len(row) < 1e-4:
        return True
    rising: Any = (np.diff(np.vstack([row, body])) > 0).all(axis=1)
    large = whole and len(row) > 3 and np.median(row) > 3 * np.abs(below).max()
    counts = len(row) > 4 and is_counter(row)
    return bool(rising[0] and not rising[1:].any() and (len(row) > 7 or large or counts))
