"""The guesser's last step for tables: the role that each label is likely to have.

A label is judged by its heading and by how its values repeat. Only ``connfit inspect`` relies on
this, and it shows the result as options, with a caveat for each guess.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from connfit.data.names import DATE, are_serial, is_plain, listed, suggests, words
from connfit.io.checks import is_counter
from connfit.io.guess_tables import LABEL_WORDS
from connfit.io.options import NEEDS_ONSETS, ROWS_AS_STIMULI, Proposal
from connfit.io.sampling import heading_form
from connfit.io.table import Table

_ROLES = ("stimulus", "channel", "trial", "channel_group", "time")
# Words in a heading that say what the label or the column is about.
_OF_TRIALS = {"date", "day", "block"}
_OF_VALUES = {"value", "response", "resp", "dff", "df", "rate", "count", "amplitude", "activity"}
_SAMPLE = 2000  # so many cells decide whether a label holds text or numbers


def likely_roles(table: Table) -> Proposal:
    """The options that seem to read a table of responses."""
    return _RoleGuess(table).proposal()


@dataclass(eq=False)
class _Label:
    """A column, or a header row, that says what the values are."""

    place: int
    name: str
    texts: Any
    numeric: bool

    @property
    def across(self) -> bool:
        """Whether it is a header row."""
        return self.place < 0

    @cached_property
    def distinct(self) -> list[str]:
        return list(pd.unique(self.texts))

    def is_headed(self, kind: str) -> bool:
        """Whether its heading is typical of a kind of label, such as ``trial``."""
        return suggests(self.name, kind) or (kind == "animal" and "subject" in words(self.name))

    def holds(self, kind: str) -> bool:
        """Whether its values are typical of a kind of label, as trial1 and trial2 are."""
        return len(self.distinct) > 1 and all(suggests(text, kind) for text in self.distinct[:50])

    @property
    def is_serial(self) -> bool:
        """Whether it is a serial number or letter, which may start again."""
        return are_serial(self.distinct) or all(len(text) == 1 for text in self.distinct)

    @property
    def is_occasion(self) -> bool:
        return self.is_headed("occasion") or all(map(DATE.match, self.distinct))

    @property
    def is_row_number(self) -> bool:
        return self.numeric and not self.across and len(self.distinct) == len(self.texts)


class _RoleGuess:
    """Hands out the labels of a table: first as the options say, then by guessing.

    Attributes:
        measured: the columns that seem to hold values.
        roles: the labels that each role has so far.
        free: the labels that have no role yet.
        of_layers: the label that tells the input from the output, if one seems to.
        result: the proposal that is being written.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.options = options = table.options
        self.of_layers: _Label | None = None
        self.result = Proposal()

        conditions = {name: x for name, x in options.conditions().items() if table.find(name)}
        spent = {*table.select(conditions), *table.places("value")}
        given = {role: self._given_places(role) for role in (*_ROLES, "group")}
        assigned = {place for places in given.values() for place in places}
        columns = [
            i
            for i, heading in enumerate(table.header)
            if table.wanted[i]
            and i not in spent
            and heading not in options.ignore
            and table.name(i) not in options.ignore
        ]
        label_columns = [i for i in columns if i in assigned or self._is_label(i)]
        self.measured = sorted(set(columns) - set(label_columns))
        self.roles = {role: [self._label(place) for place in given[role]] for role in _ROLES}
        self.free = [
            self._label(place)
            for place in (*label_columns, *table.levels)
            if place not in assigned and place not in spent
        ]

    def _given_places(self, role: str) -> list[int]:
        # With onsets, these options name columns of that other table.
        if self.options.onsets is not None and role in ("stimulus", "trial", "group"):
            return []
        return self.table.places(role)

    def _is_label(self, column: int) -> bool:
        table, heading = self.table, self.table.header[column]
        if table.top.n_labels:
            return column < table.top.n_labels
        if heading in self.options.keep:
            return False
        if column == 0 and not heading:
            return True
        headed_so = is_plain(heading) and suggests(heading, *LABEL_WORDS)
        if headed_so and not _OF_VALUES & set(words(heading)):
            return True
        if table.numbers(column) is not None:
            return False
        return table.grid.is_mostly_text(table.column(column)[:_SAMPLE].to_pylist())

    def _label(self, place: int) -> _Label:
        table, name = self.table, self.table.name(place)
        texts = table.texts(place)[self.measured] if place < 0 else table.texts(place)
        # A name in the corner may belong to the column or the header row. Stimuli are usually rows.
        if len(table.find(name)) > 1 and suggests(name, "stimulus") == (place < 0):
            name = table.number(place)
        return _Label(place, name, texts, not table.grid.is_mostly_text(texts[:_SAMPLE]))

    def proposal(self) -> Proposal:
        roles, options = self.roles, self.options
        self._take_by_heading()
        clocks = [x for x in self.free if x.is_headed("time") and x.numeric and not x.across]
        if self._is_continuous(clocks):
            return self._as_recording(clocks)
        for role in ("stimulus", "channel"):
            self._take(role, [x for x in self.free if x.holds(role) and len(x.distinct) > 2])

        is_long = self._is_long()
        is_turned = not is_long and self._has_channels_in_rows()
        is_blind = not (roles["stimulus"] or roles["channel"] or options.axes)
        self._take_the_rest(is_long, is_turned)
        if not (is_long or is_turned):
            self._doubt_unnamed_rows()
        if is_blind:
            unsure = "Check this guess: the headings do not say which labels are the stimuli."
            self.result.caveats.append(unsure if is_long else ROWS_AS_STIMULI)
        if is_long and not options.value:
            self._choose_value(clocks)
        elif is_turned and any(label.across and label.numeric for label in roles["stimulus"]):
            self.result.caveats.append(
                "Check this guess: the numbers in the header name the stimuli. If they are times, "
                "add onsets=FILE, a table with the time and the stimulus of each trial."
            )

        if self._count_repeats(across=False):
            self._take("time", [label for label in clocks if label in self.free])
        if roles["channel" if is_turned else "stimulus"]:
            self._settle_repeats(across=False, of_stimuli=not is_turned)
        if not is_long:
            self._settle_repeats(across=True, of_stimuli=is_turned)
        self._write_options(is_long, is_turned, is_blind)
        return self.result

    def _take(self, role: str, candidates: list[_Label]) -> None:
        """Give a role that has no label yet to the best of the candidates."""

        def drawbacks(label: _Label) -> tuple[bool, ...]:
            # A label with two values, such as cell_type, more likely tells the layers apart.
            return len(label.distinct) < 3, label.is_headed("animal"), label.numeric

        if candidates and not self.roles[role]:
            best = min(candidates, key=drawbacks)
            self.roles[role] = [best]
            self.free.remove(best)

    def _take_by_heading(self) -> None:
        free = self.free
        self._take(
            "trial", [x for x in free if x.is_headed("trial") and not x.is_headed("stimulus")]
        )
        self._take("stimulus", [x for x in free if x.is_headed("stimulus") and len(x.distinct) > 2])
        self._take("channel", [x for x in free if self._may_name_channels(x)])
        self._take("channel_group", [x for x in free if x.is_headed("animal")])
        if self.roles["channel_group"] and not self.options.channel_group:
            self._add_occasion(self.roles["channel_group"][0])

    def _may_name_channels(self, label: _Label) -> bool:
        if not label.is_headed("channel") or len(label.distinct) < 2:
            return False
        # Beside a column of stimuli and many of responses, such a column only describes the rows.
        is_wide = self._has_column("stimulus") and len(self.measured) > 4
        describes_rows = label.is_headed("animal") or len(label.distinct) < 3
        return label.across or not (is_wide and describes_rows)

    def _add_occasion(self, animal: _Label) -> None:
        """Where animals are numbered anew on each date, only the two labels together name one."""
        if not animal.is_serial:
            return
        for label in self.free:
            if label.across != animal.across or not label.is_occasion:
                continue
            n_animals = _count_combinations([label, animal])
            if n_animals > len(animal.distinct):
                self.roles["channel_group"].insert(0, label)
                self.free.remove(label)
                self.result.caveats.append(
                    f"Check this guess: {label.name} and {animal.name} together name {n_animals} "
                    f"animals. If {len(animal.distinct)} were recorded again, add "
                    f"channel_group={animal.name}."
                )
                return

    def _has_column(self, role: str) -> bool:
        """Whether a role's label runs down the table."""
        return bool(self.roles[role]) and not self.roles[role][0].across

    def _is_long(self) -> bool:
        has_one_value = not self.table.top.n_labels and len(self.measured) == 1
        both_in_columns = self._has_column("stimulus") and self._has_column("channel")
        return bool(self.options.value) or both_in_columns or has_one_value

    def _has_channels_in_rows(self) -> bool:
        stimuli_across = any(label.across for label in self.roles["stimulus"])
        return self.options.channels_in_rows or stimuli_across or self._has_column("channel")

    def _take_the_rest(self, is_long: bool, is_turned: bool) -> None:
        """Where no heading helps, the lowest header row and the most varied text name the axes."""
        for role, across in (("stimulus", is_turned), ("channel", not (is_turned or is_long))):
            same_side = [label for label in self.free if label.across == across]
            texts = [label for label in same_side if not label.numeric]
            if across:
                self._take(role, same_side[-1:])
            elif texts:
                self._take(role, [max(texts, key=lambda label: len(label.distinct))])
            elif self.table.top.n_labels:
                self._take(role, same_side[:1])

    def _doubt_unnamed_rows(self) -> None:
        if self._assigned(across=False) and not self.roles["stimulus"]:
            self.result.doubt = (
                "The rows have no names. If they are channels, add axes=[channel,stimulus]; if a "
                "column names their stimuli, add stimulus=COLUMN."
            )

    def _is_continuous(self, clocks: list[_Label]) -> bool:
        """Whether the table is a recording over time, in which nothing names the stimuli."""
        if self.options.onsets:
            return True
        only_numbers = all(label.numeric or label.across for label in self.free)
        return bool(clocks) and only_numbers and not self.roles["stimulus"]

    def _as_recording(self, clocks: list[_Label]) -> Proposal:
        table, result = self.table, self.result
        if not self.options.onsets:
            return Proposal(doubt=NEEDS_ONSETS)
        if not self.options.rate:
            self._take("time", clocks)
        for role in ("time", "channel", "channel_group"):
            result.options[role] = [label.name for label in self.roles[role]]
        # Beside spike times, an amplitude is that of each spike.
        value_words = _OF_VALUES - {"amplitude"}
        values = [i for i in self.measured if value_words & set(words(table.header[i]))]
        if self._has_column("channel") and len(values) == 1:
            result.options["value"] = table.name(values[0])
        result.add_window(self.options)
        return result

    def _choose_value(self, clocks: list[_Label]) -> None:
        """What the rows of a long table hold: a spike, a trace, or values in some columns."""
        if not self.measured and (clocks or self.roles["time"]):
            self._take("time", [label for label in clocks if label in self.free])
            self.result.caveats.append("Check this guess: each row is a spike.")
        elif self._columns_count_samples():
            self.result.add_window(self.options)
            self.result.caveats.append("Check this guess: each row is a trace.")
        else:
            self._choose_value_columns()

    def _columns_count_samples(self) -> bool:
        """Whether the values are headed like t0, t1, t2, or 0, 1, 2, and the rows are trials."""
        headings = [self.table.header[i] for i in self.measured]
        if len(headings) < 3 or self.table.top.n_labels or self.roles["time"]:
            return False
        if len({heading_form(heading) for heading in headings}) > 1:
            return False
        numbers = self.table.grid.numbers(headings)
        counts = numbers is None or is_counter(numbers)
        return counts and (self._has_column("trial") or self.options.rate is not None)

    def _choose_value_columns(self) -> None:
        """The column of values in a long table, or else what its several columns of values are."""
        table, result = self.table, self.result
        names = [table.name(i) for i in self.measured]
        likely = [name for name in names if _OF_VALUES & set(words(name))] or names
        counting = [
            label
            for label in self.free
            if label.across and (label.holds("trial") or label.numeric or label.is_headed("time"))
        ]
        is_across = any(label.across for label in self.roles["trial"] + self.roles["time"])
        if is_across or (counting and len(names) > 1):
            if counting and counting[-1].numeric:
                self._take("time", counting[-1:])
                result.caveats.append("Check this guess: the header gives times.")
            elif counting:
                self._take("trial", counting[-1:])
            first, last = self.measured[0], self.measured[-1]
            result.options["columns"] = f"{table.number(first)}-{table.number(last)}"
        elif len(likely) == 1:
            result.options["value"] = likely[0]
        else:
            choices = listed(likely or table.header)
            result.doubt = f"Add value=COLUMN to say which holds the responses: {choices}."

    def _assigned(self, across: bool) -> list[_Label]:
        """The header rows, or the columns, that have a role."""
        return [x for labels in self.roles.values() for x in labels if x.across == across]

    def _count_repeats(self, across: bool, *more: _Label) -> int:
        """How many columns, or rows, have the same labels as an earlier one."""
        labels = [*self._assigned(across), *more]
        if self.of_layers and self.of_layers.across == across:
            labels.append(self.of_layers)
        return len(labels[0].texts) - _count_combinations(labels) if labels else 0

    def _splits_stimuli(self, label: _Label) -> bool:
        """Whether a label has several values for one stimulus."""
        stimulus = [x for x in self.roles["stimulus"] if x.across == label.across]
        return bool(stimulus) and _count_combinations([*stimulus, label]) > _count_combinations(
            stimulus
        )

    def _settle_repeats(self, across: bool, of_stimuli: bool) -> None:
        """Give a role to each further label that tells columns, or rows, apart.

        Args:
            of_stimuli: whether the stimuli are on this side of the table.
        """
        candidates = [x for x in self.free if x.across == across and not x.is_row_number]
        for label in sorted(candidates, key=lambda label: len(label.distinct)):
            tells_apart = self._count_repeats(across, label) < self._count_repeats(across)
            if of_stimuli and label.is_headed("dose") and self._splits_stimuli(label):
                self._add_to_stimulus(label)
            elif tells_apart:
                self._give_role(label, of_stimuli)
            else:
                continue
            self.free.remove(label)
        if of_stimuli and self._count_repeats(across) and not self.roles["trial"]:
            self.result.options["repeats"] = True
            self.result.caveats.append(
                "Check this guess: the repeats of a stimulus are its trials."
            )

    def _add_to_stimulus(self, label: _Label) -> None:
        name, first = label.name, label.distinct[0]
        self.roles["stimulus"].append(label)
        self.result.caveats.append(
            f"Each {name} is a stimulus of its own. To take one, add where={name}={first}."
        )

    def _give_role(self, label: _Label, of_stimuli: bool) -> None:
        """Decide what a label means that tells apart values whose other labels are the same."""
        roles, result = self.roles, self.result
        name, first, heading = label.name, label.distinct[0], set(words(label.name))
        if of_stimuli and "panel" in heading:
            self._add_to_stimulus(label)
        elif label.is_headed("trial") or (of_stimuli and heading & _OF_TRIALS):
            roles["trial"].append(label)
        elif not self.of_layers and _may_tell_layers(label):
            self.of_layers = label
            result.both_layers = [f"{name}={text}" for text in label.distinct]
            result.caveats.append(
                f"This takes {first} for the input and {label.distinct[1]} for the output: "
                f"swap them if need be. If they are animals, add channel_group={name}."
            )
        elif not of_stimuli or label.is_headed("animal"):
            roles["channel" if roles["channel_group"] else "channel_group"].append(label)
            result.caveats.append(f"Check this guess: each {name} has channels of its own.")
        else:
            result.doubt = (
                f"Some values differ only in {name!r}. Add channel_group={name} if it is the "
                f"animal, trial={name} if it numbers repeats, or where={name}={first} to "
                "take one; or list it in stimulus."
            )

    def _write_options(self, is_long: bool, is_turned: bool, is_blind: bool) -> None:
        roles, options = self.roles, self.result.options
        for role, labels in roles.items():
            # While the orientation is left unsaid, it is still checked against the other layer.
            if not self._needs_no_option(role, first_column_too=is_blind and not is_long):
                names = [label.name for label in labels]
                options[role] = names[0] if len(names) == 1 else names
        if is_turned:
            options["axes"] = ["channel", "stimulus"]
        picks_columns = "value" in options or "columns" in options or self.options.value
        if not (self.table.top.n_labels or picks_columns):
            options["ignore"] = self._spare_columns(
                bool(roles["channel" if is_turned else "stimulus"])
            )
        if roles["time"]:
            times = np.array([self.table.grid.number(x) for x in roles["time"][0].distinct], float)
            start, end = float(np.nanmin(times)), float(np.nanmax(times))
            self.result.add_window(self.options, max(start, 0), end)

    def _needs_no_option(self, role: str, first_column_too: bool) -> bool:
        """Whether a role's label is the only header row or, if that counts, the first column."""
        if role not in ("stimulus", "channel") or self.table.top.n_labels:
            return False
        places = [label.place for label in self.roles[role]]
        return places == [-1] or (places == [0] and first_column_too)

    def _spare_columns(self, rows_are_named: bool) -> list[str]:
        """The columns of labels that got no role. The first may still name or number the rows."""
        first_is_spare = rows_are_named and bool(self.table.header[0])
        return [x.name for x in self.free if x.place > 0 or (x.place == 0 and first_is_spare)]


def _may_tell_layers(label: _Label) -> bool:
    """Whether a label has two words for values, as cell_type has ORN and PN."""
    has_heading = not label.name.startswith(("header", "#"))
    is_other = label.is_headed("animal") or _OF_TRIALS & set(words(label.name))
    return len(label.distinct) == 2 and has_heading and not label.numeric and not is_other


def _count_combinations(labels: list[_Label]) -> int:
    """How many different combinations of their values these labels have."""
    table = pd.DataFrame(np.column_stack([pd.factorize(label.texts)[0] for label in labels]))
    return int((~table.duplicated()).sum())
