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
from connfit.data.files.matching import by_name, by_position
from connfit.data.files.matrices import check_not_matrix
from connfit.data.files.options import MAX_STIMULI, Options, check_size
from connfit.data.files.reading import Paths, combined, opened, read_files
from connfit.data.files.table import Table
from connfit.errors import InputError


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

    named = match != "position" and first.stimuli is not None and second.stimuli is not None
    rows, notes = by_name(first, second, match) if named else by_position(first, second)
    labels = first.stimuli or second.stimuli
    stimuli = [labels[i] if labels else str(i + 1) for i in rows[0]]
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
