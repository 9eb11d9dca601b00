"""One population with its labels, whatever it came from, and the alignment of two by name."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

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
        stimuli, channels: names. A reader leaves them empty if the file gives none, and a
            ``Dataset`` then numbers them.
        groups: the animal or field of view of each channel.
        identities: each channel's name without its group, such as ``DM1`` for ``fly3/DM1``.
        kind: ``responses``, ``similarity`` (inner products) or ``dissimilarity`` (squared
            Euclidean distances).
        measure: for dissimilarities, what the values are: ``sqeuclidean``, or ``correlation`` or
            ``cosine``, which are squared distances between normalised patterns.
        notes: what reading did to the data.
        warnings: doubts that did not stop the reading.
    """

    source: str
    values: Array
    stimuli: Sequence[str] = ()
    channels: Sequence[str] = ()
    groups: Sequence[str] | None = None
    identities: Sequence[str] | None = None
    kind: str = "responses"
    measure: str | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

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
        return given if given and not isinstance(given, Positions) else None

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


class Alignment(NamedTuple):
    """The rows of each layer that hold the stimuli of both, in the order of the first.

    ``warnings`` name the stimuli that were dropped, and ``notes`` those that were spelt otherwise.
    """

    first_rows: list[int]
    second_rows: list[int]
    warnings: list[str]
    notes: list[str]


def align(first: Layer, second: Layer, remedy: str, exact: bool = False) -> Alignment:
    """Match the stimuli of two layers by name.

    Args:
        remedy: what to advise if the layers share too few names.
        exact: whether names must agree in letter case and padding zeros too.
    """
    first_names, second_names = _distinct_names(first), _distinct_names(second)
    if exact:
        first_name_of = {name: name for name in set(first_names) & set(second_names)}
    else:
        first_name_of = names.match(first_names, second_names)
    if len(first_name_of) < min(3, max(len(first_names), len(second_names))):
        raise InputError(
            f"The layers' row labels do not match: they share {len(first_name_of)} stimulus "
            f"names. {first.source} has {names.listed(first_names, 3)}, and {second.source} has "
            f"{names.listed(second_names, 3)}. {remedy}"
        )
    second_row_of = {
        first_name_of[name]: row for row, name in enumerate(second_names) if name in first_name_of
    }
    first_rows = [row for row, name in enumerate(first_names) if name in second_row_of]
    second_rows = [second_row_of[first_names[row]] for row in first_rows]

    only_first = [name for name in first_names if name not in second_row_of]
    only_second = [name for name in second_names if name not in first_name_of]
    warnings = [
        f"Dropped {names.counted(len(dropped), 'stimulus', 'stimuli')} that only the {role} has: "
        f"{names.listed(dropped, 100)}."
        for role, dropped in (("input", only_first), ("output", only_second))
        if dropped
    ]
    if close := names.near_misses(only_first, only_second):
        warnings.append(
            f"Some dropped names are nearly alike: {names.listed(close)}. If they are the same "
            "stimuli, spell them alike or, for files, list them in data.aliases."
        )
    notes = []
    respelt = sorted(f"{name} = {other}" for other, name in first_name_of.items() if name != other)
    if respelt:
        notes.append(
            f"Matched {len(respelt)} stimuli regardless of letter case or padding zeros: "
            f"{names.listed(respelt, 4)}."
        )
    return Alignment(first_rows, second_rows, warnings, notes)


def _distinct_names(layer: Layer) -> list[str]:
    """The names of a layer's stimuli in the form in which they are compared."""
    stimuli = [names.canonical(names.clean(name)) for name in layer.stimuli]
    if repeated := names.duplicates(stimuli):
        raise InputError(
            f"{layer.source} has several rows labelled {repeated[0]!r}, so the layers cannot be "
            "matched by name. Average the repeats, or give trials × stimuli × channels."
        )
    return stimuli
