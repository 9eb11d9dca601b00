"""Ways to hold data out: stimuli, trials or output channels, singly or in groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from connfit._arrays import Array, Index, Mask
from connfit._validation import check_choice, check_count, check_flag
from connfit.data.dataset import Dataset
from connfit.errors import InputError

SCHEMES = ("stimuli", "groups", "trials", "channels", "channel_groups")
_FEWEST_STIMULI = 3


@dataclass(frozen=True, eq=False)
class Panel:
    """The arrays of a data set, or of a part of one. Groups are numbered from 0."""

    inputs: Array
    outputs: Array
    kind: str
    stimulus_groups: Index | None
    output_groups: Index | None

    @classmethod
    def of(cls, data: Dataset) -> Self:
        groups = (_numbered(data.stimulus_groups), _numbered(data.output_groups))
        return cls(data.inputs, data.outputs, data.output_kind, *groups)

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
        return replace(self, outputs=self.outputs[:, :, columns], output_groups=groups)


@dataclass(frozen=True, eq=False)
class Split:
    """``held_out`` marks the stimuli, trials or channels that ``train`` lacks.

    When stimuli are held out, ``test`` has them all, since they are paired with training ones.
    """

    train: Panel
    test: Panel
    unit: str
    held_out: Mask


@dataclass(frozen=True)
class Scheme:
    """Nested K-fold cross-validation over one kind of unit.

    Without ``shuffle``, unit i is in fold i mod K. Trials and groups are often few, so there
    are then as many folds as there are of them.
    """

    name: str = "stimuli"
    n_splits: int = 5
    n_inner: int = 5
    n_repeats: int = 1
    shuffle: bool = True

    def __post_init__(self) -> None:
        check_choice("cv.name", self.name, SCHEMES)
        check_count("cv.n_splits", self.n_splits, 2)
        check_count("cv.n_inner", self.n_inner, 2)
        check_count("cv.n_repeats", self.n_repeats, 1)
        check_flag("cv.shuffle", self.shuffle)
        if self.n_repeats > 1 and not self.shuffle:
            raise InputError(
                "Unshuffled repeats are all alike. Set cv.shuffle=true or cv.n_repeats=1."
            )

    @property
    def unit(self) -> str:
        return {"groups": "stimuli", "channel_groups": "channels"}.get(self.name, self.name)

    def outer(self, panel: Panel, seed: int) -> Iterator[Split]:
        self.check(panel)
        for repeat in range(self.n_repeats):
            yield from self._splits(panel, self.n_splits, np.random.default_rng([seed, 0, repeat]))

    def inner(self, panel: Panel, seed: int, fold: int) -> Iterator[Split]:
        return self._splits(panel, self.n_inner, np.random.default_rng([seed, 1, fold]))

    def n_folds(self, panel: Panel) -> int:
        """The outer folds of one repeat."""
        return min(self.n_splits, len(np.unique(self._labels(panel))))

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
        labels = {
            "stimuli": np.arange(panel.n_stimuli),
            "groups": panel.stimulus_groups,
            "trials": _recorded(panel.outputs),
            "channels": np.arange(panel.outputs.shape[2]),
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
            if self.unit == "stimuli":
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


def _recorded(values: Array) -> Index:
    """The trials that hold any value."""
    return np.flatnonzero([not np.isnan(trial).all() for trial in values])


def _divide(values: Array, trials: Index) -> tuple[Array, Array]:
    """The training and the held-out trials. An entry with no other trial stays in training."""
    train, test = values.copy(), values[trials]
    train[trials] = np.nan
    alone = np.isnan(train).all(axis=0)
    train[:, alone] = values[:, alone]
    test[:, alone] = np.nan
    return train[_recorded(train)], test
