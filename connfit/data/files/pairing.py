"""Two layers into a data set: the same stimuli, in one order, with every loss reported."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from connfit._validation import check_choice
from connfit.data.dataset import OUTPUT_KINDS, Dataset
from connfit.data.files import gaps, names
from connfit.data.files.assembly import RENAMED, one_group_each, renamed
from connfit.data.files.layer import Layer
from connfit.data.files.matching import by_name, by_position, without_row_numbers
from connfit.data.files.matrices import check_not_matrix
from connfit.data.files.opening import Paths
from connfit.data.files.options import MAX_STIMULI, Options, check_size
from connfit.data.files.reading import (
    check_ignored,
    combined,
    read_files,
    two_columns,
    with_aliases,
)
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
    aliases: str | Path | Mapping[str, str] | None = None,
    onsets: Paths | None = None,
) -> Dataset:
    """Load an input and an output population. docs/reading.md describes the options.

    Named stimuli come back sorted by name, so that no result depends on the order of the rows.

    Args:
        input, output: a path, a pattern with ``*``, or a list. Both may be the same file.
        output_kind: ``responses``, ``similarity``, or ``dissimilarity`` (squared Euclidean).
        options: how to read both layers; ``input_options`` and ``output_options`` add to it.
        match: ``auto`` matches stimuli by name and forgives letter case and leading zeros,
            ``exact`` does not forgive them, and ``position`` ignores the names.
        missing: for a channel with no trial of a stimulus: ``error``, ``drop_channels``,
            ``drop_stimuli`` or ``zero``.
        stimulus_groups: a table with a header and two columns: stimulus, then group.
        aliases: a mapping, or a table with a header and two columns: a name of a stimulus or
            channel as the files spell it, then the name to use.
        onsets: for continuous recordings, a table of the onsets and their stimuli.
    """
    if input is None or output is None:
        raise InputError("data=files needs both layers: add data.input=FILE data.output=FILE.")
    check_choice("data.output_kind", output_kind, OUTPUT_KINDS)
    check_choice("data.match", match, ("auto", "exact", "position"))
    check_choice("data.missing", missing, gaps.POLICIES)
    matrix = output_kind != "responses"
    shared = {"aliases": aliases, "onsets": onsets}
    reading = with_aliases(Options.of("data.input_options.", shared, options, input_options))
    other = with_aliases(Options.of("data.output_options.", shared, options, output_options))
    files = read_files(input, reading, "responses")
    output_files = read_files(output, other, output_kind)
    both = [*files.values(), *output_files.values()]
    check_ignored(reading, both if reading.ignore == other.ignore else files.values())
    check_ignored(other, both if reading.ignore == other.ignore else output_files.values())
    first, second = combined(files, match), combined(output_files, match)
    check_not_matrix(first, "The input must be responses, since the circuit acts on its channels.")
    if not matrix:
        check_not_matrix(
            second, "Set data.output_kind=similarity or data.output_kind=dissimilarity."
        )

    if match == "auto":
        first, second = without_row_numbers([first, second])
    named = match != "position" and first.stimuli is not None and second.stimuli is not None
    rows, notes = by_name(first, second, match) if named else by_position(first, second)
    labels = first.stimuli or second.stimuli
    stimuli = [labels[i] if labels else str(i + 1) for i in rows[0]]
    check_size(first.source, len(stimuli), MAX_STIMULI, "stimuli")
    groups = _groups(stimuli, (first, second), rows, stimulus_groups, reading)
    layers = [_at(first, rows[0], stimuli, False), _at(second, rows[1], stimuli, matrix)]
    layers, kept = _without_gaps(layers, missing, matrix, notes)
    first, second = layers
    if (reading.aliases or other.aliases) and RENAMED not in " ".join(first.notes + second.notes):
        notes.append(
            "The aliases renamed nothing. Their first column holds the names in the files."
        )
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
        input_groups=first.channel_groups,
        input_identities=first.identities,
        output_identities=second.identities,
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
        missing = gaps.gaps(layers[1])
        dropped |= gaps.incomplete(missing & ~empty if matrix else missing, matrix)
    if dropped.all():
        raise InputError(
            "Every stimulus lacks values in some channel. Set data.missing=drop_channels or zero."
        )
    for found, reason in (
        (empty, "no values in a layer"),
        (
            dropped & ~empty,
            "a wholly missing channel or pair" if matrix else "a wholly missing channel",
        ),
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
            if found := layer.stimulus_groups:
                return [found[(layer.stimuli or list(found))[i]] for i in places]
        return None
    table = two_columns(path, reading, "stimulus and group")
    groups = one_group_each(
        str(path), renamed(table.labels(0), reading.aliases, []), table.labels(1)
    )
    same = names.match(list(groups), stimuli)
    if lacking := [name for name in stimuli if name not in same]:
        raise InputError(
            f"{path} gives no group for {names.listed(lacking)}. Add them below its header row."
        )
    return [groups[same[name]] for name in stimuli]
