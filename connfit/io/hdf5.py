"""HDF5 files, whose datasets are variables named by their paths."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from connfit.io import rsatoolbox
from connfit.io.variable import Variable, kind_of


def hdf5_variables(path: Path) -> Iterator[tuple[str, Variable]]:
    """Every dataset in the file, also behind links."""
    with h5py.File(path) as file:
        yield from _walk(path, file["/"], prefix="", linked=False, parents=set())


def _walk(
    path: Path, group: Any, prefix: str, linked: bool, parents: set[Any]
) -> Iterator[tuple[str, Variable]]:
    """The variables below a group. A link back to one of its ``parents`` is not followed."""
    parents = parents | {group}
    for key in group.attrs:
        if rsatoolbox.is_label_attribute(prefix + key):
            texts = np.array(group.attrs[key], dtype=str)
            yield prefix + key, Variable(texts.shape, "text", texts.copy)
    for key in group:
        item, name = group.get(key), prefix + key
        behind_link = linked or not isinstance(group.get(key, getlink=True), h5py.HardLink)
        if item is None:
            yield name, Variable((), "a link to something that is not there")
        elif isinstance(item, h5py.Group) and item not in parents:
            yield from _walk(path, item, f"{name}/", behind_link, parents)
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            load, on_disk = partial(_load, path, name), partial(_open, path, name)
            yield name, Variable(item.shape, _kind(item), load, on_disk, derived=behind_link)


def _kind(dataset: Any) -> str:
    if h5py.check_string_dtype(dataset.dtype):
        return "text"
    return "objects" if dataset.dtype.kind == "O" else kind_of(dataset.dtype)


def _open(path: Path, name: str) -> Any:
    return h5py.File(path)[name]


def _load(path: Path, name: str) -> Any:
    with h5py.File(path) as file:
        dataset = file[name]
        if h5py.check_string_dtype(dataset.dtype):
            return dataset.asstr("utf-8", "replace")[()]
        # An NWB series stores raw values, and says how to bring them to its unit.
        if path.suffix.lower() == ".nwb" and "conversion" in dataset.attrs:
            offset = dataset.attrs.get("offset", 0.0)
            return dataset[()] * float(dataset.attrs["conversion"]) + offset
        return dataset[()]
