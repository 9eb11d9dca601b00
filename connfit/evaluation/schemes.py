"""Ways to hold data out: stimuli, trials or output channels, singly or in groups."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from connfit._arrays import Array, Index, Mask
from connfit.config import SCHEMES, Folds
from connfit.data.dataset import Dataset
from connfit.data.layer import trial_mean
from connfit.errors import InputError

_FEWEST_STIMULI = 3


@dataclass(frozen=True, eq=False)
class Panel:
    """The arrays of a data set, or of a part of one. Groups are numbered from 0.

    Attributes:
        channel_order: each output channel's rank by name, so that folds ignore the columns' order.
        animals: if the first axis of both layers runs over animals and not trials, their numbers.
    """

    inputs: Array
    outputs: Array
    kind: str
    stimulus_groups: Index | None
    output_groups: Index | None
    channel_order: Index
    animals: Index | None = None

    @classmethod
    def of(cls, data: Dataset) -> Self:
        groups = (_numbered(data.stimulus_groups), _numbered(data.output.groups))
        return cls(
            data.inputs, data.outputs, data.output.kind, *groups, _ranks(data.output.channels)
        )

    @property
    def n_stimuli(self) -> int:
        return self.inputs.shape[1]

    def stimuli(self, rows: Index | Mask) -> Self:
        outputs = self.outputs[:, rows]
        return replace(
            self,
            inputs=self.inputs[:, rows],
            outputs=outputs if self.kind == "responses" else outputs[:, :, rows],
            stimulus_groups=None if self.stimulus_groups is None else self.stimulus_groups[rows],
        )

    def output_channels(self, columns: Mask) -> Self:
        groups = None if self.output_groups is None else self.output_groups[columns]
        outputs, order = self.outputs[:, :, columns], self.channel_order[columns]
        return replace(self, outputs=outputs, output_groups=groups, channel_order=order)

    def of_animals(self, chosen: Mask) -> Self:
        assert self.animals is not None
        layers = {"inputs": self.inputs[chosen], "outputs": self.outputs[chosen]}
        return replace(self, **layers, animals=self.animals[chosen])  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Split:
    """A training and a test part. ``held_out`` marks the units that ``train`` lacks.

    The unit is ``stimuli``, ``channels``, ``trials`` or ``animals``. When stimuli are held out,
    ``test`` has them all, since held-out stimuli are also paired with training ones.
    """

    train: Panel
    test: Panel
    unit: str
    held_out: Mask

    def by_animal(self) -> Iterator[tuple[int, Self]]:
        """The split again for each group of output channels that it tests, with that one alone."""
        if self.test.animals is not None:
            yield int(self.test.animals[0]), self
        elif (groups := self.test.output_groups) is not None:
            for group in np.unique(groups):
                yield int(group), replace(self, test=self.test.output_channels(groups == group))


@dataclass(frozen=True)
class Scheme(Folds):
    """The folds themselves. If there are fewer than K trials or groups, each is a fold."""

    @property
    def unit(self) -> str:
        return {"groups": "stimuli", "channel_groups": "channels"}.get(self.name, self.name)

    def outer(self, panel: Panel, seed: int) -> Iterator[Split]:
        self.check(panel)
        for repeat in range(self.n_repeats):
            rng = np.random.default_rng([seed, 0, repeat])
            yield from self._splits(panel, self.n_folds(panel), rng)

    def inner(self, panel: Panel, seed: int, fold: int) -> Iterator[Split]:
        return self._splits(panel, self.n_inner, np.random.default_rng([seed, 1, fold]))

    def n_folds(self, panel: Panel) -> int:
        """The outer folds of one repeat. Animals that have both layers are held out one by one."""
        count = len(np.unique(self._labels(panel)))
        return count if panel.animals is not None else min(self.n_splits, count)

    def resampled_units(self, panel: Panel) -> Index:
        """For each stimulus, the number of the unit with which an interval resamples it."""
        return self._labels(panel) if self.name == "groups" else np.arange(panel.n_stimuli)

    def check(self, panel: Panel) -> None:
        count = len(np.unique(self._labels(panel)))
        what = _PLURALS[self.name]
        least = 5 if self.name == "stimuli" else 3
        if count < least:
            raise InputError(
                f"There are too few {what} for nested cross-validation: {count}, where it needs "
                f"{least}. Add {what}, or hold out something else (cv={', '.join(SCHEMES)})."
            )
        if self.name in ("stimuli", "channels") and count < self.n_splits:
            raise InputError(
                f"There are too few {what} for the folds: {count} {what} for {self.n_splits} "
                f"folds. Set cv.n_splits={count} or less."
            )
        if panel.n_stimuli < _FEWEST_STIMULI:
            raise InputError(f"There are too few stimuli to score: {panel.n_stimuli}. R² needs 3.")

    def _labels(self, panel: Panel) -> Index:
        if self.unit == "channels" and panel.kind != "responses":
            raise InputError(
                f"cv={self.name} holds out output channels, and a {panel.kind} matrix has none. "
                "Use cv=stimuli."
            )
        if panel.animals is not None:
            return _recorded(panel.outputs)
        labels = {
            "stimuli": np.arange(panel.n_stimuli),
            "groups": panel.stimulus_groups,
            "trials": _recorded(panel.outputs),
            "channels": panel.channel_order,
            "channel_groups": panel.output_groups,
        }[self.name]
        if labels is None:
            remedy = (
                "Give them with data.stimulus_groups, or use cv=stimuli."
                if self.name == "groups"
                else "Give data.output one file per animal or field of view, or use cv=channels."
            )
            raise InputError(
                f"cv={self.name} needs {_PLURALS[self.name]}, and these data have none. {remedy}"
            )
        return labels

    def _splits(self, panel: Panel, n_folds: int, rng: np.random.Generator) -> Iterator[Split]:
        labels = self._labels(panel)
        n_folds = min(n_folds, len(np.unique(labels)))
        if n_folds < 2:
            raise InputError(
                f"There are too few {_PLURALS[self.name]} for the inner folds. Raise cv.n_splits, "
                "so that each outer fold keeps at least two."
            )
        folds = self._deal(labels, n_folds, rng)
        input_trials = _recorded(panel.inputs)
        input_folds = self._deal(input_trials, n_folds, rng)
        for fold in range(n_folds):
            held = folds == fold
            if panel.animals is not None:
                held = np.isin(np.arange(len(panel.animals)), labels[held])
                yield _without_animals(panel, held)
            elif self.unit == "stimuli":
                if (~held).sum() < 2:
                    raise InputError(
                        "There are too few stimuli for the folds: one would train on a single "
                        "stimulus. Raise cv.n_splits and cv.n_inner, or add stimuli."
                    )
                yield Split(panel.stimuli(~held), panel, "stimuli", held)
            elif self.unit == "channels":
                yield Split(
                    panel.output_channels(~held), panel.output_channels(held), "channels", held
                )
            else:
                # The layers' trials are dealt separately, so they need not correspond. With fewer
                # input trials than folds, the input's folds come round again.
                held_inputs = input_trials[input_folds == fold % len(input_trials)]
                inputs = _divide(panel.inputs, held_inputs)
                outputs = _divide(panel.outputs, labels[held])
                train, test = (
                    replace(panel, inputs=i, outputs=o)
                    for i, o in zip(inputs, outputs, strict=True)
                )
                yield Split(train, test, "trials", held)

    def _deal(self, labels: Index, n_folds: int, rng: np.random.Generator) -> Index:
        """A fold for each item, the same for items that share a label."""
        units, position = np.unique(labels, return_inverse=True)
        order = rng.permutation(len(units)) if self.shuffle else np.arange(len(units))
        return (order % n_folds)[position]


_PLURALS = {
    "stimuli": "stimuli",
    "groups": "stimulus groups",
    "trials": "output trials",
    "channels": "output channels",
    "channel_groups": "groups of output channels",
}


def _numbered(labels: Sequence[str] | None) -> Index | None:
    return None if labels is None else np.unique(labels, return_inverse=True)[1]


def _ranks(names: Sequence[str]) -> Index:
    """Each name's place in alphabetical order, with cell2 before cell10."""
    keys = [(re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name) for name in names]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))


def _recorded(values: Array) -> Index:
    """The trials that hold any value."""
    return np.flatnonzero([not np.isnan(trial).all() for trial in values])


def _without_animals(panel: Panel, held: Mask) -> Split:
    """A channel that only held-out animals have stays in training, and is not tested. Each channel
    is in two animals or more, so that happens only in an inner fold."""
    train, test = panel.of_animals(~held), panel.of_animals(held)
    for ours, theirs in ((train.inputs, test.inputs), (train.outputs, test.outputs)):
        alone = np.isnan(ours).all(axis=0)
        ours[0, alone] = trial_mean(theirs)[alone]
        theirs[:, alone] = np.nan
    return Split(train, test, "animals", held)


def _divide(values: Array, trials: Index) -> tuple[Array, Array]:
    """The training and the held-out trials. An entry with no other trial stays in training."""
    train, test = values.copy(), values[trials]
    train[trials] = np.nan
    alone = np.isnan(train).all(axis=0)
    train[:, alone] = values[:, alone]
    test[:, alone] = np.nan
    return train[_recorded(train)], test
