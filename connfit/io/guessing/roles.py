"""The role that each label of a table seems to have, judged by its name and its repeats."""

import re
from dataclasses import dataclass
from typing import Any

from connfit.data.names import are_serial, is_plain, listed, suggests, words
from connfit.io.grid import Grid
from connfit.io.guessing.reading import (
    EXAMPLE_WINDOW,
    NEEDS_ONSETS,
    ROWS_AS_STIMULI,
    Reading,
)
from connfit.io.table import Table

KINDS = ("stimulus", "channel", "trial", "animal", "metadata", "label", "time", "occasion")
_ROLES = ("stimulus", "channel", "trial", "channel_group", "time")
_OF_STIMULI = {"conc", "concentration", "dose", "dilution", "intensity", "contrast", "panel"}
_OF_TRIALS = {"date", "day", "block"}
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}")
_OF_VALUES = {"value", "response", "resp", "dff", "df", "rate", "count", "amplitude", "activity"}


def mostly_text(grid: Grid, cells: Any) -> bool:
    filled = [cell for cell in cells[:2000] if cell.strip()]
    return 2 * sum(grid.number(cell) is None for cell in filled) > len(filled)


@dataclass(eq=False)
class Label:
    """A column, or a header row, that says what the values are."""

    place: int
    name: str
    texts: Any
    numeric: bool

    @property
    def across(self) -> bool:
        return self.place < 0

    @property
    def distinct(self) -> list[str]:
        return list(dict.fromkeys(self.texts))

    def like(self, kind: str) -> bool:
        return suggests(self.name, kind) or (kind == "animal" and "subject" in words(self.name))

    def holds(self, kind: str) -> bool:
        return len(self.distinct) > 1 and all(suggests(text, kind) for text in self.distinct[:50])

    def counts(self) -> bool:
        """Whether the label is a serial number or letter, which may start again."""
        return are_serial(self.distinct) or all(len(text) == 1 for text in self.distinct)

    def is_occasion(self) -> bool:
        return self.like("occasion") or all(map(_DATE.match, self.distinct))


class Roles:
    """Hands out the labels of a table: first as the options say, then by guessing.

    Attributes:
        measured: the columns that seem to hold values.
        free: the labels that have no role yet.
    """

    def __init__(self, table: Table) -> None:
        self.table, self.options, self.guess = table, table.options, Reading({})
        own = {key: x for key, x in self.options.conditions().items() if table.find(key)}
        spent = [*table.select(own), *table.places("value")]
        given = {
            role: [] if self._names_onsets(role) else table.places(role)
            for role in (*_ROLES, "group")
        }
        named = {place for places in given.values() for place in places}
        columns = [i for i in range(len(table.header)) if table.wanted[i] and i not in spent]
        columns = [
            i for i in columns if not {table.header[i], table.name(i)} & {*self.options.ignore}
        ]
        self.measured = [i for i in columns if i not in named and not self._is_label(i)]
        places = [
            *sorted(set(columns) - set(self.measured)),
            *range(-len(table.top.levels), 0),
        ]
        labels = {place: self._label(place) for place in (*places, *named)}
        self.roles = {role: [labels[place] for place in given[role]] for role in _ROLES}
        self.free = [labels[place] for place in places if place not in (*named, *spent)]

    def _names_onsets(self, role: str) -> bool:
        return self.options.onsets is not None and role in ("stimulus", "trial", "group")

    def _is_label(self, column: int) -> bool:
        table, name = self.table, self.table.header[column]
        if table.top.n_labels:
            return column < table.top.n_labels
        worded = is_plain(name) and suggests(name, *KINDS) and not _OF_VALUES & set(words(name))
        text = mostly_text(table.grid, table.cells[:, column])
        return (worded or text or (column == 0 and not name)) and name not in self.options.keep

    def _label(self, place: int) -> Label:
        table, name = self.table, self.table.name(place)
        texts = table.texts(place)[self.measured] if place < 0 else table.texts(place)
        # A name in the corner may belong to the column or the header row. Stimuli are usually rows.
        if len(table.find(name)) > 1 and suggests(name, "stimulus") == (place < 0):
            name = table.number(place)
        return Label(place, name, texts, not mostly_text(table.grid, texts))

    def reading(self) -> Reading:
        roles, options = self.roles, self.options
        self._take("trial", [x for x in self.free if x.like("trial") and not x.like("stimulus")])
        self._take("stimulus", [x for x in self.free if x.like("stimulus") and len(x.distinct) > 2])
        self._take("channel", [x for x in self.free if self._may_name_channels(x)])
        self._take("channel_group", [x for x in self.free if x.like("animal")])
        self._complete_animal()
        clock = [x for x in self.free if x.like("time") and x.numeric and not x.across]
        only_numbers = all(x.numeric or x.across for x in self.free)
        if options.onsets or (clock and not roles["stimulus"] and only_numbers):
            self._take("time", [] if options.rate else clock)
            return self._as_recording()
        for role in ("stimulus", "channel"):
            self._take(role, [x for x in self.free if x.holds(role) and len(x.distinct) > 2])
        beside = [bool(roles[x]) and not roles[x][0].across for x in ("stimulus", "channel")]
        single = not self.table.top.n_labels
        long = bool(options.value) or all(beside) or (single and len(self.measured) == 1)
        turned = options.axes[:1] == ("channel",) or any(x.across for x in roles["stimulus"])
        turned = not long and (turned or beside[1])
        blind = not (roles["stimulus"] or roles["channel"] or options.axes)
        self._take_the_rest(long, turned)
        if not (long or turned or roles["stimulus"]) and self._keys(False):
            self.guess.doubt = (
                "The rows have no names. If they are channels, add axes=[channel,stimulus]; if a "
                "column names their stimuli, add stimulus=COLUMN."
            )
        if blind:
            unsure = "Check this guess: the headings do not say which labels are the stimuli."
            self.guess.caveats.append(unsure if long else ROWS_AS_STIMULI)
        if long and not options.value:
            self._choose_value()
        if self._repeats(False, []):
            self._take("time", clock)
        if roles["channel" if turned else "stimulus"]:
            self._settle_repeats(False, stimuli=not turned)
        if not long:
            self._settle_repeats(True, stimuli=turned)
        self._write_options(long, turned, blind)
        return self.guess

    def _complete_animal(self) -> None:
        """Where animals are numbered anew on each date, only the two labels together name one."""
        animal = self.roles["channel_group"]
        if self.options.channel_group or not animal or not animal[0].counts():
            return
        own = animal[0]
        for label in (x for x in self.free if x.across == own.across and x.is_occasion()):
            count = len(set(zip(label.texts, own.texts, strict=True)))
            if count > len(own.distinct):
                animal.insert(0, label)
                self.free.remove(label)
                self.guess.caveats.append(
                    f"Check this guess: {label.name} and {own.name} together name {count} animals. "
                    f"If {len(own.distinct)} were recorded again, add channel_group={own.name}."
                )
                return

    def _may_name_channels(self, label: Label) -> bool:
        # Beside many columns of responses and a column of stimuli, numbers are only metadata.
        beside = any(not x.across for x in self.roles["stimulus"]) and len(self.measured) > 4
        few = beside and not label.across and (label.like("animal") or len(label.distinct) < 3)
        return label.like("channel") and len(label.distinct) > 1 and not few

    def _take(self, role: str, candidates: list[Label]) -> None:
        if candidates and not self.roles[role]:
            # A label with two values, such as cell_type, more likely tells the layers apart.
            best = min(candidates, key=lambda x: (len(x.distinct) < 3, x.like("animal"), x.numeric))
            self.roles[role] = [best]
            self.free.remove(best)

    def _take_the_rest(self, long: bool, turned: bool) -> None:
        """Where no name helps, the lowest header row and the most varied text name the axes."""
        for role, across in (("stimulus", turned), ("channel", not (turned or long))):
            side = [x for x in self.free if x.across == across]
            text = sorted((x for x in side if not x.numeric), key=lambda x: -len(x.distinct))
            if across:
                self._take(role, side[-1:])
            elif text or self.table.top.n_labels:
                self._take(role, (text or side)[:1])

    def _as_recording(self) -> Reading:
        table, roles = self.table, self.roles
        if not self.options.onsets:
            return Reading({}, doubt=NEEDS_ONSETS)
        found = {x: [y.name for y in roles[x]] for x in ("time", "channel", "channel_group")}
        reading = Reading(found, caveats=self.guess.caveats)
        values = [
            i for i in self.measured if _OF_VALUES - {"amplitude"} & set(words(table.header[i]))
        ]
        if any(not x.across for x in roles["channel"]) and len(values) == 1:
            reading.options["value"] = table.name(values[0])
        if not self.options.window:
            reading.options["window"] = [0, 1]
            reading.caveats.append(EXAMPLE_WINDOW)
        return reading

    def _choose_value(self) -> None:
        """The column of values in a long table, or else what its several columns of values are."""
        table, guess = self.table, self.guess
        names = [table.name(i) for i in self.measured]
        likely = [name for name in names if _OF_VALUES & set(words(name))] or names
        top = [
            x for x in self.free if x.across and (x.holds("trial") or x.numeric or x.like("time"))
        ]
        if any(x.across for x in self.roles["trial"] + self.roles["time"]) or (
            top and len(names) > 1
        ):
            if top:
                self._take("time" if top[-1].numeric else "trial", top[-1:])
                if top[-1].numeric:
                    guess.caveats.append("Check this guess: the header gives times.")
            first, last = table.grid.places[[self.measured[0], self.measured[-1]]]
            guess.options["columns"] = f"#{first}-#{last}"
        elif len(likely) == 1:
            guess.options["value"] = likely[0]
        else:
            choices = listed(likely or table.header)
            guess.doubt = f"Add value=COLUMN to say which holds the responses: {choices}."

    def _keys(self, across: bool) -> list[Label]:
        return [x for found in self.roles.values() for x in found if x.across == across]

    def _repeats(self, across: bool, more: list[Label]) -> int:
        """How many rows, or columns, have the same labels as an earlier one."""
        keys = [x.texts for x in self._keys(across) + more]
        return len(keys[0]) - len(set(zip(*keys, strict=True))) if keys else 0

    def _settle_repeats(self, across: bool, stimuli: bool) -> None:
        """Give a role to each further label that tells rows, or columns, apart."""
        roles, guess, split = self.roles, self.guess, list[Label]()
        side = [x for x in self.free if x.across == across and not self._is_row_number(x)]
        for label in sorted(side, key=lambda x: len(x.distinct)):
            if self._repeats(across, [*split, label]) >= self._repeats(across, split):
                continue
            self.free.remove(label)
            name, first, named = label.name, label.distinct[0], set(words(label.name))
            two = len(label.distinct) == 2 and not (label.numeric or named & _OF_TRIALS)
            if stimuli and named & _OF_STIMULI:
                roles["stimulus"].append(label)
                guess.caveats.append(
                    f"Each {name} is a stimulus of its own. To take one, add where={name}={first}."
                )
            elif label.like("trial") or (stimuli and named & _OF_TRIALS):
                roles["trial"].append(label)
            elif (
                two
                and not guess.layers
                and not name.startswith(("header", "#"))
                and not label.like("animal")
            ):
                split, guess.layers = [label], [f"{name}={text}" for text in label.distinct]
                guess.caveats.append(
                    f"This takes {first} for the input and {label.distinct[1]} for the output: "
                    f"swap them if need be. If they are animals, add channel_group={name}."
                )
            elif not stimuli or label.like("animal"):
                roles["channel" if roles["channel_group"] else "channel_group"].append(label)
                guess.caveats.append(f"Check this guess: each {name} has channels of its own.")
            else:
                guess.doubt = (
                    f"Some values differ only in {name!r}. Add channel_group={name} if it is the "
                    f"animal, trial={name} if it numbers repeats, or where={name}={first} to "
                    "take one; or list it in stimulus."
                )
        if stimuli and self._repeats(across, split) and not roles["trial"]:
            guess.options["repeats"] = True
            guess.caveats.append("Check this guess: the repeats of a stimulus are its trials.")

    def _is_row_number(self, label: Label) -> bool:
        return label.numeric and len(label.distinct) == len(label.texts) and not label.across

    def _write_options(self, long: bool, turned: bool, blind: bool) -> None:
        table, roles, options = self.table, self.roles, self.guess.options
        single = not table.top.n_labels
        for role in _ROLES:
            places = [x.place for x in roles[role]]
            # The reader takes the only header row, and the first column, by itself. While the
            # orientation is left unsaid, it is still checked against the other layer.
            usual = single and (places == [-1] or (places == [0] and blind and not long))
            if not (usual and role in ("stimulus", "channel")):
                names = [x.name for x in roles[role]]
                options[role] = names[0] if len(names) == 1 else names
        options["axes"] = ["channel", "stimulus"] if turned else None
        if single and "value" not in options and not self.options.value:
            spare = [x for x in self.free if not x.across]
            named = bool(roles["channel" if turned else "stimulus"])
            spare = [x for x in spare if x.place or (named and table.header[0])]
            options["ignore"] = [x.name for x in spare if "columns" not in options]
        if roles["time"] and not self.options.window:
            times = sorted(map(float, roles["time"][0].distinct))
            options["window"] = [max(times[0], 0), times[-1]]
            self.guess.caveats.append(EXAMPLE_WINDOW)
