"""One population with its labels, whatever it came from, and the alignment of two by name."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from connfit._arrays import Array, Mask
from connfit.data import names
from connfit.errors import InputError

KINDS = ("responses", "similarity", "dissimilarity")


class Ordered(tuple[str, ...]):
    """Names of stimuli whose order belongs to the data set, so that an analysis keeps it."""


class Positions(Ordered):
    """The names "1", "2", … that stand in for missing ones, as opposed to real names like them."""


@dataclass(eq=False)
class Layer:
    """One recorded population: its values, and the names along their axes.

    Attributes:
        source: what a message calls the layer, such as its file's name or ``the input``.
        values: trials × stimuli × channels, with NaN where a value is missing. A matrix is
            repeats × stimuli × stimuli.
        stimuli, channels: names. A reader leaves them None if the file gives none, and a
            ``Dataset`` then numbers them.
        stimulus_groups: the group of each named stimulus.
        groups: the animal or field of view of each channel.
        identities: each channel's name without its group, such as ``DM1`` for ``fly3/DM1``.
        kind: ``responses``, ``similarity`` (inner products) or ``dissimilarity`` (squared
            Euclidean distances).
        notes: what reading did to the data.
        warnings: doubts that did not stop the reading.
        oriented: false if rows were taken for stimuli only because nothing said otherwise.
        numbered: true if the stimuli's names may be no more than the numbers of their rows.
        ignored: the entries of the ``ignore`` option that matched something.
        terms: what a message calls a stimulus and a channel, such as ``row`` and ``column``.
    """

    source: str
    values: Array
    stimuli: Any = None
    channels: Any = None
    stimulus_groups: dict[str, str] | None = None
    groups: Any = None
    identities: Any = None
    kind: str = "responses"
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    oriented: bool = True
    numbered: bool = False
    ignored: set[str] = field(default_factory=set)
    terms: tuple[str, str] = ("stimulus", "channel")

    @property
    def is_matrix(self) -> bool:
        """Whether the last axis runs over the stimuli too."""
        return self.kind != "responses"

    @property
    def mean(self) -> Array:
        """The mean over trials, stimuli × channels; NaN where no trial has a value."""
        return trial_mean(self.values)

    @property
    def gaps(self) -> Mask:
        """Stimuli × channels: true where no trial has a value."""
        return np.asarray(np.isnan(self.values).all(axis=0))

    @property
    def group_names(self) -> list[str]:
        """The animals or fields of view, in the order in which they first appear."""
        return list(dict.fromkeys(self.groups or ()))

    @property
    def matching_names(self) -> Sequence[str] | None:
        """The names by which channels are matched across animals and layers, if they have any."""
        given = self.identities or self.channels
        return None if isinstance(given, Positions) else given

    def with_stimuli(self, rows: Sequence[int]) -> Self:
        """The stimuli at these positions, in this order."""
        if list(rows) == list(range(self.values.shape[1])):
            return self
        layer = replace(self, values=self.values[:, rows], stimuli=taken(self.stimuli, rows))
        return layer.with_channels(rows) if self.is_matrix else layer

    def with_channels(self, columns: Sequence[int]) -> Self:
        """The channels at these positions, in this order."""
        return replace(
            self,
            values=self.values[:, :, columns],
            channels=taken(self.channels, columns),
            identities=taken(self.identities, columns),
            groups=taken(self.groups, columns),
        )


def trial_mean(values: Array) -> Array:
    """The mean over the trials that are present; NaN where there is none."""
    if len(values) == 1:
        return values[0]
    present = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return values.sum(axis=0, where=present) / present.sum(axis=0)


def taken(labels: Any, positions: Sequence[int]) -> Any:
    """The labels at some positions, if there are labels."""
    return labels and type(labels)(labels[i] for i in positions)


def align(
    first: Layer, second: Layer, remedy: str, exact: bool = False
) -> tuple[list[int], list[int], list[str]]:
    """The rows of each layer that hold the stimuli of both, in the first's order, and notes.

    Args:
        remedy: what to advise if the layers share too few names.
        exact: whether names must agree in letter case and leading zeros too.
    """
    ours, theirs = (
        [names.canonical(names.clean(name)) for name in layer.stimuli or ()]
        for layer in (first, second)
    )
    for layer, own in ((first, ours), (second, theirs)):
        if twice := names.duplicates(own):
            raise InputError(
                f"{layer.source} has several rows labelled {twice[0]!r}, so the layers cannot be "
                "matched by name. Average the repeats, or give trials × stimuli × channels."
            )
    same = {name: name for name in {*ours} & {*theirs}} if exact else names.match(ours, theirs)
    if len(same) < min(3, max(len(ours), len(theirs))):
        raise InputError(
            f"The layers' row labels do not match: they share {len(same)} stimulus names. "
            f"{first.source} has {names.listed(ours, 3)}, and {second.source} has "
            f"{names.listed(theirs, 3)}. {remedy}"
        )
    partner = {same[name]: row for row, name in enumerate(theirs) if name in same}
    rows = [row for row, name in enumerate(ours) if name in partner]
    alone = [x for x in ours if x not in partner], [x for x in theirs if x not in same]
    notes = [
        f"Dropped {len(dropped)} stimuli that only the {side} has: {names.listed(dropped, 100)}."
        for side, dropped in zip(("input", "output"), alone, strict=True)
        if dropped
    ]
    if close := names.near_misses(*alone):
        notes.append(
            f"Some dropped names are nearly alike: {names.listed(close)}. If they are the same "
            "stimuli, spell them alike or, for files, list them in data.aliases."
        )
    if folded := sorted(f"{name} = {other}" for other, name in same.items() if name != other):
        notes.append(
            f"Matched {len(folded)} stimuli regardless of letter case or leading zeros: "
            f"{names.listed(folded, 4)}."
        )
    return rows, [partner[ours[row]] for row in rows], notes
