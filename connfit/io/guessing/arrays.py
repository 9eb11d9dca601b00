"""What a file of arrays holds, and what its axes seem to be."""

from itertools import product
from pathlib import Path

import numpy as np

from connfit.data.names import suggests, words
from connfit.io.arrays import implied_axes, is_condensed
from connfit.io.containers import variables
from connfit.io.guessing import reading as advice
from connfit.io.guessing.reading import Reading
from connfit.io.lists import Content, name_lists
from connfit.io.matrices import diagonal_kind, n_from_pairs
from connfit.io.options import Options
from connfit.io.recordings.dispatch import matching
from connfit.io.recordings.sources import is_suite2p, kilosort_units

_MOST = 40
_SQUARED = "Check this guess: the distances are squared. If they are plain, add measure=euclidean."
_LONG = 1000  # an axis longer than this, and far longer than the other, is probably time


def survey_arrays(path: Path, options: Options) -> tuple[list[str], list[Reading]]:
    content = variables(path)
    lines = [
        f"  {name}: {' × '.join(map(str, v.shape)) or 'one value'}, {v.kind}"
        for name, v in content.items()
    ]
    if len(lines) > _MOST:
        lines[_MOST:] = [f"  and {len(lines) - _MOST:,} more"]
    if is_suite2p(path, content) or kilosort_units(path):
        program = "Kilosort" if kilosort_units(path) else "suite2p"
        reading = _timed(Reading({}, doubt="" if options.onsets else advice.NEEDS_ONSETS), options)
        return [*lines, f"It is {program}'s output."], [reading]
    arrays = [name for name, x in content.items() if x.is_array or _is_pairs(name, content)]
    arrays = [x for x in arrays if x.rpartition(".")[0] not in arrays and "descriptors/" not in x]
    arrays.sort(key=lambda name: -content[name].size)
    if options.variable:
        arrays = [x for x in matching(options.variable, content)[:1] if x in content] or arrays
    return lines, [_reading(name, content, options) for name in arrays[:6]]


def _is_pairs(name: str, content: Content) -> bool:
    """Whether its form fits a condensed matrix, and its name or the names beside it agree."""
    variable = content[name]
    if variable.kind != "numbers" or not is_condensed(name, content, "dissimilarity"):
        return False
    n = n_from_pairs(variable.size if variable.is_vector else variable.shape[1])
    last = name.rpartition(".")[2]
    named = any(word.startswith(("rdm", "dist", "pdist", "dissim")) for word in words(last))
    sizes = {x.size for x in name_lists(content).values()}
    fitting = n in sizes and not any(x in sizes for x in variable.shape[-1:])
    return bool(n) and (named or fitting or (variable.is_vector and len(content) == 1))


def _timed(reading: Reading, options: Options) -> Reading:
    if not options.window:
        reading.options["window"] = [0, 1]
        reading.caveats.append(advice.EXAMPLE_WINDOW)
    return reading


def _reading(name: str, content: Content, options: Options) -> Reading:
    variable = content[name]
    reading, shape = Reading({"variable": name} if len(content) > 1 else {}), variable.shape
    if _is_pairs(name, content):
        reading.kind = "dissimilarity"
        if "dissimilarity_measure" not in content and not options.measure:
            reading.caveats.append(_SQUARED)
        return reading
    if options.onsets or "time" in options.axes:
        if len(shape) == 2 and not options.axes:
            reading.options["axes"] = ["time", "channel"][:: 1 if shape[0] > shape[1] else -1]
            reading.caveats.append("Check this guess: the longer axis is time.")
        return _timed(reading, options)
    square = implied_axes(name, content, Options(), "similarity")
    if square.count("stimulus") == 2 and variable.size < 10**8:
        places = [i for i, axis in enumerate(square) if axis == "stimulus"]
        matrices = np.moveaxis(variable.load(), places, [-2, -1])
        if np.allclose(matrices, matrices.swapaxes(-1, -2), equal_nan=True):
            reading.kind = "similarity" if diagonal_kind(matrices) == "high" else "dissimilarity"
            reading.options["axes"] = list(square)
            return reading
    if name == "measurements" and not options.axes:
        return _timed(reading, options) if len(shape) == 3 else reading
    if options.axes or len(shape) not in (2, 3):
        return reading
    return _with_axes(reading, name, content)


def _with_axes(reading: Reading, name: str, content: Content) -> Reading:
    """An axis takes the role of a list of names that fits it alone. Trials are the shortest."""
    shape, uneven = content[name].shape, content[name].uneven
    axes = ["trial" if i == uneven and len(shape) == 3 else "" for i in range(len(shape))]
    for role, (other, names) in product(("stimulus", "channel"), name_lists(content).items()):
        fits = [i for i, n in enumerate(shape) if n == names.size and not axes[i]]
        if suggests(other, role) and len(fits) == 1 and role not in axes:
            axes[fits[0]], reading.options[f"{role}_names"] = role, other
    if len(shape) == 2 and "stimulus" not in axes and max(shape) > max(_LONG, 5 * min(shape)):
        reading.doubt = (
            f"If the long axis of {name} is time, add onsets=FILE and rate=SAMPLES_PER_SECOND. If "
            "it is channels, add axes=[stimulus,channel] or axes=[channel,stimulus]."
        )
    if len(shape) == 3 and not {"trial", "stimulus"} <= set(axes):
        if "trial" not in axes:
            axes[min((n, i) for i, n in enumerate(shape) if not axes[i])[1]] = "trial"
        reading.caveats.append(
            "Check the axes: the file does not say what they all are. If the one called trial is "
            "not, write time there, or a number to pick one place on it."
        )
    if any(axes):
        spare = (role for role in ("stimulus", "channel") if role not in axes)
        reading.options["axes"] = [axis or next(spare) for axis in axes]
    else:
        reading.caveats.append(advice.ROWS_AS_STIMULI)
    return reading
