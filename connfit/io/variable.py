"""What every format of arrays gives: variables, described without being read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Variable:
    """One named array in a file.

    Attributes:
        kind: ``numbers``, ``text``, or else what it is that connfit cannot read.
        load: reads it whole.
        on_disk: opens it as an array whose slices are read on demand, if the format allows.
        derived: true for another view of the file's data: a link, or a padded cell array.
        uneven: the axis along which the elements of a cell array were padded with NaN.
    """

    shape: tuple[int, ...]
    kind: str
    load: Callable[[], Any] = lambda: None
    on_disk: Callable[[], Any] | None = None
    derived: bool = False
    uneven: int | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_plain(self) -> bool:
        """Whether connfit can load it."""
        return self.kind in ("numbers", "text")

    @property
    def is_vector(self) -> bool:
        """Whether just one of its axes is longer than 1."""
        return self.size > 1 and self.size == max(self.shape)

    @property
    def is_array(self) -> bool:
        """Whether it holds numbers on two or more axes, as responses do."""
        return self.kind == "numbers" and sum(length > 1 for length in self.shape) > 1

    def is_list_of(self, count: int) -> bool:
        """Whether it has a number or a text for each of so many things."""
        return self.is_plain and self.size == count == max(self.shape, default=1)


# A file's variables by their names, such as ``s.dff`` or ``day 1/dff``.
Content = dict[str, Variable]


def kind_of(dtype: Any) -> str:
    """The ``kind`` of a variable that has this NumPy type."""
    if dtype.kind in "biuf":
        return "numbers"
    if dtype.kind in "US":
        return "text"
    return {"O": "pickled objects", "c": "complex numbers"}.get(dtype.kind, "records")


def stacked(members: Sequence[Variable]) -> Variable | None:
    """Variables along a new first axis; None unless they have one shape and kind."""
    first = members[0]
    alike = all((member.shape, member.kind) == (first.shape, first.kind) for member in members)
    if not (alike and first.is_plain):
        return None
    shape = (len(members), *first.shape)
    return Variable(shape, first.kind, lambda: np.stack([member.load() for member in members]))
