"""One variable of a file of arrays, described without being read."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import h5py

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


def kind_of(dtype: Any) -> str:
    return _KINDS.get(dtype.kind, "records")


def datasets(
    group: Any, prefix: str = "", linked: bool = False, seen: set[Any] | None = None
) -> Iterator[tuple[str, Any, bool]]:
    """Each dataset below an HDF5 group: its path, itself, and whether a link led to it.

    A broken link gives None. A link back to a group above it is not followed.
    """
    seen = (seen or set()) | {group}
    for name in group:
        item = group.get(name)
        link = linked or not isinstance(group.get(name, getlink=True), h5py.HardLink)
        if isinstance(item, h5py.Group) and item not in seen:
            yield from datasets(item, f"{prefix}{name}/", link, seen)
        elif item is None or (isinstance(item, h5py.Dataset) and item.shape is not None):
            yield prefix + name, item, link
