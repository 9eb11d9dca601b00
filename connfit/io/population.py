"""Several files, or several variables, as one layer.

They may be different animals, further trials of the same channels, or further channels of the same
animal. The statistics treat these very differently, so where the names or the values speak
against animals, the option ``combine`` must say which it is. Several matrices are repeats.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from connfit._arrays import Array
from connfit.data import names
from connfit.errors import InputError
from connfit.io.assembly import FileLayer, grouped_names, real_names
from connfit.io.options import Doubt, Options, check_size

# The parts of a layer, each under the name of its file, its variable or both.
Parts = dict[str, FileLayer]

# The piece of a name that numbers a run, as in sub-1_run-02 or fly3Block2.
_RUN = re.compile(
    r"[-_ .]?(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    r"(?i:run|ses|sess|session|trial|rep|repeat|repetition|block|sweep|day)[-_ ]?\d+"
)
_OF_ANIMALS = {"sub", "subj", "subject"}


def combined(parts: Parts, options: Options, match: str) -> FileLayer:
    """The parts as one layer. A trial or a stimulus that one part lacks is NaN there."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    if match == "auto":
        parts = dict(zip(parts, without_row_numbers(list(parts.values())), strict=True))
    layers = list(parts.values())
    if layers[0].is_matrix:
        return _as_repeats(layers, match)
    if options.combine is None:
        _check_are_animals(parts, options, match)
    if options.combine not in ("trials", "channels"):
        return _side_by_side(parts, list(parts), options, match)

    animals = _animals_of(list(parts))
    if options.combine == "channels":
        whole = _side_by_side(parts, animals, options, match)
        if len(whole.group_names) == 1:
            whole.groups = whole.identities = None
        return whole
    runs_of: dict[str, list[FileLayer]] = {}
    for animal, layer in zip(animals, layers, strict=True):
        runs_of.setdefault(animal, []).append(layer)
    by_animal = {animal: _as_trials(runs, options, match) for animal, runs in runs_of.items()}
    return combined(by_animal, replace(options, combine="animals"), match)


def _animals_of(labels: list[str]) -> list[str]:
    """The animal of each part: its name without the run. With no runs, all are of one animal."""
    animals = [_RUN.sub("", label).strip("-_ ./") for label in labels]
    if not names.duplicates(animals):
        return [labels[0]] * len(labels)
    return [animal or "1" for animal in animals]


def _check_are_animals(parts: Parts, options: Options, match: str) -> None:
    """Ask what the parts are, if their names or their values say that they are not animals."""
    labels, layers = list(parts), list(parts.values())
    if any(layer.groups for layer in layers):
        return
    without_runs = [_RUN.sub("", label) for label in labels]
    if repeated := names.duplicates(without_runs):
        runs = [x for x, rest in zip(labels, without_runs, strict=True) if rest == repeated[0]]
        finding = f"By their names, {names.listed(runs, 4)} are recordings of one animal."
    elif not _are_called_animals(labels) and _share_channels(layers[0], layers[1], match):
        finding = f"By their values, {names.listed(labels[:2])} hold the same channels."
    else:
        return
    prefix = options.prefix
    raise Doubt(
        finding,
        advice=f"If they are further trials of the same channels, set {prefix}combine=trials. If "
        f"they are different channels of one animal, set {prefix}combine=channels. If each is an "
        f"animal of its own, set {prefix}combine=animals.",
    )


def _are_called_animals(labels: list[str]) -> bool:
    """Whether the names differ in a number that follows a word like mouse."""
    animals = set()
    for label in labels:
        numbered = re.findall(r"([^\W\d_]+)[-_ ]?(\d+)", label)
        animals.add(
            tuple(
                number
                for word, number in numbered
                if names.suggests(word, "animal") or word.lower() in _OF_ANIMALS
            )
        )
    return len(animals) == len(labels)


def _share_channels(first: FileLayer, second: FileLayer, match: str) -> bool:
    """Whether channels that only have numbers are tuned alike, number by number, in two parts.

    Cell 7 of one animal has nothing to do with cell 7 of another. Named channels, such as
    glomeruli, are alike across animals too, and so are no evidence.
    """
    stems = {re.sub(r"\d", "", name) for name in (*first.channels, *second.channels)}
    if len(stems) > 1 or first.values.shape[2] != second.values.shape[2]:
        return False
    _, (first_rows, second_rows) = _all_stimuli([first, second], match)
    _, in_first, in_second = np.intersect1d(first_rows, second_rows, return_indices=True)
    if len(in_first) < 3:
        return False
    tunings = [_tuning(first.mean[in_first]), _tuning(second.mean[in_second])]
    correlations = (tunings[0] * tunings[1]).sum(axis=0)
    # The channels are the independent observations of a t test.
    standard_error = correlations.std() / math.sqrt(len(correlations))
    return len(correlations) >= 8 and bool(correlations.mean() > max(0.2, 6 * standard_error))


def _tuning(means: Array) -> Array:
    """Stimuli × channels, less the mean of each stimulus and channel; each channel of norm 1."""
    means = np.nan_to_num(means, posinf=0, neginf=0)
    centred = means - means.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(centred, axis=0)
    return centred / np.where(norms > 0, norms, 1)


def without_row_numbers(layers: Sequence[FileLayer]) -> list[FileLayer]:
    """The layers, without names that only number the rows and disagree with the other layers."""
    if not _numbers_disagree([layer for layer in layers if layer.stimuli]):
        return list(layers)
    note = "its row numbers were not taken for names."
    return [
        replace(layer.with_note(note), stimuli=()) if layer.numbered else layer for layer in layers
    ]


def _numbers_disagree(named: list[FileLayer]) -> bool:
    """Whether some layers' row numbers are not the others' names. If that is unclear, ask."""
    name_sets = {layer: frozenset(map(names.unpadded, layer.stimuli)) for layer in named}
    if len(set(name_sets.values())) < 2:
        return False
    real = [name_sets[layer] for layer in named if not layer.numbered]
    row_numbers = [name_sets[layer] for layer in named if layer.numbered]
    if len({len(own) for own in name_sets.values()}) > 1:
        if real and _are_nested(real, row_numbers):
            return False
        raise _question_of_numbers(named)
    if not real:
        return True
    # One layer counts from 0 and another from 1.
    if {0, 1} <= {names.count_start(layer.stimuli) for layer in named}:
        raise _question_of_numbers(named)
    return not _are_nested(real, row_numbers)


def _are_nested(first: list[frozenset[str]], second: list[frozenset[str]]) -> bool:
    """Whether each of the first sets holds, or lies within, each of the second."""
    return all(a <= b or b <= a for a in first for b in second)


def _question_of_numbers(named: list[FileLayer]) -> InputError:
    ranges = " and ".join(
        f"{layer.source} has {len(layer.stimuli)}, from {layer.stimuli[0]!r} to "
        f"{layer.stimuli[-1]!r}"
        for layer in named[:4]
    )
    return InputError(
        f"The stimuli are numbered differently: {ranges}. Row numbers are not names. Name "
        "the stimuli; or set data.match=position to pair the rows in order, or "
        "data.match=exact if equal numbers are the same stimulus."
    )


def _all_stimuli(layers: Sequence[FileLayer], match: str) -> tuple[Sequence[str], list[list[int]]]:
    """Every stimulus of any file, and the positions of each file's stimuli among them."""
    if match == "position" or not all(layer.stimuli for layer in layers):
        counts = [layer.values.shape[1] for layer in layers]
        partly_named = match != "position" and any(layer.stimuli for layer in layers)
        if len(set(counts)) > 1 or partly_named:
            raise InputError(
                f"{layers[0].source} and the files beside it have {', '.join(map(str, counts))} "
                "stimuli, and cannot be matched by name. Name the stimuli in all of them, or "
                "check the axes option."
            )
        return layers[0].stimuli, [list(range(count)) for count in counts]
    position_of: dict[str, int] = {}
    rows = []
    for layer in layers:
        known_as = names.match(list(position_of), layer.stimuli) if match == "auto" else {}
        own_names = [known_as.get(name, name) for name in layer.stimuli]
        rows.append([position_of.setdefault(name, len(position_of)) for name in own_names])
    return list(position_of), rows


def _empty_whole(
    layers: Sequence[FileLayer], match: str, n_trials: int, n_channels: int | None
) -> tuple[FileLayer, list[list[int]]]:
    """A layer of NaN with the stimuli and notes of all these, and the rows of each in it.

    Args:
        n_channels: None for matrices.
    """
    stimuli, rows = _all_stimuli(layers, match)
    n_stimuli = len(stimuli or rows[0])
    shape = (n_trials, n_stimuli, n_channels or n_stimuli)
    check_size("The population", math.prod(shape))
    whole = FileLayer(
        f"{layers[0].source} and {len(layers) - 1} more",
        np.full(shape, np.nan),
        stimuli,
        kind=layers[0].kind,
        measure=layers[0].measure,
        notes=[note for layer in layers for note in layer.notes],
        warnings=[warning for layer in layers for warning in layer.warnings],
        oriented=all(layer.oriented for layer in layers),
        numbered=all(layer.numbered for layer in layers),
        has_unread_names=any(layer.has_unread_names for layer in layers),
        empty_rows=[name for layer in layers for name in layer.empty_rows if name not in stimuli],
    )
    for layer, own_rows in zip(layers, rows, strict=True):
        if layer.stimulus_groups and stimuli:
            groups = layer.with_names([stimuli[i] for i in own_rows]).stimulus_groups or {}
            whole.stimulus_groups = groups | (whole.stimulus_groups or {})
    return whole, rows


def _as_repeats(layers: Sequence[FileLayer], match: str) -> FileLayer:
    """Matrices, one after another."""
    for layer in layers:
        if layer.measure != layers[0].measure:
            raise InputError(
                f"{layers[0].source} holds {layers[0].measure} distances and {layer.source} holds "
                f"{layer.measure} distances, so they are no repeats. Give files of one measure."
            )
    whole, rows = _empty_whole(layers, match, sum(len(x.values) for x in layers), None)
    _fill_trials(whole, layers, rows, rows)
    return whole


def _as_trials(runs: Sequence[FileLayer], options: Options, match: str) -> FileLayer:
    """Runs of the same channels, one after another. Named channels are matched by name."""
    if len(runs) == 1:
        return runs[0]
    counts = [run.values.shape[2] for run in runs]
    are_named = all(run.channels for run in runs)
    if not are_named and len(set(counts)) > 1:
        raise InputError(
            f"{runs[0].source} and the files beside it have {', '.join(map(str, counts))} "
            "channels, so they are not trials of the same ones. Name the channels in all of them, "
            f"or set {options.prefix}combine=channels."
        )
    # A channel is known by its animal, if the file has several, and its name or position.
    column_of: dict[tuple[str, str], int] = {}
    columns = []
    for run, count in zip(runs, counts, strict=True):
        own_names = (run.identities or run.channels) if are_named else map(str, range(count))
        keys = zip(run.groups or [""] * count, own_names, strict=True)
        columns.append([column_of.setdefault(key, len(column_of)) for key in keys])
    whole, rows = _empty_whole(runs, match, sum(len(run.values) for run in runs), len(column_of))
    _fill_trials(whole, runs, rows, columns)
    groups, channels = (list(labels) for labels in zip(*column_of, strict=True))
    if are_named:
        whole.channels = grouped_names(channels, groups)
    if any(groups):
        whole.groups = groups
        whole.identities = real_names(channels) if are_named else None
    whole.notes.append(f"{whole.source}: took {len(runs)} recordings for trials.")
    return whole


def _fill_trials(
    whole: FileLayer, layers: Sequence[FileLayer], rows: list[list[int]], columns: list[list[int]]
) -> None:
    start = 0
    for layer, own_rows, own_columns in zip(layers, rows, columns, strict=True):
        trials = range(start, start + len(layer.values))
        whole.values[np.ix_(trials, own_rows, own_columns)] = layer.values
        start = trials.stop


def _side_by_side(parts: Parts, animals: list[str], options: Options, match: str) -> FileLayer:
    """The parts' channels in a row. Each part is of the given animal, unless it names its own."""
    layers = list(parts.values())
    most_trials = max(len(layer.values) for layer in layers)
    whole, rows = _empty_whole(layers, match, most_trials, sum(x.values.shape[2] for x in layers))
    apart = _animals_to_tell_apart(whole.source, layers, options)
    channels: list[str] = []
    groups: list[str] = []
    identities = []
    for (label, part), animal, own_rows in zip(parts.items(), animals, rows, strict=True):
        n_trials, _, n_channels = part.values.shape
        whole.values[:n_trials, own_rows, len(channels) : len(channels) + n_channels] = part.values
        channels += [f"{label}/{name}" for name in part.channels or range(1, n_channels + 1)]
        if part.groups:
            groups += [f"{label}/{group}" if apart else group for group in part.groups]
        else:
            groups += [animal] * n_channels
        identities.append(part.identities if part.groups else real_names(part.channels))
    whole.groups = groups
    if any(layer.channels for layer in layers):
        whole.channels = channels
    if all(identities):
        whole.identities = [name for own in identities for name in own or ()]
    return whole


def _animals_to_tell_apart(source: str, layers: Sequence[FileLayer], options: Options) -> bool:
    """Whether each file numbers its own animals, so that fly 1 of one is not fly 1 of another."""
    in_several = names.duplicates(group for layer in layers for group in layer.group_names)
    serial = sorted(group for group in in_several if names.are_serial([group]))
    if serial and options.same_animals is None:
        raise Doubt(
            f"The animals {names.listed(serial)} occur in several of the files {source}.",
            advice=f"If they are the same in all, set {options.prefix}same_animals=true. If each "
            f"file numbers its own, set {options.prefix}same_animals=false.",
        )
    return bool(serial) and not options.same_animals
