"""Two layers into a data set: the same stimuli, in one order, with every loss reported."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from connfit._validation import check_choice
from connfit.data.dataset import OUTPUT_KINDS, Dataset
from connfit.data.files import gaps, names
from connfit.data.files.grid import read_grid
from connfit.data.files.layer import Layer
from connfit.data.files.matrices import check_not_matrix
from connfit.data.files.options import MAX_STIMULI, Options, check_size
from connfit.data.files.reading import Paths, combined, opened, read_files
from connfit.data.files.table import Table
from connfit.errors import InputError

_TURN = "data.{}_options.axes=[channel,stimulus]"


def load_files(
    input: Paths | None = None,
    output: Paths | None = None,
    *,
    output_kind: str = "responses",
    options: Mapping[str, Any] | None = None,
    input_options: Mapping[str, Any] | None = None,
    output_options: Mapping[str, Any] | None = None,
    match: str = "auto",
    missing: str = "error",
    stimulus_groups: str | Path | None = None,
    name: str | None = None,
) -> Dataset:
    """Load an input and an output population. docs/files.md describes the formats and options.

    Named stimuli come back sorted by name, so that no result depends on the order of the rows.

    Args:
        input, output: a path, a pattern with ``*``, or a list. Both may be the same file.
        output_kind: ``responses``, ``similarity``, or ``dissimilarity`` (squared Euclidean).
        options: how to read both layers; ``input_options`` and ``output_options`` add to it.
        match: ``auto`` matches stimuli by name and forgives letter case, ``exact`` does not
            forgive it, and ``position`` ignores the names.
        missing: for a channel with no trial of a stimulus: ``error``, ``drop_channels``,
            ``drop_stimuli`` or ``zero``.
        stimulus_groups: a table with a header and two columns: stimulus, then group.
    """
    if input is None or output is None:
        raise InputError("data=files needs both layers: add data.input=FILE data.output=FILE.")
    check_choice("data.output_kind", output_kind, OUTPUT_KINDS)
    check_choice("data.match", match, ("auto", "exact", "position"))
    check_choice("data.missing", missing, gaps.POLICIES)
    matrix = output_kind != "responses"
    reading = Options.of("data.input_options.", options, input_options)
    files = read_files(input, reading, "responses")
    output_files = read_files(
        output, Options.of("data.output_options.", options, output_options), output_kind
    )
    first, second = combined(files, match), combined(output_files, match)
    check_not_matrix(first, "The input must be responses, since the circuit acts on its channels.")
    if not matrix:
        check_not_matrix(
            second, "Set data.output_kind=similarity or data.output_kind=dissimilarity."
        )

    by_name = match != "position" and first.stimuli is not None and second.stimuli is not None
    rows, notes = _by_name(first, second, match) if by_name else _by_position(first, second)
    stimuli = (
        [(first.stimuli or second.stimuli or [])[i] for i in rows[0]]
        if first.stimuli or second.stimuli
        else [str(i + 1) for i in rows[0]]
    )
    check_size(first.source, len(stimuli), MAX_STIMULI, "stimuli")
    groups = _groups(stimuli, (first, second), rows, stimulus_groups, reading)
    layers = [_at(first, rows[0], stimuli, False), _at(second, rows[1], stimuli, matrix)]
    layers, kept = _without_gaps(layers, missing, matrix, notes)
    first, second = layers
    return Dataset(
        first.values,
        second.values,
        name=str(
            name
            or "→".join(dict.fromkeys(next(iter(found)).stem for found in (files, output_files)))
        ),
        output_kind=output_kind,
        stimuli=first.stimuli or (),
        input_channels=first.channels or (),
        output_channels=second.channels or (),
        stimulus_groups=groups and [groups[i] for i in kept],
        output_groups=second.channel_groups,
        notes=list(dict.fromkeys([*first.notes, *second.notes, *notes])),
    )


def _by_name(first: Layer, second: Layer, match: str) -> tuple[list[list[int]], list[str]]:
    ours, theirs = first.stimuli or [], second.stimuli or []
    same = (
        names.match(ours, theirs)
        if match == "auto"
        else {name: name for name in set(ours) & set(theirs)}
    )
    notes = _check_orientation(first, second, len(same))
    if len(same) < 3:
        raise InputError(
            f"The layers share {len(same)} stimulus names. {first.source} has "
            f"{names.listed(ours, 3)}, and {second.source} has {names.listed(theirs, 3)}. Name "
            "them alike, or set data.match=position."
        )
    pairs = sorted(
        ((name, other) for other, name in same.items()), key=lambda pair: names.natural(pair[0])
    )
    rows = []
    for side, (layer, listed) in enumerate((("input", ours), ("output", theirs))):
        place = {name: i for i, name in enumerate(listed)}
        rows.append([place.pop(pair[side]) for pair in pairs])
        if place:
            notes.append(
                f"Dropped {len(place)} stimuli that only the {layer} has: "
                f"{names.listed(place, 100)}."
            )
        if twins := set(names.duplicates(name.casefold() for name in listed)):
            kept_apart = [name for name in listed if name.casefold() in twins]
            notes.append(
                f"The {layer}'s {names.listed(kept_apart)} differ only by case, and were kept "
                "apart."
            )
    if folded := [f"{name} = {other}" for name, other in pairs if name != other]:
        notes.append(
            f"Matched {len(folded)} stimuli regardless of letter case: {names.listed(folded, 4)}."
        )
    return rows, notes


def _check_orientation(first: Layer, second: Layer, shared: int) -> list[str]:
    """Rows are stimuli, unless the names point the other way."""

    def common(ours: Sequence[str] | None, theirs: Sequence[str] | None) -> int:
        return len(
            {name.casefold() for name in ours or ()} & {name.casefold() for name in theirs or ()}
        )

    def like_channels(labels: Sequence[str] | None) -> bool:
        return all(names.suggests(label, "channel") for label in labels or ["none"])

    both = not (first.oriented or second.oriented)
    columns = (
        common(first.channels, second.channels) if both and not like_channels(first.channels) else 0
    )
    readings = {
        _TURN.format("input"): 0 if first.oriented else common(first.channels, second.stimuli),
        _TURN.format("output"): 0 if second.oriented else common(first.stimuli, second.channels),
        "data.options.axes=[channel,stimulus]": columns,
    }
    turn, count = max(readings.items(), key=lambda reading: reading[1])
    named_like_stimuli = all(names.suggests(name, "stimulus") for name in first.stimuli or ())
    doubtful = like_channels(first.stimuli) or (
        both and all(names.suggests(n, "stimulus") for n in first.channels or ["none"])
    )
    unequal = (
        len(first.stimuli or ()) != len(second.stimuli or ())
        and len(first.channels or ()) == len(second.channels or ()) == columns
    )
    if (
        count >= 3
        and not named_like_stimuli
        and (shared < 3 or doubtful or (unequal and columns > shared))
    ):
        raise InputError(
            f"The orientation is ambiguous: {shared} row names of {first.source} and "
            f"{second.source} match, and {count} names match if stimuli are in columns. If they "
            f"are, set {turn}; if they are in rows, set data.options.axes=[stimulus,channel]."
        )
    if columns >= 3 and not named_like_stimuli:
        return [
            "The layers share their column names as well as their row names. Rows were read as "
            "stimuli; data.options.axes=[channel,stimulus] reads the columns as stimuli."
        ]
    return []


def _by_position(first: Layer, second: Layer) -> tuple[list[list[int]], list[str]]:
    a, b = first.values.shape[1:], second.values.shape[1:]
    shapes = f"{first.source} is {a[0]} × {a[1]}, and {second.source} is {b[0]} × {b[1]}."
    turns = {
        _TURN.format("input"): not first.oriented and a[1] == b[0],
        _TURN.format("output"): not second.oriented and a[0] == b[1],
        "data.options.axes=[channel,stimulus]": not (first.oriented or second.oriented)
        and a[1] == b[1],
    }
    hint = " or ".join(turn for turn, possible in turns.items() if possible)
    if a[0] != b[0]:
        remedy = (
            f"If stimuli are in columns, set {hint}."
            if hint
            else "Name the stimuli, so that they can be matched."
        )
        raise InputError(
            f"The input has {a[0]} stimuli (rows) and the output has {b[0]}: {shapes} {remedy}"
        )
    if hint:
        raise InputError(
            f"The orientation is ambiguous: {shapes} If stimuli are in rows, set "
            f"data.options.axes=[stimulus,channel]; if in columns, {hint}."
        )
    return [list(range(a[0]))] * 2, [f"The {a[0]} stimuli were matched by position, not by name."]


def _at(layer: Layer, rows: Sequence[int], stimuli: list[str], matrix: bool) -> Layer:
    values = layer.values
    if list(rows) != list(range(values.shape[1])):
        values = values[:, rows][:, :, rows] if matrix else values[:, rows]
    return replace(layer, values=values, stimuli=stimuli)


def _without_gaps(
    layers: list[Layer], policy: str, matrix: bool, notes: list[str]
) -> tuple[list[Layer], list[int]]:
    """The layers under the policy for gaps, and the stimuli that remain."""
    kinds = (False, matrix)
    layers = [
        layer if square else gaps.without_channels(layer, gaps.gaps(layer).all(axis=0), "no values")
        for layer, square in zip(layers, kinds, strict=True)
    ]
    stimuli = layers[0].stimuli or []
    empty = np.any([gaps.gaps(layer).all(axis=1) for layer in layers], axis=0)
    dropped = empty.copy()
    if policy == "drop_stimuli":
        dropped |= gaps.gaps(layers[0]).any(axis=1)
        dropped |= (gaps.gaps(layers[1])[:, ~empty] if matrix else gaps.gaps(layers[1])).any(axis=1)
    if dropped.all():
        raise InputError(
            "Every stimulus lacks values in some channel. Set data.missing=drop_channels or zero."
        )
    for found, reason in (
        (empty, "no values in a layer"),
        (dropped & ~empty, "a wholly missing channel"),
    ):
        if found.any():
            notes.append(
                f"Dropped {found.sum()} stimuli with {reason}: "
                f"{names.listed(gaps.label(stimuli, found), 100)}."
            )
    kept = np.flatnonzero(~dropped).tolist()
    return [
        gaps.resolved(_at(layer, kept, [stimuli[i] for i in kept], square), policy, square)
        for layer, square in zip(layers, kinds, strict=True)
    ], kept


def _groups(
    stimuli: list[str],
    layers: Sequence[Layer],
    rows: Sequence[Sequence[int]],
    path: str | Path | None,
    reading: Options,
) -> list[str] | None:
    if path is None:
        for layer, places in zip(layers, rows, strict=True):
            if layer.stimulus_groups and layer.stimuli:
                return [layer.stimulus_groups[layer.stimuli[i]] for i in places]
        return None
    path = Path(path).expanduser()
    with opened(path):
        table = Table(
            read_grid(path, Options(header=True, encoding=reading.encoding, prefix="data.options."))
        )
    if len(table.header) != 2:
        raise InputError(
            f"{path} has {len(table.header)} columns. Give two, under a header: stimulus and group."
        )
    table.options = replace(table.options, group=table.header[1])
    groups = table.groups("group", table.labels([0])) or {}
    same = names.match(list(groups), stimuli)
    if lacking := [name for name in stimuli if name not in same]:
        raise InputError(
            f"{path} gives no group for {names.listed(lacking)}. Add them below its header row."
        )
    return [groups[same[name]] for name in stimuli]
