"""Two layers into a data set: the same stimuli, in one order, with every loss reported."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from connfit._checks import check_choice
from connfit.data import names
from connfit.data.dataset import LAYERS, Dataset
from connfit.data.layer import KINDS, Layer
from connfit.errors import InputError
from connfit.io import gaps
from connfit.io.assembly import RENAMED, one_group_each, renamed
from connfit.io.matching import matched
from connfit.io.matrices import check_not_matrix
from connfit.io.opening import Paths, expanded
from connfit.io.options import MAX_STIMULI, Options, check_size
from connfit.io.population import combined
from connfit.io.reading import (
    check_ignored,
    issue_warnings,
    read_files,
    two_columns,
    with_aliases,
)


def load_files(
    input: Paths | None = None,
    output: Paths | None = None,
    *,
    input_kind: str = "responses",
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
        input_kind, output_kind: ``responses``, ``similarity``, or ``dissimilarity`` (squared
            Euclidean distances).
        options: how to read both layers; ``input_options`` and ``output_options`` add to it.
        match: ``auto`` matches stimuli by name and forgives letter case and leading zeros,
            ``exact`` does not forgive them, and ``position`` ignores the names.
        missing: for a channel with no trial of a stimulus: ``error``, ``drop_channels``,
            ``drop_stimuli`` or ``zero``. It is no error if a whole animal lacks a stimulus.
        stimulus_groups: a table with a header and two columns: stimulus, then group.
        aliases: a mapping, or a table with a header and two columns: a name of a stimulus or
            channel as the files spell it, then the name to use.
        onsets: for continuous recordings, a table of the onsets and their stimuli.
    """
    if input is None or output is None:
        raise InputError("data=files needs both layers: add data.input=FILE data.output=FILE.")
    check_choice("data.match", match, ("auto", "exact", "position"))
    check_choice("data.missing", missing, gaps.POLICIES)
    shared = {"aliases": aliases, "onsets": onsets}
    readings, files = [], []
    for side, paths, kind, own in (
        ("input", input, input_kind, input_options),
        ("output", output, output_kind, output_options),
    ):
        check_choice(f"data.{side}_kind", kind, KINDS)
        readings.append(with_aliases(Options.of(f"data.{side}_options.", shared, options, own)))
        files.append(read_files(paths, readings[-1], kind))
    for ours, theirs in ((0, 1), (1, 0)):
        # What both layers ignore needs to be in only one of them.
        found = {x for layer in files[theirs].values() for x in layer.ignored}
        check_ignored(readings[ours], files[ours].values(), found)
    first, second = (combined(parts, match) for parts in files)
    for side, layer in zip(LAYERS, (first, second), strict=True):
        if not layer.is_matrix:
            remedy = f"Set data.{side}_kind=similarity or data.{side}_kind=dissimilarity."
            check_not_matrix(layer, remedy)
    layers, notes = matched(first, second, match)
    check_size(first.source, layers[0].values.shape[1], MAX_STIMULI, "stimuli")
    first, second = gaps.apply_policy(layers, missing, notes)
    notes = [*first.notes, *second.notes, *notes]
    if any(reading.aliases for reading in readings) and RENAMED not in " ".join(notes):
        notes.append(
            "The aliases renamed nothing. Their first column holds the names in the files."
        )
    stems = dict.fromkeys(expanded(paths)[0].stem for paths in (input, output))
    return Dataset(
        first.values,
        second.values,
        name=str(name or "→".join(stems)),
        input_kind=input_kind,
        output_kind=output_kind,
        stimuli=first.stimuli or (),
        input_channels=first.channels or (),
        output_channels=second.channels or (),
        stimulus_groups=_groups((first, second), stimulus_groups, readings[0]),
        output_groups=second.groups,
        input_groups=first.groups,
        input_identities=first.identities,
        output_identities=second.identities,
        notes=list(dict.fromkeys(notes)),
        warnings=issue_warnings(
            *first.warnings, *second.warnings, *_paired_by_number(first, second)
        ),
    )


def _paired_by_number(first: Layer, second: Layer) -> list[str]:
    """A warning if animals count as the same in both layers on no more than a serial number."""
    ours, theirs = (set(layer.groups or ()) for layer in (first, second))
    both = sorted(ours & theirs, key=names.natural)
    serial = ours != theirs and names.are_serial(ours | theirs)
    if not both or not (serial or all(map(names.NUMBER.fullmatch, both))):
        return []
    return [
        f"The animals {names.listed(both)} are taken to be the same in the input and the output, "
        "on their numbers alone. If each layer numbers its own animals, give them different names, "
        "as with data.options.channel_group=[date,fly]."
    ]


def _groups(layers: Sequence[Layer], path: str | Path | None, reading: Options) -> list[str] | None:
    stimuli = layers[0].stimuli or []
    if path is None:
        found = layers[0].stimulus_groups or layers[1].stimulus_groups
        return [found[name] for name in stimuli] if found else None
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
