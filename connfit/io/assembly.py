"""From labelled values to trials × stimuli × channels. Every layout with labels ends here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Array, Index
from connfit.data.layer import Layer
from connfit.data.names import canonical, count_start, duplicates, listed, natural
from connfit.errors import InputError
from connfit.io.options import Options, check_size
from connfit.io.recordings.windows import Clock, trial_responses

RENAMED = "Renamed by the aliases"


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


def renamed(names: Any, aliases: Mapping[str, str] | None, notes: list[str]) -> Any:
    """An array of names, with the aliases applied."""
    if not aliases:
        return names
    codes, old = _coded(np.asarray(names, dtype=object))
    new = [aliases.get(canonical(name), name) for name in old]
    if changes := [f"{a} → {b}" for a, b in zip(old, new, strict=True) if a != b]:
        notes.append(f"{RENAMED}: {listed(changes)}.")
    return np.array(new, dtype=object)[codes]


def joined(
    parts: Iterable[Any], aliases: Mapping[str, str] | None = None, notes: list[str] | None = None
) -> Any:
    """One name from several labels, such as an odour and its concentration; None from none."""
    notes = [] if notes is None else notes
    parts = [renamed(part, aliases, notes) for part in parts]
    if len(parts) < 2:
        return parts[0] if parts else None
    whole = parts[0]
    for part in parts[1:]:
        whole = whole + " / " + part
    return renamed(whole, aliases, notes)


def assembled(
    source: str,
    values: Array,
    labels: Labels,
    options: Options,
    clash: Callable[[tuple[int, int], tuple[int, int]], str] | None,
) -> Layer:
    """Place each value by its labels.

    Args:
        clash: words the error for two cells with the same labels. If None, they are trials.
    """
    notes: list[str] = []
    rows, stimuli = _coded(labels.stimulus, np.arange(len(values))[:, None])
    columns, channels = _coded(labels.channel, np.arange(values.shape[1])[None])
    groups = identities = None
    if labels.channel_group is not None:
        columns, channels, groups, identities = _by_group(columns, channels, labels)
    moments, times = _coded(labels.time, np.zeros((1, 1), dtype=np.intp), sort=True)
    shape = [int(codes.max()) + 1 for codes in (moments, rows, columns)]
    check_size(f"{source}, as stimuli × channels,", np.prod(shape, dtype=float))
    flat = np.broadcast_to((moments * shape[1] + rows) * shape[2] + columns, values.shape)
    trials: Any = 0
    if labels.trial is not None:
        trials = _trial_numbers(labels.trial, rows)
    elif clash is None:
        trials = pd.Series(flat.ravel()).groupby(flat.ravel()).cumcount().to_numpy()
        trials = trials.reshape(values.shape)
    flat = trials * np.prod(shape) + flat
    shape.insert(0, int(np.max(trials)) + 1)
    check_size(f"{source}, as trials × stimuli × channels,", np.prod(shape, dtype=float))
    _check_distinct(source, flat, clash, options)
    cube = np.full(shape, np.nan)
    cube.reshape(-1)[flat] = values
    if labels.time is None:
        responses = cube[:, 0]
    else:
        clock = Clock.of(source, len(times), options, np.array(times))
        responses = trial_responses(
            lambda part: cube[:, part].swapaxes(0, 1), clock, options, notes
        )
    by_stimulus = None
    if labels.group is not None and stimuli:
        by_stimulus = one_group_each(source, *np.broadcast_arrays(labels.stimulus, labels.group))
    return Layer(
        source,
        responses,
        stimuli or None,
        channels or None,
        by_stimulus,
        groups,
        notes=notes,
        identities=identities,
    )


def one_group_each(source: str, stimuli: Any, groups: Any) -> dict[str, str]:
    found: dict[str, str] = {}
    for stimulus, group in zip(stimuli.flat, groups.flat, strict=True):
        if found.setdefault(stimulus, group) != group:
            raise InputError(
                f"{source} puts {stimulus!r} in both {found[stimulus]!r} and {group!r}. Give it "
                "one group."
            )
    return found


def grouped_names(names: Sequence[str], groups: Sequence[str]) -> list[str]:
    """The names of channels, each after its group if the same name occurs in several."""
    if not duplicates(names):
        return list(names)
    return [f"{group}/{name}" for group, name in zip(groups, names, strict=True)]


def real_names(names: list[str] | None) -> list[str] | None:
    """None for names that only count the channels, and so say nothing of which is which."""
    return None if count_start(list(dict.fromkeys(names or ()))) is not None else names or None


def _coded(labels: Any, otherwise: Any = None, sort: bool = False) -> tuple[Any, list[Any]]:
    if labels is None:
        return otherwise, []
    codes, names = pd.factorize(labels.ravel(), sort=sort)
    return codes.reshape(labels.shape), list(names)


def _by_group(
    columns: Index, names: list[str], labels: Labels
) -> tuple[Index, list[str], list[str], list[str] | None]:
    """A channel for each name in each group: its codes, names, groups and identities."""
    codes, group_names = _coded(labels.channel_group)
    count = int(columns.max()) + 1
    crossed, pairs = _coded(codes * count + columns)
    groups = [group_names[pair // count] for pair in pairs]
    own = [names[pair % count] for pair in pairs] if names else []
    identities = own
    if labels.identity is not None:
        full, short = np.broadcast_arrays(labels.channel, labels.identity)
        identities = list(map(dict(zip(full.flat, short.flat, strict=True)).__getitem__, own))
    return crossed, own and grouped_names(own, groups), groups, real_names(identities)


def _trial_numbers(labels: Any, stimuli: Index) -> Index:
    """Each value's place on the trial axis, in the order of its label.

    Labels that most stimuli share, such as 1 to 5, keep their places, so that a missing trial
    leaves a gap. Others, such as the ids of experiments, are numbered within each stimulus.
    """
    codes, names = _coded(labels)
    order = {name: i for i, name in enumerate(sorted(names, key=natural))}
    shared, stimuli = np.broadcast_arrays(np.array([order[x] for x in names])[codes], stimuli)
    ranks = pd.Series(shared.ravel()).groupby(stimuli.ravel()).rank(method="dense")
    within = ranks.to_numpy(dtype=np.intp).reshape(shared.shape) - 1
    return shared if len(order) <= 2 * (within.max() + 1) else within


def _check_distinct(source: str, flat: Index, clash: Any, options: Options) -> None:
    seen = np.zeros(int(flat.max()) + 1, dtype=bool)
    seen[flat] = True
    if seen.sum() == flat.size:
        return
    again = flat.flat[pd.Series(flat.ravel()).duplicated().to_numpy().argmax()]
    first, second = map(tuple, np.argwhere(flat == again)[:2].tolist())
    raise InputError(
        clash(first, second)
        if clash
        else f"{source} has two values for one trial, stimulus and channel. Give each channel its "
        f"own name, or check {options.prefix}trial and {options.prefix}channel_group."
    )
