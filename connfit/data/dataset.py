"""The data set type that every source returns."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from connfit._arrays import Array, Mask, symmetrised
from connfit._checks import check_choice
from connfit.data.frames import is_frame, labelled_layers
from connfit.data.layer import KINDS, Layer, Ordered, Positions, taken
from connfit.data.names import natural
from connfit.errors import InputError

LAYERS = ("input", "output")
_MEASURES = ("euclidean", "sqeuclidean", "correlation", "cosine")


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


class Dataset:
    """An input and an output population, recorded for the same stimuli.

    Arrays must list the stimuli in the same order. Two DataFrames are matched by their row
    labels, and their labels become the names. An analysis takes named stimuli in the order of
    their names, so that no result depends on the order of the rows.

    Args:
        inputs: trials × stimuli × channels. A 2-D array is taken as one trial. NaN marks a
            missing trial. Every stimulus needs a trial in every channel, except that a group of
            channels (an animal) may lack a stimulus altogether if another group has it.
        outputs: the same layout, with its own numbers of trials and channels.
        name: what runs and reports call the data.
        description: what the two layers are, as a phrase that can follow "The data are", such as
            ``"receptor neurons (the input) and projection neurons (the output) of the fly"``.
        input_kind, output_kind: ``responses``, ``similarity`` (inner products) or
            ``dissimilarity`` (distances). A layer of the last two kinds is
            repeats × stimuli × stimuli.
        input_measure, output_measure: what the distances of a ``dissimilarity`` layer are, which
            their values cannot tell: ``euclidean``, ``sqeuclidean`` (squared, as crossnobis
            distances are too), ``correlation`` or ``cosine``. Euclidean ones are squared here.
        stimuli, input_channels, output_channels: names. Positions stand in for missing ones.
        stimulus_groups: a label per stimulus, such as its chemical class.
        stimulus_labels: what to call each stimulus in tables and figures, if not its name.
        input_groups, output_groups: a label per channel, such as its animal or field of view.
        input_identities, output_identities: each channel's name without its animal, such as
            ``DM1`` for the channel ``fly3/DM1``. By default they are the channels' names.
        notes: what the source did to the data, in sentences that a run reports.
        warnings: the source's doubts about the data, which a run shows first.
        credit: whom to cite for the recordings.
        planted: the true circuit. A data set that has one is labelled as simulated.

    Attributes:
        input, output: the two layers. Each has its ``values``, ``kind``, ``channels``, ``groups``
            and ``identities``. The other arguments are attributes of the same name.
    """

    def __init__(
        self,
        inputs: Any,
        outputs: Any,
        name: str = "data",
        output_kind: str = "responses",
        stimuli: Sequence[str] = (),
        input_channels: Sequence[str] = (),
        output_channels: Sequence[str] = (),
        stimulus_groups: Sequence[str] | None = None,
        output_groups: Sequence[str] | None = None,
        notes: Sequence[str] = (),
        credit: str = "",
        planted: Planted | None = None,
        input_groups: Sequence[str] | None = None,
        input_identities: Sequence[str] | None = None,
        output_identities: Sequence[str] | None = None,
        stimulus_labels: Sequence[str] | None = None,
        input_kind: str = "responses",
        warnings: Sequence[str] = (),
        description: str = "",
        input_measure: str | None = None,
        output_measure: str | None = None,
    ) -> None:
        self.name, self.description, self.credit = name, description, credit
        self.planted = planted
        self.notes, self.warnings = notes, warnings
        first = Layer("the input", inputs, channels=input_channels, kind=input_kind)
        second = Layer("the output", outputs, channels=output_channels, kind=output_kind)
        for role, layer in zip(LAYERS, (first, second), strict=True):
            if layer.kind not in KINDS:
                raise InputError(
                    f"Unknown {role}_kind {layer.kind!r}. Choose from: {', '.join(KINDS)}."
                )

        if is_frame(inputs) or is_frame(outputs):
            first, second, rows, losses = labelled_layers(first, second)
            if rows is not None:
                self.warnings = [*warnings, *losses]
                stimuli = _for_kept_rows(stimuli, rows, len(inputs))
                stimulus_groups = _for_kept_rows(stimulus_groups, rows, len(inputs))
                stimulus_labels = _for_kept_rows(stimulus_labels, rows, len(inputs))
            if not len(stimuli):
                stimuli = first.stimuli or second.stimuli or ()

        first.values = _with_trials(first.values, "input", input_kind)
        second.values = _with_trials(second.values, "output", output_kind)
        n_stimuli, n_rows = first.values.shape[1], second.values.shape[1]
        if n_rows != n_stimuli:
            raise InputError(
                f"The input has {n_stimuli} stimuli and the output has {n_rows}. "
                "Give both layers the same stimuli, one per row."
            )
        self.stimuli = _names(stimuli, n_stimuli, "stimuli")
        self.stimulus_groups = _optional_names(stimulus_groups, n_stimuli, "stimulus_groups")
        self.stimulus_labels = _optional_names(stimulus_labels, n_stimuli, "stimulus_labels")
        first = replace(
            first, groups=input_groups, identities=input_identities, measure=input_measure
        )
        second = replace(
            second, groups=output_groups, identities=output_identities, measure=output_measure
        )
        self.input = _checked(first, "input", self.stimuli)
        self.output = _checked(second, "output", self.stimuli)

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, input {self.inputs.shape}, output {self.outputs.shape})"

    @property
    def layers(self) -> dict[str, Layer]:
        """Both layers by their role, ``input`` or ``output``."""
        return {"input": self.input, "output": self.output}

    @property
    def inputs(self) -> Array:
        """The input's values, trials × stimuli × channels."""
        return self.input.values

    @property
    def outputs(self) -> Array:
        """The output's values."""
        return self.output.values

    @property
    def X(self) -> Array:
        """The trial-averaged input, stimuli × channels; NaN where an animal lacks a stimulus."""
        return self.input.mean

    @property
    def y(self) -> Array:
        """The trial-averaged output."""
        return self.output.mean

    @property
    def simulated(self) -> bool:
        return self.planted is not None

    def replace(self, **changes: Any) -> Self:
        """A data set like this one, but for some of the constructor's arguments."""
        arguments: dict[str, Any] = {
            "name": self.name,
            "description": self.description,
            "stimuli": self.stimuli,
            "stimulus_groups": self.stimulus_groups,
            "stimulus_labels": self.stimulus_labels,
            "notes": self.notes,
            "warnings": self.warnings,
            "credit": self.credit,
            "planted": self.planted,
        }
        for role, layer in self.layers.items():
            arguments |= _as_arguments(role, layer)
        return type(self)(**(arguments | changes))

    def with_layer(self, role: str, layer: Layer) -> Self:
        """The data set with another ``input`` or ``output``, for the same stimuli."""
        return self.replace(**_as_arguments(role, layer))

    def with_notes(self, *notes: str) -> Self:
        """The data set with more notes on what was done to it."""
        noted = copy.copy(self)
        noted.notes = [*self.notes, *notes]
        return noted

    def with_stimuli(self, rows: Sequence[int]) -> Self:
        """The stimuli at these positions, in this order."""
        return self.replace(
            stimuli=taken(self.stimuli, rows),
            stimulus_groups=taken(self.stimulus_groups, rows),
            stimulus_labels=taken(self.stimulus_labels, rows),
            **_as_arguments("input", self.input.with_stimuli(rows)),
            **_as_arguments("output", self.output.with_stimuli(rows)),
        )

    def in_name_order(self) -> Self:
        """The data set as an analysis takes it: sorted by stimulus, unless its order is its own."""
        rows = sorted(range(len(self.stimuli)), key=lambda row: natural(self.stimuli[row]))
        if isinstance(self.stimuli, Ordered) or rows == sorted(rows):
            return self
        return self.with_stimuli(rows)

    def digest(self) -> str:
        """SHA-256 of the values, names and groups, whatever file they came from.

        Stored runs are paired by it, so what goes into it, and in which order, must not change.
        """
        digest = hashlib.sha256(self.output.kind.encode())
        for values in (self.inputs, self.outputs):
            digest.update(repr(values.shape).encode())
            for trial in values:
                # NaN and zero each have several bit patterns.
                digest.update(np.where(np.isnan(trial), np.inf, trial + 0.0).astype("<f8").data)
        names = (self.stimuli, self.input.channels, self.output.channels)
        digest.update(repr((names, self.stimulus_groups, self.output.groups)).encode())
        animals = (self.input.groups, self.input.identities, self.output.identities)
        if any(animals):
            digest.update(repr(animals).encode())
        if self.input.is_matrix:
            digest.update(self.input.kind.encode())
        return digest.hexdigest()


def _for_kept_rows(labels: Any, rows: list[int], n_given: int) -> Any:
    """Labels that were given for each of the input's rows, for the rows that were kept."""
    if labels is None or len(labels) != n_given:
        return labels
    return taken(list(labels), rows)


def _as_arguments(role: str, layer: Layer) -> dict[str, Any]:
    """A layer as arguments of ``Dataset``."""
    return {
        f"{role}s": layer.values,
        f"{role}_kind": layer.kind,
        f"{role}_measure": layer.measure,
        f"{role}_channels": () if layer.channels is None else layer.channels,
        f"{role}_groups": layer.groups,
        f"{role}_identities": layer.identities,
    }


def _checked(layer: Layer, role: str, stimuli: Sequence[str]) -> Layer:
    """The layer with a name for every stimulus and channel, once its values are fit for use."""
    n_channels = layer.values.shape[2]
    layer = replace(
        layer,
        stimuli=stimuli,
        channels=_names(layer.channels, n_channels, f"{role}_channels"),
        groups=_optional_names(layer.groups, n_channels, f"{role}_groups"),
        identities=_optional_names(layer.identities, n_channels, f"{role}_identities"),
    )
    infinite = np.asarray(np.isinf(layer.values).any(axis=0))
    _refuse_entries(layer, infinite, "is infinite", "Correct or remove that value.")
    gaps = layer.gaps
    if not layer.is_matrix:
        gaps &= ~not_presented(gaps, layer.groups)
    remedy = "Fill it in, or drop that channel or stimulus."
    _refuse_entries(layer, gaps, "is NaN (missing) in every trial", remedy)
    mean = layer.mean
    if len(mean) > 1 and not (np.fmax.reduce(mean) > np.fmin.reduce(mean)).any():
        raise InputError(
            f"The {role} is constant: every stimulus has the same values, so it has no "
            "similarity structure. Check that the right file and columns were loaded."
        )
    if layer.is_matrix:
        layer.values = symmetrised(layer.values, f"The {role} {layer.kind} matrix")
    return _with_squared_distances(layer, role)


def _with_squared_distances(layer: Layer, role: str) -> Layer:
    """Only squared distances are linear in the similarities, which is what every test needs."""
    if layer.kind != "dissimilarity":
        if layer.measure is not None:
            raise InputError(
                f"{role}_measure describes distances, and the {role} is of the kind "
                f"{layer.kind}. Set {role}_kind='dissimilarity', or leave the measure out."
            )
        return layer
    if layer.measure is None:
        raise InputError(
            f"The {role} holds distances, and their values cannot tell whether they are squared. "
            f"Set {role}_measure='euclidean' for plain ones, as pdist gives by default, or "
            "'sqeuclidean' for squared or crossnobis ones, or 'correlation' or 'cosine'."
        )
    check_choice(f"{role}_measure", layer.measure, _MEASURES)
    if layer.measure != "euclidean":
        return layer
    if (layer.values < 0).any():
        raise InputError(
            f"The {role} has negative distances, so they are not plain Euclidean ones. For "
            f"crossnobis distances, set {role}_measure='sqeuclidean'."
        )
    return replace(layer, values=layer.values**2, measure="sqeuclidean")


def _refuse_entries(layer: Layer, faulty: Mask, fault: str, remedy: str) -> None:
    if faulty.any():
        stimulus, channel = np.argwhere(faulty)[0]
        raise InputError(
            f"{layer.source.capitalize()} for stimulus {layer.stimuli[stimulus]!r}, channel "
            f"{layer.channels[channel]!r} {fault} ({faulty.sum()} such entries in all). {remedy}"
        )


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


def _optional_names(names: Sequence[str] | None, count: int, what: str) -> tuple[str, ...] | None:
    return None if names is None else _names(names, count, what)
