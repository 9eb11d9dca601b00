"""Two layers into a data set: the same stimuli, in one order, with every loss reported."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from connfit._arrays import Mask
from connfit._checks import check_choice
from connfit.data import names
from connfit.data.dataset import Dataset, not_presented
from connfit.data.layer import KINDS, align
from connfit.data.limits import MAX_STIMULI
from connfit.errors import InputError
from connfit.io.assembly import RENAMED, FileLayer, one_group_each, renamed
from connfit.io.matrices import check_not_matrix
from connfit.io.options import Doubt, Options, check_size
from connfit.io.population import combined, without_row_numbers
from connfit.io.reading import (
    Paths,
    check_ignored,
    expanded,
    issue_warnings,
    read_parts,
    two_columns,
    with_aliases,
)

_MISSING_POLICIES = ("error", "drop_channels", "drop_stimuli", "zero")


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
    """Load an input and an output population that were recorded for the same stimuli.

    This is what ``data=files`` calls. ``connfit inspect INPUT OUTPUT`` suggests the arguments.

    Args:
        input: The input's file, a pattern with ``*``, or a list of files.
        output: The same for the output. Both layers may be in one file.
        input_kind: ``responses``, ``similarity`` (inner products) or ``dissimilarity``
            (distances, of the kind that the option ``measure`` names).
        output_kind: The same for the output.
        options: How to read both layers, as in ``{"stimulus": "odour", "trial": "repeat"}``.
            The manual's page "Reading options" lists them all.
        input_options: Options for the input alone. ``where``, ``ignore``, ``keep`` and
            ``aliases`` add to the shared ones, and others replace them.
        output_options: The same for the output.
        match: How stimuli are paired. ``auto`` goes by name and forgives letter case and padding
            zeros, ``exact`` does not forgive them, and ``position`` goes by the order of the rows.
        missing: What to do if a channel has no trial of a stimulus: ``error``,
            ``drop_channels``, ``drop_stimuli`` or ``zero``. It is no error if a whole animal lacks
            a stimulus.
        stimulus_groups: A table with a header and two columns: a stimulus, then its group.
        name: What runs and reports call the data. By default, the files' names.
        aliases: A mapping, or a table with a header and two columns: a name of a stimulus or a
            channel as the files spell it, then the name to use.
        onsets: For continuous recordings, a table of the onsets and their stimuli.

    Returns:
        The data set, with the stimuli that both layers have. Named stimuli are sorted by name, so
        that no result depends on the order of the rows. Its ``notes`` say what reading did, and
        its ``warnings`` which stimuli were dropped and what to check.

    Raises:
        InputError: If a file cannot be read, or can be read in more than one way. The message
            names the setting that settles it.

    Example:
        ::

            data = load_files(
                "rates.csv",
                "rates.csv",
                options={"stimulus": "odour", "channel": "glomerulus", "value": "rate"},
                input_options={"where": "cell_type=ORN"},
                output_options={"where": "cell_type=PN"},
            )
    """
    if input is None or output is None:
        raise InputError("data=files needs both layers: add data.input=FILE data.output=FILE.")
    check_choice("data.match", match, ("auto", "exact", "position"))
    check_choice("data.missing", missing, _MISSING_POLICIES)
    check_choice("data.input_kind", input_kind, KINDS)
    check_choice("data.output_kind", output_kind, KINDS)
    shared = {"aliases": aliases, "onsets": onsets}
    for_input = with_aliases(Options.of("data.input_options.", shared, options, input_options))
    for_output = with_aliases(Options.of("data.output_options.", shared, options, output_options))

    input_parts = read_parts(input, for_input, input_kind)
    output_parts = read_parts(output, for_output, output_kind)
    # What both layers ignore needs to be in only one of them.
    all_parts = [*input_parts.values(), *output_parts.values()]
    ignored = {entry for part in all_parts for entry in part.ignored}
    check_ignored(for_input, list(input_parts.values()), ignored)
    check_ignored(for_output, list(output_parts.values()), ignored)
    first = combined(input_parts, for_input, match)
    second = combined(output_parts, for_output, match)
    for layer, reading in ((first, for_input), (second, for_output)):
        if not layer.is_matrix:
            check_not_matrix(layer, reading.kind_setting)

    notes: list[str] = []
    losses: list[str] = []
    first, second = _matched(first, second, match, notes, losses)
    check_size(first.source, len(first.stimuli), MAX_STIMULI, "stimuli")
    first, second = _without_gaps([first, second], missing, losses)
    first, second = _paired_animals(first, second, for_input, for_output)
    notes = list(dict.fromkeys([*first.notes, *second.notes, *notes]))
    if (for_input.aliases or for_output.aliases) and RENAMED not in " ".join(notes):
        notes.append(
            "The aliases renamed nothing. Their first column holds the names in the files."
        )
    warnings = [*losses, *first.warnings, *second.warnings]
    issue_warnings(warnings)

    input_files, output_files = expanded(input), expanded(output)
    return Dataset(
        first.values,
        second.values,
        name=str(name or "→".join(dict.fromkeys([input_files[0].stem, output_files[0].stem]))),
        description=(
            f"{_named(input_files, for_input)} (the input) and "
            f"{_named(output_files, for_output)} (the output)"
        ),
        input_kind=input_kind,
        output_kind=output_kind,
        input_measure=first.measure,
        output_measure=second.measure,
        stimuli=first.stimuli,
        stimulus_groups=_stimulus_groups(first, second, stimulus_groups, for_input),
        input_channels=first.channels,
        output_channels=second.channels,
        input_groups=first.groups,
        output_groups=second.groups,
        input_identities=first.identities,
        output_identities=second.identities,
        notes=notes,
        warnings=list(dict.fromkeys(warnings)),
    )


def _named(files: Sequence[Path], options: Options) -> str:
    """A layer's files and what was picked from them, for a sentence."""
    named = files[0].name if len(files) == 1 else f"{len(files)} files such as {files[0].name}"
    if options.variable:
        named = f"the variable {options.variable} of {named}"
    elif options.sheet:
        named = f"the sheet {options.sheet} of {named}"
    if options.where:
        conditions = (f"{key}={'|'.join(values)}" for key, values in options.where.items())
        named += f", with {' and '.join(conditions)}"
    return named


def _paired_animals(
    first: FileLayer, second: FileLayer, for_input: Options, for_output: Options
) -> tuple[FileLayer, FileLayer]:
    """Animals with one name in both layers are the same, unless each layer numbers its own."""
    in_input, in_output = set(first.group_names), set(second.group_names)
    in_both = sorted(in_input & in_output, key=names.natural)
    are_bare_numbers = all(map(names.NUMBER.fullmatch, in_both))
    are_serial = names.are_serial(in_input | in_output)
    if not in_both or not (are_bare_numbers or are_serial):
        return first, second
    answers = {for_input.same_animals, for_output.same_animals} - {None}
    if False in answers:
        return _with_own_animals(first, "input"), _with_own_animals(second, "output")
    # The same list of names such as fly1 and fly2 in both layers is evidence enough.
    if not answers and (are_bare_numbers or in_input != in_output):
        raise Doubt(
            f"The animals {names.listed(in_both)} have the same numbers in the input and the "
            "output.",
            advice="If they are the same animals, set data.options.same_animals=true. If each "
            "layer numbers its own, set data.options.same_animals=false.",
        )
    return first, second


def _with_own_animals(layer: FileLayer, role: str) -> FileLayer:
    return replace(layer, groups=[f"{group} ({role})" for group in layer.groups or ()])


def _stimulus_groups(
    first: FileLayer, second: FileLayer, path: str | Path | None, options: Options
) -> list[str] | None:
    """The group of each stimulus: from a table of its own, or else from either layer's file."""
    stimuli = first.stimuli
    if path is None:
        group_of = first.stimulus_groups or second.stimulus_groups
        return [group_of[name] for name in stimuli] if group_of else None
    table = two_columns(path, options, "stimulus and group")
    listed_names = renamed(table.labels(0), options.aliases, [])
    group_of = one_group_each(str(path), listed_names, table.labels(1))
    listed_as = names.match(list(group_of), stimuli)
    lacking = [name for name in stimuli if name not in listed_as]
    if lacking:
        raise InputError(
            f"{path} gives no group for {names.listed(lacking)}. Add them below its header row."
        )
    return [group_of[listed_as[name]] for name in stimuli]


# Which input stimulus is which output stimulus


def _matched(
    first: FileLayer, second: FileLayer, match: str, notes: list[str], losses: list[str]
) -> tuple[FileLayer, FileLayer]:
    """Both layers with the stimuli that they share, in one order and under one name.

    What was done is added to ``notes``, and the stimuli that were dropped to ``losses``.
    """
    if in_neither := [
        name for name in dict.fromkeys(first.empty_rows) if name in second.empty_rows
    ]:
        which = names.listed(in_neither, 100)
        rows = names.counted(len(in_neither), "row")
        losses.append(f"Dropped {rows} with no values in either layer: {which}.")
    if match == "auto":
        first, second = without_row_numbers([first, second])
    if match == "position" or not (first.stimuli and second.stimuli):
        _check_shapes(first, second)
        _check_none_shifted(first, second)
        if match != "position":
            _check_both_unnamed(first, second)
        count = first.values.shape[1]
        stimuli = first.stimuli or second.stimuli or [str(i + 1) for i in range(count)]
        if first.numbered and second.stimuli and not second.numbered:
            stimuli = second.stimuli
        notes.append(f"The {count} stimuli were matched by position, not by name.")
        return first.with_names(stimuli), second.with_names(stimuli)

    _check_orientation(first, second)
    by_name = sorted(enumerate(first.stimuli), key=lambda entry: names.natural(entry[1]))
    first = first.with_stimuli([row for row, _ in by_name])
    remedy = "Name them alike, list other names in data.aliases, or set data.match=position."
    first_rows, second_rows, dropped, respelt = align(first, second, remedy, match == "exact")
    if first.numbered and second.numbered:
        notes.append(
            f"The {len(first_rows)} stimuli have only row numbers, and were matched by position."
        )
    notes += respelt
    losses += dropped
    first, second = first.with_stimuli(first_rows), second.with_stimuli(second_rows)
    return first.with_names(first.stimuli), second.with_names(first.stimuli)


def _check_none_shifted(first: FileLayer, second: FileLayer) -> None:
    """Two tables that each lost another empty row are equally long, but no longer in step."""
    if first.empty_rows and second.empty_rows and first.empty_rows != second.empty_rows:
        raise InputError(
            f"{first.source} has no values for {names.listed(first.empty_rows)}, and "
            f"{second.source} has none for {names.listed(second.empty_rows)}, so their rows cannot "
            "be paired by position. If those are stimuli, write NaN in their cells; if not, remove "
            "them."
        )


def _check_both_unnamed(first: FileLayer, second: FileLayer) -> None:
    """Nothing says that a file without names lists the stimuli in the order of one with names."""
    for layer, other in ((first, second), (second, first)):
        role = "output" if layer is first else "input"
        if layer.stimuli and not names.are_row_numbers(layer.stimuli):
            finding = f"{layer.source} names its stimuli, and {other.source} does not."
        elif other.has_unread_names:
            finding = (
                f"{other.source} seems to name its stimuli in a MATLAB object, which connfit "
                "cannot read. Save the names with cellstr."
            )
        else:
            continue
        raise Doubt(
            finding,
            advice="If both list the same stimuli in the same order, set data.match=position. If "
            f"not, give the names in order as data.{role}_options.stimulus_names, which may be a "
            "list or a text file.",
        )


class _Turn(NamedTuple):
    """Reading the stimuli of the input, the output or both from columns instead of rows."""

    input: bool
    output: bool
    setting: str


_TURNS = (
    _Turn(True, False, "data.input_options.axes=[channel,stimulus]"),
    _Turn(False, True, "data.output_options.axes=[channel,stimulus]"),
    _Turn(True, True, "data.options.axes=[channel,stimulus]"),
)


def _possible_turns(first: FileLayer, second: FileLayer) -> list[_Turn]:
    """Only a layer whose orientation was left unsaid can be turned."""
    return [
        turn
        for turn in _TURNS
        if not (turn.input and first.oriented) and not (turn.output and second.oriented)
    ]


def _count_shared(first_names: Sequence[str], second_names: Sequence[str]) -> int:
    def folded(labels: Sequence[str]) -> set[str]:
        return {names.unpadded(name.casefold()) for name in labels}

    return len(folded(first_names) & folded(second_names))


def _check_orientation(first: FileLayer, second: FileLayer) -> None:
    """Rows are stimuli, unless the names of the columns could as well be."""

    def n_shared_after(turn: _Turn) -> int:
        if turn.input and turn.output and _all_like(first.channels, "channel"):
            return 0
        return _count_shared(
            first.channels if turn.input else first.stimuli,
            second.channels if turn.output else second.stimuli,
        )

    turn = max(_possible_turns(first, second), key=n_shared_after, default=None)
    if turn is None or n_shared_after(turn) < 3 or _all_like(first.stimuli, "stimulus"):
        return
    n_as_read, n_turned = _count_shared(first.stimuli, second.stimuli), n_shared_after(turn)
    rows_may_be_stimuli = n_as_read >= 3 and not _all_like(first.stimuli, "channel")
    if rows_may_be_stimuli and _columns_are_numbered(first, second, n_as_read, n_turned):
        return
    raise Doubt(
        f"The orientation is ambiguous: {n_as_read} row names of {first.source} and "
        f"{second.source} match, and {n_turned} names match if stimuli are in columns.",
        remedy={"options": {"axes": ["stimulus", "channel"]}} if rows_may_be_stimuli else None,
        advice=f"If they are, set {turn.setting}; if they are in rows, set "
        "data.options.axes=[stimulus,channel], or head the first column 'stimulus'.",
    )


def _columns_are_numbered(
    first: FileLayer, second: FileLayer, n_shared_rows: int, n_shared_columns: int
) -> bool:
    """Whether the columns are channels that match only because both layers count them alike."""
    stem = _common_stem(first.channels)
    # Numbers that do not count, such as 0, 45 and 90, may be stimuli.
    if stem is None or (not stem and names.count_start(first.channels) is None):
        return False
    all_columns_shared = len(first.channels) == len(second.channels) == n_shared_columns
    rows_differ = len(first.stimuli) != len(second.stimuli) and n_shared_columns > n_shared_rows
    return not (_all_like(first.channels, "stimulus") or (all_columns_shared and rows_differ))


def _all_like(labels: Sequence[str], kind: str) -> bool:
    return bool(labels) and all(names.suggests(label, kind) for label in labels)


def _common_stem(labels: Sequence[str]) -> str | None:
    """What is left of names that differ only by their numbers; None for other names."""
    stems = {re.sub(r"[\d\W_]", "", label).lower() for label in labels}
    return stems.pop() if len(stems) == 1 else None


def _check_shapes(first: FileLayer, second: FileLayer) -> None:
    """Rows can be paired by position only if no other axes could be."""
    _, first_rows, first_columns = first.values.shape
    _, second_rows, second_columns = second.values.shape
    shapes = (
        f"{first.source} is {first_rows} × {first_columns}, and {second.source} is "
        f"{second_rows} × {second_columns}."
    )
    fitting = " or ".join(
        turn.setting
        for turn in _possible_turns(first, second)
        if (first_columns if turn.input else first_rows)
        == (second_columns if turn.output else second_rows)
    )
    if first_rows != second_rows:
        remedy = "Name the stimuli in both."
        if fitting:
            remedy = f"If stimuli are in columns, set {fitting}."
        raise InputError(
            f"The input has {first_rows} stimuli (rows) and the output has {second_rows}: "
            f"{shapes} {remedy}"
        )
    if fitting:
        raise InputError(
            f"The orientation is ambiguous: {shapes} If stimuli are in rows, set "
            f"data.options.axes=[stimulus,channel]; if in columns, {fitting}."
        )


# Gaps, where a channel has no trial at all of a stimulus


def _without_gaps(layers: list[FileLayer], policy: str, losses: list[str]) -> list[FileLayer]:
    """Two aligned layers without their empty lines, and with their gaps treated as asked."""
    layers = [
        layer if layer.is_matrix else _drop_channels(layer, layer.gaps.all(axis=0), "no values")
        for layer in layers
    ]
    is_empty = np.any([layer.gaps.all(axis=1) for layer in layers], axis=0)
    layers = _drop_stimuli(layers, is_empty, "no values in a layer", losses)
    if policy == "drop_stimuli":
        is_incomplete = np.any([_incomplete_stimuli(layer) for layer in layers], axis=0)
        layers = _drop_stimuli(layers, is_incomplete, "a wholly missing channel or pair", losses)
    return [_gaps_resolved(layer, policy) for layer in layers]


def _names_at(labels: Sequence[str] | None, chosen: Any) -> list[str]:
    """The names of the chosen stimuli or channels, or else their numbers."""
    return [labels[i] if labels else str(i + 1) for i in np.flatnonzero(chosen).tolist()]


def _drop_channels(layer: FileLayer, dropped: Any, reason: str) -> FileLayer:
    if not dropped.any():
        return layer
    if dropped.all():
        raise InputError(
            f"Every channel of {layer.source} has {reason}. Check the file, or choose another "
            "data.missing."
        )
    which = names.listed(_names_at(layer.channels, dropped))
    channels = names.counted(int(dropped.sum()), "channel")
    layer = layer.with_note(f"dropped {channels} with {reason}: {which}.")
    return layer.with_channels(np.flatnonzero(~dropped).tolist())


def _drop_stimuli(
    layers: list[FileLayer], dropped: Mask, reason: str, losses: list[str]
) -> list[FileLayer]:
    if dropped.all():
        raise InputError(
            "Every stimulus lacks values in some channel. Set data.missing=drop_channels or zero."
        )
    if dropped.any():
        which = names.listed(_names_at(layers[0].stimuli, dropped), 100)
        stimuli = names.counted(int(dropped.sum()), "stimulus", "stimuli")
        losses.append(f"Dropped {stimuli} with {reason}: {which}.")
    return [layer.with_stimuli(np.flatnonzero(~dropped).tolist()) for layer in layers]


def _incomplete_stimuli(layer: FileLayer) -> Any:
    """The stimuli to drop so that no gap is left.

    In a matrix, a stimulus that lacks most of its pairs goes first, and takes no other with it.
    """
    gaps = layer.gaps
    if not layer.is_matrix:
        return gaps.any(axis=1)
    is_absent = 2 * gaps.sum(axis=1) > len(gaps)
    return is_absent | gaps[:, ~is_absent].any(axis=1)


def _gaps_resolved(layer: FileLayer, policy: str) -> FileLayer:
    gaps = layer.gaps
    if not gaps.any():
        return layer
    stimuli, channels = _incomplete_stimuli(layer), gaps.any(axis=0)
    if policy == "drop_channels" and not layer.is_matrix:
        return _drop_channels(layer, channels, "a wholly missing stimulus")
    if policy == "zero" and not layer.is_matrix:
        return replace(layer, values=np.where(gaps, 0.0, layer.values)).with_note(
            f"set {gaps.sum()} wholly missing responses to zero, in {channels.sum()} channels."
        )
    stray = gaps & ~not_presented(gaps, layer.groups)
    if not stray.any():
        animals = dict.fromkeys(_names_at(layer.groups, channels))
        return layer.with_note(
            f"{len(animals)} animals ({names.listed(animals)}) each lack some of {stimuli.sum()} "
            f"stimuli ({names.listed(_names_at(layer.stimuli, stimuli))}). All were kept."
        )

    row = int(stray.any(axis=1).argmax())
    choices, least_loss = f"drop_stimuli (loses {stimuli.sum()})", "drop_stimuli"
    if layer.is_matrix:
        place = f"column {_names_at(layer.stimuli, stray[row])[0]!r}"
    else:
        place = f"channel {_names_at(layer.channels, stray[row])[0]!r}"
        choices += f", drop_channels (loses {channels.sum()}) or zero"
        if channels.mean() <= stimuli.mean():
            least_loss = "drop_channels"
    raise Doubt(
        f"{layer.source} has no value (NaN or empty) for stimulus {layer.stimuli[row]!r} in "
        f"{place}, in any trial; there are {stray.sum()} such gaps.",
        remedy={"missing": least_loss},
        advice=f"Set data.missing to {choices}.",
    )
