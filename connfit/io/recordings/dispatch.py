"""Which reader takes a NumPy, MATLAB, HDF5 or NWB file, and its variables if there are several."""

import fnmatch
import re
from dataclasses import replace
from pathlib import Path

from connfit.data.layer import Layer
from connfit.data.names import listed, natural
from connfit.errors import InputError
from connfit.io.arrays import read_array
from connfit.io.containers import variables
from connfit.io.lists import Content
from connfit.io.options import Options
from connfit.io.recordings import nwb, sources
from connfit.io.variable import stacked


def read_container(path: Path, options: Options, kind: str) -> dict[str, Layer]:
    """The layer in a file, under the key ""; or a layer for each variable, under its name."""
    if not options.axes and (units := sources.kilosort_units(path)):
        return {"": sources.kilosort_recording(path, units, options)}
    # Without a window, a dataset of an NWB file can be read by its path, as in any HDF5 file.
    plain = options.window is None and options.variable
    if nwb.is_nwb(path) and not (plain and plain.lstrip("/") in variables(path)):
        return {"": nwb.read_nwb(path, options)}
    content = variables(path)

    def read(content: Content, options: Options) -> Layer:
        if options.onsets is None:
            return read_array(path, content, options, kind)
        return sources.array_recording(path, content, options)

    names = matching(options.variable or "", content)
    if len(names) < 2:
        return {"": read(content, replace(options, variable=names[0]) if names else options)}
    if kind != "responses":
        if not (whole := set(names) <= set(content) and stacked([content[x] for x in names])):
            raise InputError(
                f"{path} must hold {listed(names)}, all of one shape. Check the names."
            )
        return {"": read(content | {str(options.variable): whole}, options)}
    # In fly1.dff and fly2.dff, the animal is the struct.
    fields = {re.sub(r".*(?=[./])", "", name) for name in names}
    field = fields.pop() if len(fields) == 1 else ""
    own = {x: read(_own(x, names, content), replace(options, variable=x)) for x in names}
    return {name.removesuffix(field) or name: layer for name, layer in own.items()}


def matching(given: str, content: Content) -> list[str]:
    """The arrays that names or patterns, joined by bars, stand for. A miss stands for itself."""
    arrays = sorted((name for name, x in content.items() if x.is_array), key=natural)
    patterns = [] if not given else [x.lstrip("/") for x in given.split("|")]
    found = ([x] if x in content else fnmatch.filter(arrays, x) or [x] for x in patterns)
    return list(dict.fromkeys(name for names in found for name in names))


def _own(name: str, names: list[str], content: Content) -> Content:
    """Without the lists of the other animals: fly2.odours and odours_fly2 go with fly2.R."""
    parts = {x: set(re.split("[./_]", x)) for x in (*content, *names)}
    others = [parts[x] - parts[name] for x in names]
    return {x: v for x, v in content.items() if not any(o and o <= parts[x] for o in others)}
