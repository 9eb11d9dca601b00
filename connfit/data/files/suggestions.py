"""What a file holds, and the options that its names and shapes suggest. Loading never uses them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from connfit.data.files.arrays import implied_axes, name_lists
from connfit.data.files.containers import CONTAINERS, Variable, variables
from connfit.data.files.grid import EXCEL, read_grid, sheet_names
from connfit.data.files.metadata import suspects
from connfit.data.files.names import listed, suggests
from connfit.data.files.options import Options
from connfit.data.files.reading import opened
from connfit.data.files.table import Table

_MOST = 12


@dataclass
class Reading:
    """One way to read a file. ``layers`` has a ``where`` for each layer, if it holds both."""

    options: dict[str, Any]
    kind: str = "responses"
    layers: list[str] = field(default_factory=list)
    caveat: str = ""


def survey(path: Path, options: Options) -> tuple[list[str], list[Reading]]:
    """Lines that describe the file, and its likely readings."""
    with opened(path):
        if path.suffix.lower() in CONTAINERS:
            return _survey_arrays(variables(path), options)
        lines, base = [], {}
        if path.suffix.lower() in EXCEL:
            sheets = sheet_names(path)
            if len(sheets) > 1:
                base = {"sheet": options.sheet or sheets[0]}
                options = replace(options, sheet=base["sheet"])
                lines = [f"Sheets: {listed(sheets, 30)}. Shown: {options.sheet!r}."]
        table = Table(read_grid(path, options))
        reading = _table_reading(table)
        reading.options = base | reading.options
        return lines + _describe(table), [reading]


def _describe(table: Table) -> list[str]:
    lines = [f"{len(table.cells):,} rows × {len(table.header):,} columns", *table.notes]
    for i, name in enumerate(table.header[:_MOST]):
        values, distinct = table.grid.numbers(table.cells[:, i]), dict.fromkeys(table.texts(i))
        if values is None or len(distinct) <= 9 or np.isnan(values).all():
            content = (
                f"{len(distinct)} different: {listed(distinct, 9 if len(distinct) <= 9 else 4)}"
            )
        else:
            content = f"numbers from {np.nanmin(values):.3g} to {np.nanmax(values):.3g}"
            content += f", {np.isnan(values).sum()} missing" if np.isnan(values).any() else ""
        lines.append(f"  {name or '(no name)'}: {content}")
    return lines + [f"  and {len(table.header) - _MOST:,} more columns"] * (
        len(table.header) > _MOST
    )


def _table_reading(table: Table) -> Reading:
    header = table.header
    numbers = {name: table.grid.numbers(table.cells[:, i]) for i, name in enumerate(header)}
    texts = [name for name in header if numbers[name] is None]
    numeric = {name: values for name, values in numbers.items() if values is not None}
    doubtful = (
        dict(suspects(list(numeric), np.column_stack(list(numeric.values())))) if numeric else {}
    )
    plain = [name for name in header if name and not any(map(str.isdigit, name))]
    labels = [
        name
        for name in header
        if name in texts or name in doubtful or (name in plain and suggests(name, "channel"))
    ]
    measured = [name for name in header if name and name not in labels]
    if set(header[1:]) == set(table.texts(0)):
        hollow = all(
            not table.grid.number(table.cells[i, header.index(name)])
            for i, name in enumerate(table.texts(0))
        )
        return Reading({}, "dissimilarity" if hollow else "similarity")
    if (
        header[0] in plain
        and suggests(header[0], "channel")
        and len(measured) > 1
        and not any(suggests(name, "stimulus") for name in labels if name in plain)
    ):
        return Reading(
            {"axes": ["channel", "stimulus"]} | ({"ignore": texts[1:]} if texts[1:] else {})
        )
    labels = [name for name in labels if name]
    if len(labels) < 2:
        return Reading({})

    def take(kind: str, fallback: bool) -> str | None:
        found = [name for name in labels if suggests(name, kind)]
        found.sort(
            key=lambda name: (len(set(table.texts(header.index(name)))) <= 2, name not in texts)
        )
        found = found or [name for name in labels if fallback and name in texts]
        return labels.pop(labels.index(found[0])) if found else None

    reading = Reading(
        {
            "stimulus": take("stimulus", header[0] in texts or len(measured) == 1),
            "trial": take("trial", False),
        }
    )
    long = len(measured) == 1
    if long:
        reading.options |= {"channel": take("channel", True), "value": measured[0]}
    keys = [
        table.texts(header.index(name))
        for role, name in reading.options.items()
        if name and role != "value"
    ]
    rows = list(zip(*keys, strict=True))
    conditions, ignored = [], []
    for name in labels:
        values = table.texts(header.index(name))
        levels = list(dict.fromkeys(values))
        if len(set(zip(rows, values, strict=False))) == len(set(rows)):
            ignored.append(name)
        elif len(levels) == 2 and name in texts and not reading.layers:
            reading.layers = [f"{name}={level}" for level in levels]
            reading.caveat = (
                f"This takes {levels[0]} for the input and {levels[1]} for the output: swap them "
                "if need be."
            )
        else:
            conditions.append(f"{name}={levels[0]}")
            reading.caveat = (
                f"This takes one {name}. To take them all as stimuli, add {name} to a list in the "
                "stimulus option."
            )
    reading.layers = [";".join([layer, *conditions]) for layer in reading.layers]
    reading.options |= {
        "where": None if reading.layers else ";".join(conditions),
        "ignore": None if long else ignored,
    }
    reading.options = {key: value for key, value in reading.options.items() if value}
    return reading


def _survey_arrays(
    content: dict[str, Variable], options: Options
) -> tuple[list[str], list[Reading]]:
    lines = [
        f"  {name}: {' × '.join(map(str, v.shape)) or 'one value'}, {v.kind}"
        for name, v in content.items()
    ]
    arrays = [
        name
        for name, v in content.items()
        if v.kind == "numbers" and len(v.shape) in (2, 3) and min(v.shape) > 1
    ]
    arrays = (
        [options.variable]
        if options.variable in content
        else sorted(arrays, key=lambda name: -content[name].size)
    )
    return lines, [_array_reading(name, content) for name in arrays[:6]]


def _array_reading(name: str, content: dict[str, Variable]) -> Reading:
    variable = content[name]
    reading, shape = Reading({"variable": name} if len(content) > 1 else {}), variable.shape
    axes = list(implied_axes(shape, None, "similarity"))
    if axes and len(set(shape)) < len(shape) and variable.size < 10**8:
        matrices = np.moveaxis(
            variable.load(), [i for i, x in enumerate(axes) if x == "stimulus"], [-2, -1]
        )
        if np.allclose(matrices, matrices.swapaxes(-1, -2), equal_nan=True):
            hollow = not np.nan_to_num(matrices.diagonal(axis1=-2, axis2=-1)).any()
            reading.kind, reading.options["axes"] = (
                "dissimilarity" if hollow else "similarity",
                axes,
            )
            return reading
    axes = [""] * len(shape)
    for role in ("stimulus", "channel"):
        for other, names in name_lists(content).items():
            if suggests(other, role) and shape.count(names.size) == 1 and role not in axes:
                axes[shape.index(names.size)], reading.options[f"{role}_names"] = role, other
    if axes.count("") > 1 or len(shape) == 3:
        reading.caveat = "Check the axes: the file does not say what they all are."
        reading.caveat += (
            " If the one called trial is not, put a number there to pick one place on it."
            * (len(shape) == 3)
        )
    if len(shape) == 3:
        axes[min((i for i, axis in enumerate(axes) if not axis), key=shape.__getitem__)] = "trial"
    spare = iter(role for role in ("stimulus", "channel") if role not in axes)
    reading.options["axes"] = [axis or next(spare) for axis in axes]
    return reading
