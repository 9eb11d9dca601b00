"""One variable of a file of arrays, described without being read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_KINDS = {"O": "pickled objects", "c": "complex numbers"}
_KINDS |= dict.fromkeys("biuf", "numbers") | dict.fromkeys("US", "text")


@dataclass(frozen=True)
class Variable:
    """
    Attributes:
        kind: ``numbers``, ``text``, or else what it is that connfit cannot read.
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
    def is_vector(self) -> bool:
        return self.size == max(self.shape, default=0) > 1

    @property
    def is_array(self) -> bool:
        return self.kind == "numbers" and sum(n > 1 for n in self.shape) > 1

    @property
    def is_plain(self) -> bool:
        return self.kind in ("numbers", "text")

    def is_list_of(self, count: int) -> bool:
        return self.is_plain and self.size == max(self.shape, default=1) == count


def kind_of(dtype: Any) -> str:
    return _KINDS.get(dtype.kind, "records")


def stacked(members: Sequence[Variable]) -> Variable | None:
    """Variables of one shape and kind, along a new first axis."""
    if len({(x.shape, x.kind) for x in members}) != 1 or not members[0].is_plain:
        return None
    shape = (len(members), *members[0].shape)
    return Variable(shape, members[0].kind, lambda: np.stack([x.load() for x in members]))
