"""What a file of arrays holds, and what its axes seem to be."""

from pathlib import Path

import numpy as np

from connfit.data.files.arrays import implied_axes, n_from_pairs
from connfit.data.files.containers import variables
from connfit.data.files.guessing.reading import (
    EXAMPLE_WINDOW,
    NEEDS_ONSETS,
    ROWS_AS_STIMULI,
    Reading,
)
from connfit.data.files.lists import Content, name_lists
from connfit.data.files.matrices import diagonal_kind
from connfit.data.files.names import suggests
from connfit.data.files.options import Options
from connfit.data.files.recordings.sources import with_suite2p

_MOST = 40
_LONG = 1000  # an axis longer than this, and far longer than the other, is probably time


def survey_arrays(path: Path, options: Options) -> tuple[list[str], list[Reading]]:
    content = variables(path)
    lines = [
        f"  {name}: {' × '.join(map(str, v.shape)) or 'one value'}, {v.kind}"
        for name, v in content.items()
    ]
    lines[_MOST:] = [f"  and {len(lines) - _MOST:,} more"] * (len(lines) > _MOST)
    if with_suite2p(path, content):
        return [*lines, "It is suite2p's output."], [_timed(Reading({}), options)]
    arrays = [
        name
        for name, v in content.items()
        if v.kind == "numbers" and (sum(n > 1 for n in v.shape) > 1 or _is_pairs(name, content))
    ]
    arrays = [name for name in arrays if name.rpartition(".")[0] not in arrays]
    arrays = [name for name in arrays if "descriptors/" not in name]
    arrays.sort(key=lambda name: -content[name].size)
    chosen = (options.variable or "").lstrip("/")
    arrays = [chosen] if chosen in content else arrays[:6]
    return lines, [_reading(name, content, options) for name in arrays]


def _is_pairs(name: str, content: Content) -> bool:
    variable = content[name]
    alone = len(content) == 1 and variable.is_vector and n_from_pairs(variable.size) is not None
    return alone or name == "dissimilarities"


def _timed(reading: Reading, options: Options, continuous: bool = True) -> Reading:
    if continuous and not options.onsets:
        reading.doubt = NEEDS_ONSETS
    elif not options.window:
        reading.options["window"] = [0, 1]
        reading.caveats.append(EXAMPLE_WINDOW)
    return reading


def _reading(name: str, content: Content, options: Options) -> Reading:
    variable = content[name]
    reading, shape = Reading({"variable": name} if len(content) > 1 else {}), variable.shape
    if _is_pairs(name, content):
        reading.kind = "dissimilarity"
        reading.caveats.append("Check this guess: the values are squared distances between pairs.")
        return reading
    if options.onsets or "time" in options.axes:
        if len(shape) == 2 and not options.axes:
            reading.options["axes"] = ["time", "channel"][:: 1 if shape[0] > shape[1] else -1]
            reading.caveats.append("Check this guess: the longer axis is time.")
        return _timed(reading, options, continuous=False)
    square = implied_axes(name, content, None, "similarity")
    if square.count("stimulus") == 2 and len(set(shape)) < len(shape) and variable.size < 10**8:
        places = [i for i, axis in enumerate(square) if axis == "stimulus"]
        matrices = np.moveaxis(variable.load(), places, [-2, -1])
        if np.allclose(matrices, matrices.swapaxes(-1, -2), equal_nan=True):
            reading.kind = "similarity" if diagonal_kind(matrices) == "high" else "dissimilarity"
            reading.options["axes"] = list(square)
            return reading
    if options.axes:
        return reading
    if name == "measurements":
        return _timed(reading, options, continuous=False) if len(shape) == 3 else reading
    return _with_axes(reading, name, content)


def _with_axes(reading: Reading, name: str, content: Content) -> Reading:
    shape, uneven = content[name].shape, content[name].uneven
    axes = [""] * len(shape)
    for role in ("stimulus", "channel"):
        for other, names in name_lists(content).items():
            fits = [
                i for i, n in enumerate(shape) if n == names.size and i != uneven and not axes[i]
            ]
            if suggests(other, role) and len(fits) == 1 and role not in axes:
                axes[fits[0]], reading.options[f"{role}_names"] = role, other
    if len(shape) > 3:
        reading.doubt = (
            f"{name} does not say what its {len(shape)} axes are. Add them in their order, as in "
            "axes=[trial,stimulus,channel,time], with rate=SAMPLES_PER_SECOND."
        )
    elif len(shape) == 2 and "stimulus" not in axes and max(shape) > max(_LONG, 5 * min(shape)):
        reading.doubt = (
            f"If the long axis of {name} is time, add onsets=FILE and rate=SAMPLES_PER_SECOND. If "
            "it is channels, add axes=[stimulus,channel] or axes=[channel,stimulus]."
        )
    elif len(shape) == 3:
        open_axes = [i for i, axis in enumerate(axes) if not axis]
        axes[
            uneven
            if uneven in open_axes and "stimulus" in axes
            else min(open_axes, key=shape.__getitem__)
        ] = "trial"
        if not uneven or "stimulus" not in axes:
            reading.caveats.append(
                "Check the axes: the file does not say what they all are. If the one called trial "
                "is not, write time there, or a number to pick one place on it."
            )
    elif not any(axes):
        reading.caveats.append(ROWS_AS_STIMULI)
        return reading
    spare = iter(role for role in ("stimulus", "channel") if role not in axes)
    reading.options["axes"] = None if reading.doubt else [axis or next(spare) for axis in axes]
    return reading
