"""The data set type that every source returns."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from connfit._arrays import Array, Mask, symmetrised
from connfit.data.frames import is_frame, unpacked
from connfit.data.layer import taken
from connfit.data.names import natural
from connfit.errors import InputError

OUTPUT_KINDS = ("responses", "similarity", "dissimilarity")
LAYERS = ("input", "output")
_OF_CHANNELS = ("channels", "groups", "identities")


@dataclass(frozen=True, eq=False)
class Planted:
    """A simulation's true circuit, ``diag(diagonal) + modes.T @ diag(weights) @ modes``.

    If it has a rotation, that comes last: it turns the first row of ``plane`` toward the second
    by ``angle`` degrees.
    """

    diagonal: Array
    weights: Array
    modes: Array
    plane: Array | None = None
    angle: float = 0.0


class Ordered(tuple[str, ...]):
    """Names of stimuli whose order belongs to the data set, so that an analysis keeps it."""


class Positions(Ordered):
    """The names "1", "2", … that stand in for missing ones, as opposed to real names like them."""


@dataclass(eq=False)
class Dataset:
    """An input and an output population, recorded for the same stimuli.

    Arrays must list the stimuli in the same order. Two DataFrames are matched by their row
    labels, and their labels become the names. An analysis takes named stimuli in the order of
    their names, so that no result depends on the order of the rows.

    Attributes:
        inputs: trials × stimuli × channels. A 2-D array is taken as one trial. NaN marks a
            missing trial. Every stimulus needs a trial in every channel, except that a group of
            channels (an animal) may lack a stimulus altogether if another group has it.
        outputs: the same layout, with its own numbers of trials and channels.
        input_kind, output_kind: ``responses``, ``similarity`` (inner products) or
            ``dissimilarity`` (squared Euclidean distances). A layer of the last two kinds is
            repeats × stimuli × stimuli.
        stimuli, input_channels, output_channels: names. Positions stand in for missing ones.
        stimulus_groups: a label per stimulus, such as its chemical class.
        output_groups: a label per output channel, such as its animal or field of view.
        notes: what the source did to the data, in sentences that a run reports.
        credit: whom to cite for the recordings.
        planted: the true circuit. A data set that has one is labelled as simulated.
        input_groups: the animal of each input channel.
        input_identities, output_identities: each channel's name without its animal, such as
            ``DM1`` for the channel ``fly3/DM1``. By default they are the channels' names.
        stimulus_labels: what to call each stimulus in tables and figures, if not its name.
        warnings: the source's doubts about the data, which a run shows first.
    """

    inputs: Array
    outputs: Array
    name: str = "data"
    output_kind: str = "responses"
    stimuli: Sequence[str] = ()
    input_channels: Sequence[str] = ()
    output_channels: Sequence[str] = ()
    stimulus_groups: Sequence[str] | None = None
    output_groups: Sequence[str] | None = None
    notes: Sequence[str] = ()
    credit: str = ""
    planted: Planted | None = None
    input_groups: Sequence[str] | None = None
    input_identities: Sequence[str] | None = None
    output_identities: Sequence[str] | None = None
    stimulus_labels: Sequence[str] | None = None
    input_kind: str = "responses"
    warnings: Sequence[str] = ()

    def __post_init__(self) -> None:
        for layer in LAYERS:
            if (kind := getattr(self, f"{layer}_kind")) not in OUTPUT_KINDS:
                raise InputError(
                    f"Unknown {layer}_kind {kind!r}. Choose from: {', '.join(OUTPUT_KINDS)}."
                )
        if is_frame(self.inputs) or is_frame(self.outputs):
            vars(self).update(unpacked(self))
        self.inputs = _with_trials(self.inputs, "input", self.input_kind)
        self.outputs = _with_trials(self.outputs, "output", self.output_kind)
        n_stimuli, n_rows = self.inputs.shape[1], self.outputs.shape[1]
        if n_rows != n_stimuli:
            raise InputError(
                f"The input has {n_stimuli} stimuli and the output has {n_rows}. "
                "Give both layers the same stimuli, one per row."
            )
        self._set_names(n_stimuli, "stimuli", "stimulus_groups", "stimulus_labels")
        for layer in LAYERS:
            fields = (f"{layer}_{field}" for field in _OF_CHANNELS)
            self._set_names(getattr(self, f"{layer}s").shape[2], *fields)
            self._check_values(layer)
            if (kind := getattr(self, f"{layer}_kind")) != "responses":
                matrix = symmetrised(getattr(self, f"{layer}s"), f"The {layer} {kind} matrix")
                setattr(self, f"{layer}s", matrix)

    @property
    def simulated(self) -> bool:
        return self.planted is not None

    @property
    def X(self) -> Array:
        """The trial-averaged input, stimuli × channels; NaN where an animal lacks a stimulus."""
        return trial_mean(self.inputs)

    @property
    def y(self) -> Array:
        """The trial-averaged output."""
        return trial_mean(self.outputs)

    def identities(self, layer: str) -> Sequence[str] | None:
        """The names by which the ``input`` or ``output`` channels are matched, if they have any."""
        names = getattr(self, f"{layer}_identities") or getattr(self, f"{layer}_channels")
        return None if isinstance(names, Positions) else names

    def with_stimuli(self, rows: Sequence[int]) -> Self:
        """The stimuli at these positions, in this order."""
        changes: dict[str, Any] = {}
        for layer in LAYERS:
            values = getattr(self, f"{layer}s")[:, rows]
            if getattr(self, f"{layer}_kind") != "responses":
                values = values[:, :, rows]
                for field in _OF_CHANNELS:
                    changes[f"{layer}_{field}"] = taken(getattr(self, f"{layer}_{field}"), rows)
            changes[f"{layer}s"] = values
        for field in ("stimuli", "stimulus_groups", "stimulus_labels"):
            changes[field] = taken(getattr(self, field), rows)
        return replace(self, **changes)

    def in_name_order(self) -> Self:
        """The data set as an analysis takes it: sorted by stimulus, unless its order is its own."""
        rows = sorted(range(len(self.stimuli)), key=lambda row: natural(self.stimuli[row]))
        if isinstance(self.stimuli, Ordered) or rows == sorted(rows):
            return self
        return self.with_stimuli(rows)

    def digest(self) -> str:
        """SHA-256 of the values, names and groups, whatever file they came from."""
        digest = hashlib.sha256(self.output_kind.encode())
        for values in (self.inputs, self.outputs):
            digest.update(repr(values.shape).encode())
            for trial in values:
                # NaN and zero each have several bit patterns.
                digest.update(np.where(np.isnan(trial), np.inf, trial + 0.0).astype("<f8").data)
        names = (self.stimuli, self.input_channels, self.output_channels)
        digest.update(repr((names, self.stimulus_groups, self.output_groups)).encode())
        animals = (self.input_groups, self.input_identities, self.output_identities)
        if any(animals):
            digest.update(repr(animals).encode())
        if self.input_kind != "responses":
            digest.update(self.input_kind.encode())
        return digest.hexdigest()

    def _set_names(self, count: int, *fields: str) -> None:
        for field in fields:
            if (labels := getattr(self, field)) is not None:
                setattr(self, field, _names(labels, count, field))

    def _check_values(self, layer: str) -> None:
        values, channels = getattr(self, f"{layer}s"), getattr(self, f"{layer}_channels")
        gaps = np.isnan(values).all(axis=0)
        if getattr(self, f"{layer}_kind") == "responses":
            gaps &= ~not_presented(gaps, getattr(self, f"{layer}_groups"))
        faults = (
            (np.isinf(values).any(axis=0), "is infinite", "Correct or remove that value."),
            (
                gaps,
                "is NaN (missing) in every trial",
                "Fill it in, or drop that channel or stimulus.",
            ),
        )
        for found, fault, remedy in faults:
            if found.any():
                stimulus, channel = np.argwhere(found)[0]
                raise InputError(
                    f"The {layer} for stimulus {self.stimuli[stimulus]!r}, channel "
                    f"{channels[channel]!r} {fault} ({found.sum()} such entries in all). {remedy}"
                )
        mean = trial_mean(values)
        if len(mean) > 1 and not (np.fmax.reduce(mean) > np.fmin.reduce(mean)).any():
            raise InputError(
                f"The {layer} is constant: every stimulus has the same values, so it has no "
                "similarity structure. Check that the right file and columns were loaded."
            )


def trial_mean(values: Array) -> Array:
    """The mean over the trials that are present; NaN where there is none."""
    if len(values) == 1:
        return values[0]
    present = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return values.sum(axis=0, where=present) / present.sum(axis=0)


def not_presented(gaps: Mask, groups: Sequence[str] | None) -> Mask:
    """Those gaps (stimuli × channels) where a whole group lacks a stimulus that another has."""
    found = np.zeros_like(gaps)
    if groups is None or not gaps.any():
        return found
    for group in set(groups):
        own = np.array(groups) == group
        found[:, own] = gaps[:, own].all(axis=1, keepdims=True)
    return found & ~gaps.all(axis=1, keepdims=True) & ~gaps.all(axis=0)


def _with_trials(values: Array, layer: str, kind: str) -> Array:
    try:
        values = np.asanyarray(values)
        if np.iscomplexobj(values):
            raise ValueError("it holds complex numbers")
        # A masked entry is a missing one.
        values = np.ascontiguousarray(np.ma.filled(values.astype(np.float64, copy=False), np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The {layer} is not an array of real numbers ({error}). Give real responses, with NaN "
            "for a missing trial."
        ) from error
    if values.ndim not in (2, 3) or values.size == 0:
        raise InputError(
            f"The {layer} has shape {values.shape}. Give stimuli × channels, or "
            "trials × stimuli × channels, with no empty axis."
        )
    if kind != "responses" and values.shape[-2] != values.shape[-1]:
        raise InputError(
            f"The {layer} {kind} matrix is {values.shape[-2]} × {values.shape[-1]}, not square. "
            f"Give one row and one column per stimulus, or set {layer}_kind=responses."
        )
    return values if values.ndim == 3 else values[None]


def _names(names: Sequence[str], count: int, what: str) -> tuple[str, ...]:
    if not len(names) or isinstance(names, Positions):
        return Positions(map(str, range(1, count + 1)))
    if len(names) != count:
        raise InputError(f"{what} has {len(names)} names for {count} items. Give one for each.")
    return (Ordered if isinstance(names, Ordered) else tuple)(map(str, names))
