"""CaImAn's components, in its own HDF5 file or in an export to MATLAB or NumPy.

CaImAn keeps the components that it rejected among its traces, and lists the accepted ones in
``idx_components`` beside them.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from connfit._arrays import Mask
from connfit.errors import InputError
from connfit.io.options import Options
from connfit.io.variable import Content

# The arrays that have a row for each component.
_TRACES = ("C", "S", "F_dff", "YrA", "R", "C_df")
_ACCEPTED, _REJECTED = "idx_components", "idx_components_bad"
_RATE = "params/data/fr"


def is_caiman(content: Content) -> bool:
    """Whether a file holds CaImAn's estimates or its list of accepted components."""
    return "estimates/C" in content or any(name.endswith(_ACCEPTED) for name in content)


def with_defaults(name: str, content: Content, options: Options) -> Options:
    """The options, with the axes and the frame rate that CaImAn's file implies for a variable."""
    if not is_caiman(content) or _split(name)[1] not in _TRACES:
        return options
    rate = options.rate
    if rate is None and options.time is None and _RATE in content:
        rate = float(np.ravel(content[_RATE].load())[0])
    return replace(options, axes=options.axes or ("channel", "time"), rate=rate)


def accepted(source: str, name: str, count: int, content: Content, options: Options) -> Mask | None:
    """Whether each of a variable's ``count`` channels was accepted; None if nothing says so."""
    parent, field = _split(name)
    good, bad = (_indices(content, parent + x) for x in (_ACCEPTED, _REJECTED))
    if (good is None and bad is None) or "components" in options.keep:
        return None
    lists = [indices for indices in (good, bad) if indices is not None]
    every = np.sort(np.concatenate(lists))
    if good is not None and len(good) == count:
        return None  # only the accepted components were saved
    if len(lists) == 2 and len(every) != count and field not in _TRACES:
        return None  # another array, such as the background
    first = _first_index(source, every, count, complete=len(lists) == 2, options=options)
    if good is not None:
        return np.isin(np.arange(count) + first, good)
    return ~np.isin(np.arange(count) + first, every)


def _split(name: str) -> tuple[str, str]:
    """The group or struct of a variable, with its separator, and the variable's own name."""
    field = re.split("[./]", name)[-1]
    return name.removesuffix(field), field


def _indices(content: Content, name: str) -> Any:
    """A list of components. Until they are evaluated, CaImAn stores the text NoneType."""
    if name not in content or content[name].kind != "numbers":
        return None
    return np.ravel(content[name].load())


def _first_index(source: str, indices: Any, count: int, complete: bool, options: Options) -> int:
    """0, as CaImAn counts, or 1 if the lists were renumbered for MATLAB."""
    if complete:
        fitting = [x for x in (0, 1) if np.array_equal(indices, np.arange(count) + x)]
    else:
        fitting = [x for x in (0, 1) if np.isin(indices, np.arange(count) + x).all()]
    # Python saves indices as integers, and MATLAB as floating-point numbers.
    if len(fitting) == 1 or (fitting and indices.dtype.kind in "iu"):
        return fitting[0]
    if fitting:
        problem = f"may count them from 0 or from 1. Save {_REJECTED} beside it"
    else:
        problem = "does not fit them. Evaluate the components again, and save the result"
    raise InputError(
        f"{source} has {count} components, and its {_ACCEPTED} {problem}. To read all components, "
        f"accepted or not, set {options.prefix}keep=components."
    )
