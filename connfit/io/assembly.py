"""From labelled values to trials × stimuli × channels. Every layout with labels ends here."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from connfit._arrays import Array, Index
from connfit.data.layer import Layer
from connfit.data.names import (
    by_value,
    canonical,
    count_start,
    duplicates,
    listed,
    meant_by,
    natural,
)
from connfit.errors import InputError
from connfit.io.options import Options, check_size
from connfit.io.windows import Clock, trial_responses

RENAMED = "Renamed by the aliases"
_BLOCK_LABELS = 100_000

# Words the error for two values with the same labels, from the row and column of each.
ClashMessage = Callable[[tuple[int, int], tuple[int, int]], str]


@dataclass(eq=False)
class FileLayer(Layer):
    """A layer as it was read, with what is needed to check it and to pair it with another.

    Attributes:
        stimulus_groups: the group of each named stimulus, if the file gives one.
        oriented: false if rows were taken for stimuli only because nothing said otherwise.
        numbered: true if the stimuli's names may be no more than the numbers of their rows.
        has_unread_names: true if the file seems to name the stimuli, in a form that is not read.
        empty_rows: the rows among the stimuli that had only a name, and were left out.
        ignored: the entries of the ``ignore`` option that matched something.
        terms: what a message calls a stimulus and a channel, such as ``row`` and ``column``.
    """

    stimulus_groups: dict[str, str] | None = None
    oriented: bool = True
    numbered: bool = False
    has_unread_names: bool = False
    empty_rows: list[str] = field(default_factory=list)
    ignored: set[str] = field(default_factory=set)
    terms: tuple[str, str] = ("stimulus", "channel")

    def with_names(self, stimuli: Sequence[str]) -> Self:
        """The layer with other names for its stimuli."""
        groups = self.stimulus_groups
        if groups:
            old_and_new = zip(self.stimuli or groups, stimuli, strict=False)
            groups = {new: groups[old] for old, new in old_and_new}
        return replace(self, stimuli=stimuli, stimulus_groups=groups)

    def with_note(self, note: str) -> Self:
        """The layer with one more note, which begins with its source."""
        return replace(self, notes=[*self.notes, f"{self.source}: {note}"])


@dataclass
class Labels:
    """What each value of a 2-D array is. A label has one column, or one row, and is broadcast.

    Without labels, each row is a stimulus and each column a channel. ``identity`` is the name of
    a channel without its group, and is needed only if ``channel`` includes the group.
    """

    stimulus: Any = None
    channel: Any = None
    identity: Any = None
    trial: Any = None
    group: Any = None
    channel_group: Any = None
    time: Any = None

    def transposed(self) -> "Labels":
        """The labels of the transposed values."""
        given = {role.name: getattr(self, role.name) for role in fields(self)}
        return Labels(**{role: label.T for role, label in given.items() if label is not None})


def renamed(names: Any, aliases: Mapping[str, str] | None, notes: list[str]) -> Any:
    """An array of names, with the aliases applied."""
    if not aliases:
        return names
    codes, old_names = _coded(np.asarray(names, dtype=object))
    new_name_of = {
        name: aliases[canonical(name)] for name in old_names if canonical(name) in aliases
    }
    # An alias of 0.1 also renames 0.10, unless the names tell the two apart.
    unrenamed = {by_value(name) for name in old_names if name not in new_name_of}
    for alias, new_name in aliases.items():
        if by_value(alias) in unrenamed:
            new_name_of = dict.fromkeys(meant_by(alias, old_names), new_name) | new_name_of
    new_names = [new_name_of.get(name, name) for name in old_names]
    changes = [
        f"{old} → {new}" for old, new in zip(old_names, new_names, strict=True) if old != new
    ]
    if changes:
        notes.append(f"{RENAMED}: {listed(changes)}.")
    return np.array(new_names, dtype=object)[codes]


def joined(
    parts: Iterable[Any], aliases: Mapping[str, str] | None = None, notes: list[str] | None = None
) -> Any:
    """One name from several labels, such as an odour and its concentration; None from none.

    The aliases apply to each part, and then to the whole.
    """
    notes = [] if notes is None else notes
    parts = [renamed(part, aliases, notes) for part in parts]
    if len(parts) < 2:
        return parts[0] if parts else None
    codes, names = _coded(parts[0])
    for part in parts[1:]:
        part_codes, part_names = _coded(part)
        codes, pairs = _crossed(codes, part_codes)
        names = [f"{names[left]} / {part_names[right]}" for left, right in pairs]
    return renamed(np.array(names, dtype=object)[codes], aliases, notes)


def assembled(
    source: str, values: Array, labels: Labels, options: Options, clash: ClashMessage | None
) -> FileLayer:
    """Place each value of a 2-D array by its labels, and reduce any times to one response.

    Args:
        clash: words the error for two values with the same labels. If None, they are trials.
    """
    layer = FileLayer(source, np.empty(0))
    # Each of these gives every value's position on one axis, once it is broadcast.
    stimulus_at = np.arange(values.shape[0])[:, None]
    channel_at = np.arange(values.shape[1])[None]
    time_at = trial_at = np.zeros((1, 1), dtype=np.intp)
    if labels.stimulus is not None:
        stimulus_at, layer.stimuli = _coded(labels.stimulus)
    if labels.channel is not None:
        channel_at, layer.channels = _coded(labels.channel)
    if labels.channel_group is not None:
        channel_at = _split_by_group(layer, channel_at, labels)
    if labels.time is not None:
        times = np.unique(labels.time)
        time_at = np.searchsorted(times, labels.time)
    if labels.trial is not None:
        trial_at = _trial_numbers(labels.trial, stimulus_at)
    elif clash is None:
        trial_at = _occurrence_numbers(values.shape, time_at, stimulus_at, channel_at)

    positions = (trial_at, time_at, stimulus_at, channel_at)
    shape = tuple(int(position.max()) + 1 for position in positions)
    check_size(f"{source}, as trials × stimuli × channels,", math.prod(shape))
    is_wide = stimulus_at.shape[1] == 1 and channel_at.shape[0] == 1
    if is_wide and shape == (1, 1, *values.shape):
        # Each row is a stimulus and each column a channel, so a large table needs no copy.
        cube = values[None, None]
    else:
        flat = np.broadcast_to(_flat_positions(positions), values.shape)
        _check_distinct(source, flat, clash, options)
        cube = np.full(shape, np.nan)
        cube.reshape(-1)[flat] = values
    if labels.time is None:
        layer.values = cube[:, 0]
    else:
        clock = Clock.of(source, len(times), options, times)
        layer.values = trial_responses(
            lambda samples: cube[:, samples].swapaxes(0, 1), clock, options, layer.notes
        )
    if labels.group is not None and layer.stimuli:
        stimuli, groups = np.broadcast_arrays(labels.stimulus, labels.group)
        layer.stimulus_groups = one_group_each(source, stimuli, groups)
    return layer


def one_group_each(source: str, stimuli: Any, groups: Any) -> dict[str, str]:
    """The group of each stimulus, from two arrays in which a stimulus may occur many times."""
    group_of: dict[str, str] = {}
    for stimulus, group in zip(stimuli.flat, groups.flat, strict=True):
        if group_of.setdefault(stimulus, group) != group:
            raise InputError(
                f"{source} puts {stimulus!r} in both {group_of[stimulus]!r} and {group!r}. Give "
                "it one group."
            )
    return group_of


def grouped_names(names: Sequence[str], groups: Sequence[str]) -> list[str]:
    """The names of channels, each after its group if the same name occurs in several."""
    if not duplicates(names):
        return list(names)
    return [f"{group}/{name}" for group, name in zip(groups, names, strict=True)]


def real_names(names: Sequence[str]) -> Sequence[str] | None:
    """None for names that only count the channels, and so say nothing of which is which."""
    if not names or count_start(list(dict.fromkeys(names))) is not None:
        return None
    return names


def _coded(labels: Any) -> tuple[Any, list[Any]]:
    """Each label's position among the distinct labels, and those in order of appearance."""
    flat, codes = labels.ravel(), np.empty(labels.size, dtype=np.int32)
    code_of: dict[Any, int] = {}
    # A long table has millions of labels, and pandas needs 40 bytes for each that it is given.
    for start in range(0, labels.size, _BLOCK_LABELS):
        block = slice(start, start + _BLOCK_LABELS)
        in_block, distinct = pd.factorize(flat[block])
        in_whole = np.array([code_of.setdefault(label, len(code_of)) for label in distinct])
        codes[block] = in_whole[in_block]
    return codes.reshape(labels.shape), list(code_of)


def _crossed(first: Index, second: Index) -> tuple[Index, list[tuple[int, int]]]:
    """One code for each pair of codes that occurs, and those pairs."""
    count = int(second.max()) + 1
    codes, combined = _coded(np.multiply(first, count, dtype=np.int64) + second)
    return codes, [divmod(int(code), count) for code in combined]


def _split_by_group(layer: FileLayer, channel_at: Index, labels: Labels) -> Index:
    """Give the layer a channel for each name in each group, and return the values' positions."""
    group_at, group_names = _coded(labels.channel_group)
    positions, pairs = _crossed(group_at, channel_at)
    layer.groups = [group_names[group] for group, _ in pairs]
    if layer.channels:
        names = identities = [layer.channels[channel] for _, channel in pairs]
        if labels.identity is not None:
            whole, short = np.broadcast_arrays(labels.channel, labels.identity)
            identity_of = dict(zip(whole.flat, short.flat, strict=True))
            identities = [identity_of[name] for name in names]
        layer.channels = grouped_names(names, layer.groups)
        layer.identities = real_names(identities)
    return positions


def _trial_numbers(labels: Any, stimulus_at: Index) -> Index:
    """Each value's position on the trial axis, in the order of its label.

    Labels that most stimuli share, such as 1 to 5, keep their positions, so that a missing trial
    leaves a gap. Others, such as the ids of experiments, are numbered within each stimulus.
    """
    codes, names = _coded(labels)
    rank_of = {name: rank for rank, name in enumerate(sorted(names, key=natural))}
    among_all = np.array([rank_of[name] for name in names], dtype=np.int32)[codes]
    pair_at, pairs = _crossed(stimulus_at, among_all)
    stimuli, ranks = np.transpose(pairs)
    within_stimulus = pd.Series(ranks).groupby(stimuli).rank().to_numpy(dtype=np.intp) - 1
    most_trials = within_stimulus.max() + 1
    return among_all if len(names) <= 2 * most_trials else within_stimulus[pair_at]


def _flat_positions(positions: Sequence[Index]) -> Index:
    """One position in a flattened array, from a position on each of its axes."""
    return np.ravel_multi_index(positions, [int(position.max()) + 1 for position in positions])


def _occurrence_numbers(shape: tuple[int, ...], *positions: Index) -> Index:
    """For each value, how many before it have the same position on all these axes."""
    flat = np.broadcast_to(_flat_positions(positions), shape).ravel()
    return pd.Series(flat).groupby(flat).cumcount().to_numpy().reshape(shape)


def _check_distinct(source: str, flat: Index, clash: ClashMessage | None, options: Options) -> None:
    """No two values may have the same position."""
    taken = np.zeros(flat.max() + 1, dtype=bool)
    taken[flat] = True
    if np.count_nonzero(taken) == flat.size:
        return
    if clash is None:
        raise InputError(
            f"{source} has two values for one trial, stimulus and channel. Give each channel its "
            f"own name, or check {options.prefix}trial and {options.prefix}channel_group."
        )
    repeated = flat.flat[pd.Series(flat.ravel()).duplicated().to_numpy().argmax()]
    first, second = np.argwhere(flat == repeated)[:2].tolist()
    raise InputError(clash(tuple(first), tuple(second)))
