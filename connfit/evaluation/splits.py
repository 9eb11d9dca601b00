"""Ways to hold data out: stimuli, trials or output channels, singly or in groups.

Nothing here is preprocessed. If there are fewer trials or groups than folds, each is a fold.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from connfit._arrays import Array, Index, Mask
from connfit.config import SCHEMES, CvSettings
from connfit.data.dataset import Dataset
from connfit.data.layer import trial_mean
from connfit.errors import InputError

_FEWEST_STIMULI = 3
# What a message calls the things that each scheme holds out.
_PLURALS = {
    "stimuli": "stimuli",
    "groups": "stimulus groups",
    "trials": "output trials",
    "channels": "output channels",
    "channel_groups": "groups of output channels",
}


@dataclass(frozen=True, eq=False)
class LayerArrays:
    """The raw values of both layers, or of a part of them, with numbers in place of names.

    Attributes:
        inputs, outputs: trials × stimuli × channels, with NaN for a missing trial. An output
            that is a matrix is repeats × stimuli × stimuli.
        output_kind: ``responses``, ``similarity`` or ``dissimilarity``.
        stimulus_groups, output_groups: the group of each stimulus and output channel, from 0.
        channel_order: each output channel's rank by name, so that folds ignore the columns' order.
        animals: if the first axis of both layers runs over animals and not trials, their numbers.
    """

    inputs: Array
    outputs: Array
    output_kind: str
    stimulus_groups: Index | None
    output_groups: Index | None
    channel_order: Index
    animals: Index | None = None

    @classmethod
    def of(cls, data: Dataset) -> Self:
        return cls(
            inputs=data.inputs,
            outputs=data.outputs,
            output_kind=data.output.kind,
            stimulus_groups=_numbered(data.stimulus_groups),
            output_groups=_numbered(data.output.groups),
            channel_order=_ranks(data.output.channels),
        )

    @property
    def n_stimuli(self) -> int:
        return self.inputs.shape[1]

    def with_stimuli(self, rows: Index | Mask) -> Self:
        outputs = self.outputs[:, rows]
        if self.output_kind != "responses":
            outputs = outputs[:, :, rows]
        groups = None if self.stimulus_groups is None else self.stimulus_groups[rows]
        return replace(self, inputs=self.inputs[:, rows], outputs=outputs, stimulus_groups=groups)

    def with_output_channels(self, columns: Mask) -> Self:
        return replace(
            self,
            outputs=self.outputs[:, :, columns],
            output_groups=None if self.output_groups is None else self.output_groups[columns],
            channel_order=self.channel_order[columns],
        )

    def with_animals(self, chosen: Mask) -> Self:
        assert self.animals is not None
        return replace(
            self,
            inputs=self.inputs[chosen],
            outputs=self.outputs[chosen],
            animals=self.animals[chosen],
        )

    def shuffled(self, rng: np.random.Generator) -> Self:
        """With the input's stimulus labels shuffled, which breaks the link between the layers."""
        return replace(self, inputs=self.inputs[:, rng.permutation(self.n_stimuli)])


@dataclass(frozen=True, eq=False)
class RawSplit:
    """A training and a test part, before any preprocessing.

    Attributes:
        test: when stimuli are held out, it has them all, since held-out stimuli are also paired
            with training ones.
        unit: what is held out: ``stimuli``, ``channels``, ``trials`` or ``animals``.
        held_out: marks the units that ``train`` lacks.
    """

    train: LayerArrays
    test: LayerArrays
    unit: str
    held_out: Mask

    def by_animal(self) -> Iterator[tuple[int, Self]]:
        """The split again for each group of output channels that it tests, with that one alone."""
        if self.test.animals is not None:
            yield int(self.test.animals[0]), self
        elif self.test.output_groups is not None:
            for group in np.unique(self.test.output_groups):
                own = self.test.with_output_channels(self.test.output_groups == group)
                yield int(group), replace(self, test=own)


def outer_splits(arrays: LayerArrays, cv: CvSettings, seed: int) -> Iterator[RawSplit]:
    """The splits that score a model: those of each repeat in turn."""
    check_splittable(arrays, cv)
    for repeat in range(cv.n_repeats):
        yield from _splits(arrays, cv, count_folds(arrays, cv), _outer_rng(seed, repeat))


def outer_folds(labels: Index, n_folds: int, seed: int) -> Index:
    """The fold of each item in a run's first repeat. Items that share a label share a fold."""
    return _deal(labels, n_folds, True, _outer_rng(seed, 0))


def _outer_rng(seed: int, repeat: int) -> np.random.Generator:
    return np.random.default_rng([seed, 0, repeat])


def inner_splits(train: LayerArrays, cv: CvSettings, seed: int, number: int) -> Iterator[RawSplit]:
    """The splits that choose parameters, within the training part of the outer split ``number``."""
    return _splits(train, cv, cv.n_inner, np.random.default_rng([seed, 1, number]))


def count_folds(arrays: LayerArrays, cv: CvSettings) -> int:
    """The outer folds of one repeat. Animals that have both layers are held out one by one."""
    n_units = len(np.unique(_unit_labels(arrays, cv)))
    return n_units if arrays.animals is not None else min(cv.n_splits, n_units)


def resampled_units(arrays: LayerArrays, cv: CvSettings) -> Index:
    """For each stimulus, the number of the unit with which an interval resamples it."""
    return _unit_labels(arrays, cv) if cv.name == "groups" else np.arange(arrays.n_stimuli)


def check_splittable(arrays: LayerArrays, cv: CvSettings) -> None:
    """Refuse data that have too little of what is to be held out."""
    n_units = len(np.unique(_unit_labels(arrays, cv)))
    units = _PLURALS[cv.name]
    least = 5 if cv.name == "stimuli" else 3
    if n_units < least:
        raise InputError(
            f"There are too few {units} for nested cross-validation: {n_units}, where it needs "
            f"{least}. Add {units}, or hold out something else (cv={', '.join(SCHEMES)})."
        )
    if cv.name in ("stimuli", "channels") and n_units < cv.n_splits:
        raise InputError(
            f"There are too few {units} for the folds: {n_units} {units} for {cv.n_splits} "
            f"folds. Set cv.n_splits={n_units} or less."
        )
    if arrays.n_stimuli < _FEWEST_STIMULI:
        raise InputError(f"There are too few stimuli to score: {arrays.n_stimuli}. R² needs 3.")


def _unit_labels(arrays: LayerArrays, cv: CvSettings) -> Index:
    """A label for each stimulus, trial or channel. Those that share one are held out together."""
    if cv.unit == "channels" and arrays.output_kind != "responses":
        raise InputError(
            f"cv={cv.name} holds out output channels, and a {arrays.output_kind} matrix has none. "
            "Use cv=stimuli."
        )
    if arrays.animals is not None or cv.name == "trials":
        return _recorded_trials(arrays.outputs)
    if cv.name == "stimuli":
        return np.arange(arrays.n_stimuli)
    if cv.name == "channels":
        return arrays.channel_order
    if cv.name == "groups":
        groups = arrays.stimulus_groups
        remedy = "Give them with data.stimulus_groups, or use cv=stimuli."
    else:
        groups = arrays.output_groups
        remedy = "Give data.output one file per animal or field of view, or use cv=channels."
    if groups is None:
        raise InputError(
            f"cv={cv.name} needs {_PLURALS[cv.name]}, and these data have none. {remedy}"
        )
    return groups


def _splits(
    arrays: LayerArrays, cv: CvSettings, n_folds: int, rng: np.random.Generator
) -> Iterator[RawSplit]:
    labels = _unit_labels(arrays, cv)
    n_folds = min(n_folds, len(np.unique(labels)))
    if n_folds < 2:
        raise InputError(
            f"There are too few {_PLURALS[cv.name]} for the inner folds. Raise cv.n_splits, "
            "so that each outer fold keeps at least two."
        )
    folds = _deal(labels, n_folds, cv.shuffle, rng)
    # The layers' trials are dealt separately, so they need not correspond.
    input_trials = _recorded_trials(arrays.inputs)
    input_folds = _deal(input_trials, n_folds, cv.shuffle, rng)
    for fold in range(n_folds):
        held_out = folds == fold
        if arrays.animals is not None:
            yield _without_animals(arrays, labels[held_out])
        elif cv.unit == "stimuli":
            yield _without_stimuli(arrays, held_out)
        elif cv.unit == "channels":
            train = arrays.with_output_channels(~held_out)
            yield RawSplit(train, arrays.with_output_channels(held_out), "channels", held_out)
        else:
            # With fewer input trials than folds, the input's folds come round again.
            held_inputs = input_trials[input_folds == fold % len(input_trials)]
            train_inputs, test_inputs = _divide_trials(arrays.inputs, held_inputs)
            train_outputs, test_outputs = _divide_trials(arrays.outputs, labels[held_out])
            train = replace(arrays, inputs=train_inputs, outputs=train_outputs)
            test = replace(arrays, inputs=test_inputs, outputs=test_outputs)
            yield RawSplit(train, test, "trials", held_out)


def _deal(labels: Index, n_folds: int, shuffle: bool, rng: np.random.Generator) -> Index:
    """A fold for each item, the same for items that share a label."""
    units, position = np.unique(labels, return_inverse=True)
    order = rng.permutation(len(units)) if shuffle else np.arange(len(units))
    return (order % n_folds)[position]


def _without_stimuli(arrays: LayerArrays, held_out: Mask) -> RawSplit:
    if (~held_out).sum() < 2:
        raise InputError(
            "There are too few stimuli for the folds: one would train on a single stimulus. "
            "Raise cv.n_splits and cv.n_inner, or add stimuli."
        )
    return RawSplit(arrays.with_stimuli(~held_out), arrays, "stimuli", held_out)


def _without_animals(arrays: LayerArrays, positions: Index) -> RawSplit:
    """A channel that only held-out animals have stays in training, and is not tested. Each channel
    is in two animals or more, so that happens only in an inner fold."""
    held_out = np.isin(np.arange(len(arrays.outputs)), positions)
    train, test = arrays.with_animals(~held_out), arrays.with_animals(held_out)
    for trained, tested in ((train.inputs, test.inputs), (train.outputs, test.outputs)):
        untrained = np.isnan(trained).all(axis=0)
        trained[0, untrained] = trial_mean(tested)[untrained]
        tested[:, untrained] = np.nan
    return RawSplit(train, test, "animals", held_out)


def _divide_trials(values: Array, held_out: Index) -> tuple[Array, Array]:
    """The training and the held-out trials. An entry with no other trial stays in training."""
    train, test = values.copy(), values[held_out]
    train[held_out] = np.nan
    untrained = np.isnan(train).all(axis=0)
    train[:, untrained] = values[:, untrained]
    test[:, untrained] = np.nan
    return train[_recorded_trials(train)], test


def _recorded_trials(values: Array) -> Index:
    """The trials that hold any value."""
    return np.flatnonzero([not np.isnan(trial).all() for trial in values])


def _numbered(labels: Sequence[str] | None) -> Index | None:
    return None if labels is None else np.unique(labels, return_inverse=True)[1]


def _ranks(names: Sequence[str]) -> Index:
    """Each name's place in alphabetical order, with cell2 before cell10."""
    padded = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in names]
    order = sorted(range(len(names)), key=lambda i: (padded[i], names[i]))
    return np.argsort(order)
