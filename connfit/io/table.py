"""A grid under its header: labels by name or number, and the part that ``where`` selects."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from connfit._arrays import Array, Index, Mask
from connfit.data.names import NUMBER, canonical, clean, duplicates, listed, unpadded, value_key
from connfit.errors import InputError
from connfit.io.grid import Grid
from connfit.io.headers import read_header
from connfit.io.options import Options
from connfit.io.sheets import UNCALCULATED

_RANGE = re.compile(r"(#?)(\d+)(?:(-)#?(\d*))?")


class Table:
    """The cells below a header.

    A *place* is where labels are found. A column has its index, from 0. A header row has a
    negative one, so that -1 is the lowest.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid, self.source, self.options = grid, grid.source, grid.options
        self.notes, self.warnings = grid.notes, list[str]()
        self.top = read_header(grid)
        self.header, self.named = self.top.names, self.top.n_rows > 0
        self.cells, self.lines = grid.cells[self.top.n_rows :], grid.lines[self.top.n_rows :]
        self._repeated = set(duplicates(self.header))
        self.wanted: Mask = np.ones(len(self.header), dtype=bool)

    @classmethod
    def of(cls, source: str, columns: Mapping[str, Sequence[Any]], options: Options) -> Self:
        """A table of columns that were not read from text. Its lines count from 1."""
        cells = np.array(
            [
                [name, *(x.decode() if isinstance(x, bytes) else str(x) for x in values)]
                for name, values in columns.items()
            ],
            dtype=object,
        ).T
        lines, places = np.arange(len(cells)), np.arange(len(columns)) + 1
        return cls(Grid(source, cells, lines, places, replace(options, header=True), False, []))

    def tidied(self, matrix: bool = False) -> Self:
        """Without footnotes, rows that have a name but no values, and repeats of the header."""
        bare = np.array([not any(map(str.strip, row[1:])) for row in self.cells], dtype=bool)
        if matrix:
            bare &= ~np.isin([clean(name) for name in self.cells[:, 0]], self.header)
        if bare.any() and self.options.value != self.header[0]:
            self.notes.append(
                f"{self.source}: left out rows with no values: {listed(self.cells[bare, 0])}."
            )
        else:
            bare[:] = False
        again = (self.cells == self.grid.cells[0]).all(axis=1)
        again &= self.named and self.options.header is None
        if again.any():
            self.notes.append(f"{self.source}: left out the rows that repeat the header.")
        self.keep(0, ~(bare | again))
        return self

    def keep(self, place: int, kept: Mask) -> None:
        """Keep some rows or, if the place is a header row, some columns."""
        if place < 0:
            self.wanted &= kept
        elif not kept.all():
            self.cells, self.lines = self.cells[kept], self.lines[kept]
        if not len(self.cells):
            raise InputError(
                f"{self.source} has no rows with values. Check the file and the options."
            )

    def name(self, place: int) -> str:
        """How an option can refer to a place."""
        if place < 0:
            return self.top.level_names[place] or self.number(place)
        name = self.header[place]
        return name if name and name not in self._repeated else self.number(place)

    def number(self, place: int) -> str:
        """How an option can refer to a place that has no name."""
        if place < 0:
            return f"header{len(self.top.levels) + place + 1}"
        return f"#{self.grid.places[place]}"

    def find(self, name: str, bare_numbers: bool = True) -> list[int]:
        """The places with a name, or the columns with a number or in a range such as #3-#9."""
        name, count = clean(name), len(self.top.levels)
        known = [*enumerate(self.header), *enumerate(self.top.level_names, -count)]
        known += [(i, self.number(i)) for i in range(-count, 0)]
        for fold in (str, str.casefold):
            if found := [i for i, other in known if other and fold(other) == fold(name)]:
                return found
        span = _RANGE.fullmatch(name)
        # Where columns are named by numbers, a number without # can only be a name.
        if not span or not (span[1] or (bare_numbers and not self._numbered())):
            return []
        first, places = int(span[2]), self.grid.places
        last = int(span[4] or places[-1]) if span[3] else first
        inside = (first <= places) & (places <= last) & (last <= places[-1]) & (first > 0)
        return np.flatnonzero(inside).tolist()

    def _numbered(self) -> bool:
        return self.named and any(NUMBER.fullmatch(name) for name in self.header)

    def place(self, name: str, option: str) -> int:
        found = self.find(name)
        if len(found) == 2 and found[0] >= 0 > found[1]:
            # The corner of a table may name the column below it or the header row beside it.
            turned = self.options.axes[:1] == ("channel",)
            across = ("stimulus", "group") if turned else ("channel", "channel_group")
            return found[option in (*across, "where", "trial")]
        if len(found) != 1:
            levels = range(-len(self.top.levels), 0) if self.top.n_labels else ()
            choices = [self.name(i) for i in (*levels, *range(len(self.header))[:13])]
            raise InputError(
                f"{self.source} has {len(found) or 'no'} columns named {name!r}. Set "
                f"{self.options.prefix}{option} to a column's number, as in #2, or to one of: "
                f"{listed(choices, 12)}."
            )
        return found[0]

    def places(self, option: str) -> list[int]:
        """The places that an option names."""
        names = getattr(self.options, option) or ()
        return [self.place(name, option) for name in ([names] if isinstance(names, str) else names)]

    def texts(self, place: int, numeric: bool = True) -> Any:
        """The clean labels at a place. With ``numeric``, each number gets a single spelling."""
        codes, spellings = pd.factorize(
            self.top.levels[place] if place < 0 else self.cells[:, place]
        )
        names = [clean(text) for text in spellings]
        if numeric:
            first: dict[str, str] = {}
            names = [canonical(self.grid.dotted(name)) for name in names]
            names = [first.setdefault(unpadded(x), x) if x.isdigit() else x for x in names]
        return np.array(names, dtype=object)[codes]

    def labels(self, place: int, numeric: bool = True) -> Any:
        """The labels in a column, none of which may be empty."""
        texts = self.texts(place, numeric)
        if (faulty := (texts == "") | (texts == UNCALCULATED)).any():
            row = faulty.argmax()
            if texts[row]:
                raise self.grid.text_error(texts[row:], self.lines[row:], self.name(place), "")
            raise InputError(
                f"{self.source}, line {self.lines[row]} has no name in column "
                f"{self.name(place)!r}. Fill it in on every line."
            )
        return texts

    def values(self, column: int, remedy: str) -> Array:
        values = self.grid.numbers(self.cells[:, column])
        if values is None:
            raise self.grid.text_error(self.cells[:, column], self.lines, self.name(column), remedy)
        return values

    def select(self, conditions: Mapping[str, Sequence[str]]) -> list[int]:
        """Keep what meets the conditions of ``where``, and return the places that they name."""
        places = [self.place(name, "where") for name in conditions]
        for place, (name, wanted) in zip(places, conditions.items(), strict=True):
            texts = self.texts(place)
            present = list(dict.fromkeys(texts[self.top.n_labels :] if place < 0 else texts))
            keys = {value_key(value) for value in wanted}
            allowed = [text for text in present if value_key(text) in keys]
            for value in wanted:
                if value_key(value) not in map(value_key, allowed):
                    raise InputError(
                        f"{self.source} has no {'columns' if place < 0 else 'rows'} with "
                        f"{name}={value}. For {self.options.prefix}where, {name} holds: "
                        f"{listed(present, 12)}."
                    )
            folded = {text.casefold() for text in allowed}
            if twins := [x for x in present if x.casefold() in folded and x not in allowed]:
                self.notes.append(
                    f"{self.source}: {name}={'|'.join(wanted)} leaves out {listed(twins)}."
                )
            self.keep(place, np.isin(texts, allowed))
        return places

    @property
    def rows(self) -> Index:
        """For a table made by ``of``, the rows that are still kept, from 0."""
        return self.lines - 1
