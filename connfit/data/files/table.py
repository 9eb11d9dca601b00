"""A grid under its header: columns by name, and the rows that ``where`` selects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Array, Index
from connfit.data.files.grid import Grid
from connfit.data.files.names import canonical, clean, listed, suggests
from connfit.errors import InputError


def is_counter(values: Array | None) -> bool:
    """Whether the values count up by one from 0 or 1."""
    return (
        values is not None
        and len(values) > 1
        and values[0] in (0, 1)
        and bool((np.diff(values) == 1).all())
    )


class Table:
    """``header`` is the column names, which are positions from 1 if the file has none."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.source, self.options, self.notes = (
            grid,
            grid.source,
            grid.options,
            grid.notes,
        )
        self.named = self._has_header()
        first = int(self.named)
        width = grid.cells.shape[1]
        self.header: list[str] = (
            list(grid.cells[0]) if self.named else [str(i + 1) for i in range(width)]
        )
        self.cells, self.lines = grid.cells[first:], grid.lines[first:]
        # A row with nothing but its first cell is a footnote, or a stimulus with no values.
        bare = np.array([not any(map(str.strip, row[1:])) for row in self.cells])
        if bare.any() and self.options.value != self.header[0]:
            self.notes.append(
                f"{self.source}: left out rows with no values: {listed(self.cells[bare, 0])}."
            )
            self.keep_rows(~bare)
        if (
            self.named
            and (self.cells == grid.cells[0]).all(axis=1).any()
            and self.options.header is None
        ):
            self.notes.append(f"{self.source}: left out the rows that repeat the header.")
            self.keep_rows(~(self.cells == grid.cells[0]).all(axis=1))
        for name, wanted in self.options.conditions().items():
            self._select(name, wanted)

    def keep_rows(self, kept: Any) -> None:
        self.cells, self.lines = self.cells[kept], self.lines[kept]
        if not len(self.cells):
            raise InputError(
                f"{self.source} has no rows with values. Check the file and the options."
            )

    def position(self, name: str, option: str) -> int:
        name = clean(name)
        found = [i for i, other in enumerate(self.header) if other == name]
        found = found or [
            i for i, other in enumerate(self.header) if other.casefold() == name.casefold()
        ]
        if len(found) != 1:
            raise InputError(
                f"{self.source} has {len(found) or 'no'} columns named {name!r}. Set "
                f"{self.options.prefix}{option} to one of: {listed(self.header, 12)}."
            )
        return found[0]

    def positions(self, option: str) -> list[int]:
        """The columns that an option names."""
        names = getattr(self.options, option) or ()
        return [
            self.position(name, option) for name in ([names] if isinstance(names, str) else names)
        ]

    def texts(self, column: int, numeric: bool = True) -> Any:
        """A column's clean names. With ``numeric``, each number gets a single spelling."""
        codes, spellings = pd.factorize(self.cells[:, column])
        names = [clean(text) for text in spellings]
        names = [canonical(self.grid.dotted(name)) for name in names] if numeric else names
        return np.array(names, dtype=object)[codes]

    def labels(self, columns: Sequence[int], numeric: bool = True) -> Any:
        """A name for each row, from one column or several."""
        parts = [self.texts(column, numeric) for column in columns]
        for column, part in zip(columns, parts, strict=True):
            if (part == "").any():
                raise InputError(
                    f"{self.source}, line {self.lines[np.argmax(part == '')]} has no name in "
                    f"column {self.header[column]!r}. Fill it in on every line, without merged "
                    "cells."
                )
        joined = parts[0]
        for part in parts[1:]:
            joined = joined + " / " + part
        return joined

    def values(self, column: int, remedy: str) -> Array:
        values = self.grid.numbers(self.cells[:, column])
        if values is None:
            raise self.grid.text_error(
                self.cells[:, column], self.lines, self.header[column], remedy
            )
        return values

    def groups(self, option: str, items: Any) -> dict[str, str] | None:
        """The group of each item, from the column that an option names."""
        if not self.positions(option):
            return None
        groups: dict[str, str] = {}
        for item, group in zip(items, self.labels(self.positions(option)), strict=True):
            if groups.setdefault(item, group) != group:
                raise InputError(
                    f"{self.source} puts {item!r} in both {groups[item]!r} and {group!r}. Give it "
                    "one group."
                )
        return groups

    def varying(self, rows: Index, columns: Sequence[int]) -> list[str]:
        """The columns that tell some rows apart."""
        return [self.header[i] for i in columns if len(set(self.cells[rows, i])) > 1]

    def _select(self, name: str, wanted: Sequence[str]) -> None:
        texts = self.texts(self.position(name, "where"))
        allowed = [canonical(clean(value)) for value in wanted]
        present = list(dict.fromkeys(texts))
        for value in allowed:
            if value not in present:
                raise InputError(
                    f"{self.source} has no rows with {name}={value}. For "
                    f"{self.options.prefix}where, that column holds: {listed(present, 12)}."
                )
            if twins := [
                text
                for text in present
                if text.casefold() == value.casefold() and text not in allowed
            ]:
                self.notes.append(
                    f"{self.source}: {name}={value} leaves out the rows with {listed(twins)}."
                )
        self.keep_rows(np.isin(texts, allowed))

    def _has_header(self) -> bool:
        grid, options = self.grid, self.options
        if options.header is not None:
            return options.header
        corner, rest = grid.cells[0, 0], grid.numbers(grid.cells[0, 1:])
        if rest is None or not corner or options.stimulus or is_counter(rest):
            return True
        if grid.number(corner) is not None:
            return False
        if suggests(corner, "stimulus", "channel", "label") and not any(map(str.isdigit, corner)):
            return True
        raise InputError(
            f"{self.source} begins with {corner!r} and then numbers, which may be a header or the "
            f"first row of data. Set {options.prefix}header=true or {options.prefix}header=false."
        )
