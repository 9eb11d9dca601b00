"""Put a data set in the form that is fitted, and record what was analysed.

An input that is a matrix gets channels, animals are averaged or pooled, and channels are matched
between the layers, each as far as the procedure needs it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.base import clone

from connfit._arrays import Array
from connfit.config import CvSettings
from connfit.data import channels
from connfit.data.dataset import Dataset
from connfit.data.embedding import Embedding
from connfit.data.layer import Positions
from connfit.data.limits import MAX_STIMULI, check_limit
from connfit.data.screening import screen
from connfit.errors import InputError
from connfit.estimators.contract import capabilities_of
from connfit.evaluation.splits import LayerArrays, check_splittable
from connfit.findings import Findings
from connfit.steps.procedure import Procedure


@dataclass(frozen=True, eq=False)
class ArrangedData:
    """The data with just the channels that the circuit links.

    Attributes:
        dataset, arrays: those data with their names, and as the arrays that the folds cut.
        animals: the name of each animal that the arrays number.
        embedding: what turned a matrix into the input's channels, if it was one.
        has_channels: false if the circuit does not act on the input's own channels, because the
            input is a matrix or a step of the user's pipeline mixes them.
    """

    dataset: Dataset
    arrays: LayerArrays
    animals: list[str]
    embedding: Embedding | None = None
    has_channels: bool = True

    @property
    def stimulus_labels(self) -> Sequence[str]:
        """What to call each stimulus in tables and figures."""
        return self.dataset.stimulus_labels or self.dataset.stimuli

    def by_stimulus(self, values: Array, columns: Sequence[str]) -> pd.DataFrame:
        """A table of values, stimuli × columns, with each row's stimulus named."""
        names = pd.DataFrame({"stimulus": list(self.dataset.stimuli)})
        if list(self.stimulus_labels) != list(self.dataset.stimuli):
            names["label"] = list(self.stimulus_labels)
        return pd.concat([names, pd.DataFrame(values, columns=list(columns))], axis=1)


def arrange(given: Dataset, procedure: Procedure) -> tuple[ArrangedData, Procedure]:
    """The data as they are fitted, and the procedure as far as these data allow it."""
    _check_size(given, procedure)
    _check_repeats(given, procedure.validation.cv)
    dataset, embedding = given, None
    if given.input.is_matrix:
        procedure = _for_matrix_input(procedure, given.input.kind)
        dataset, embedding = _with_embedded_input(given)
    data = _arrange_channels(dataset, procedure)
    check_splittable(data.arrays, procedure.validation.cv)
    if embedding:
        data = replace(data, embedding=embedding, has_channels=False)
    elif not _steps_keep_channels(data, procedure):
        data = _without_channels(data, procedure)
    return data, procedure.for_channels(len(data.dataset.input.channels))


def describe_data(given: Dataset, data: ArrangedData) -> Findings:
    """What was analysed, without its values. A matrix has no channels to name."""
    fitted = data.dataset
    input_channels = () if given.input.is_matrix else fitted.input.channels
    output_channels = () if given.output.is_matrix else fitted.output.channels
    return Findings(
        arrays={
            "stimuli": np.array(fitted.stimuli, dtype=str),
            "stimulus_labels": np.array(data.stimulus_labels, dtype=str),
            "channels": np.array(input_channels, dtype=str),
            "output_channels": np.array(output_channels, dtype=str),
            "simulated": given.simulated,
            "n_trials": np.array([len(given.inputs), len(given.outputs)]),
        },
        texts={
            "data_name": given.name,
            "data_description": given.description,
            "data_digest": given.digest(),
            "input_kind": given.input.kind,
            "output_kind": given.output.kind,
            "credit": given.credit,
        },
        notes=list(fitted.notes),
    )


def doubts_about(given: Dataset, cv: CvSettings, center: str) -> list[str]:
    """The source's warnings, and those on values that would break or flatter this fit."""
    grouped, centred = cv.name == "groups", center in ("channel", "both")
    return [*given.warnings, *screen(given, grouped, centred)]


def _check_size(given: Dataset, procedure: Procedure) -> None:
    """Time and memory grow with the square and the cube of the rows that are fitted."""
    n_trials, n_stimuli, _ = given.inputs.shape
    check_limit("The data have", n_stimuli, MAX_STIMULI, "stimuli", "Analyse a subset of them.")
    if procedure.validation.joint:
        check_limit(
            f"With trials=joint, {n_trials:,} trials of {n_stimuli:,} stimuli make",
            n_trials * n_stimuli,
            MAX_STIMULI,
            "rows",
            "Use trials=average, or fewer trials.",
        )


def _check_repeats(given: Dataset, cv: CvSettings) -> None:
    """Rows of one stimulus must not fall on both sides of a fold."""
    if cv.unit != "stimuli":
        return
    names: Sequence[str] = given.stimuli
    if cv.name == "groups" and given.stimulus_groups is not None:
        # Rows of one group stay together, so a name counts once in each group.
        names = [name for name, _ in set(zip(names, given.stimulus_groups, strict=True))]
    counts = Counter(names)
    repeated = [name for name in given.stimuli if counts[name] > 1]
    if repeated:
        raise InputError(
            f"Several rows are labelled {repeated[0]!r}. Holding out one while training on another "
            "would let the fit score from memory. Average the repeats, pass arrays of trials × "
            "stimuli × channels, or give the repeats one group and use cv=groups."
        )


# An input that is a matrix.


def _for_matrix_input(procedure: Procedure, kind: str) -> Procedure:
    """The procedure without anything that could tell stand-in channels from real ones."""
    validation, preprocessor = procedure.validation, procedure.validation.preprocessor
    for model in procedure.models:
        if capabilities_of(model).needs_channels:
            raise InputError(
                f"This {type(model).__name__} needs the input's channels, and the input is a "
                f"{kind} matrix. Use model=posterior or model=free, or give the input's responses."
            )
    by_channel = preprocessor.scale != "none" or preprocessor.center in ("stimulus", "both")
    if by_channel or validation.joint:
        raise InputError(
            "This preprocessing, or trials=joint, needs the input's channels, and the input is a "
            f"{kind} matrix. Use preprocess=auto, rms, none or center_channel, with "
            "trials=average."
        )
    if validation.input_steps is not None:
        raise InputError(
            f"The pipeline's steps need the input's channels, and the input is a {kind} matrix. "
            "Give the pipeline's last step alone."
        )
    if kind == "dissimilarity":
        preprocessor = clone(preprocessor).set_params(center="channel")
    return replace(
        procedure,
        validation=replace(validation, preprocessor=preprocessor),
        baselines=[baseline for baseline in procedure.baselines if baseline.name != "strength"],
    )


def _with_embedded_input(given: Dataset) -> tuple[Dataset, Embedding]:
    """The data set with stand-in input channels that have the matrix's similarities."""
    embedding = Embedding(given.input.kind).fit(given.X)
    notes = [
        f"Since the input is a {given.input.kind} matrix, whatever needs its channels is left "
        "out: gains, lateral weights, modes over channels, the strength-only baseline and the "
        "post's claims about Z."
    ]
    if embedding.clipped_ > 1e-6:
        notes.append(
            f"No responses could give the input's matrix exactly: {embedding.clipped_:.2%} of its "
            "spectrum is negative, and the model was fitted without that part."
        )
    embedded = given.replace(
        inputs=embedding.transform(given.X),
        input_kind="responses",
        input_measure=None,
        input_channels=Positions(),
        input_groups=None,
        input_identities=None,
        planted=None,
    )
    return embedded.with_notes(*notes), embedding


# Transformers of the user's own.


def _steps_keep_channels(data: ArrangedData, procedure: Procedure) -> bool:
    """Whether each column that the steps put out still stands for the channel that it was."""
    steps = procedure.validation.fitted_steps(data.arrays)
    if steps is None:
        return True
    names = [f"channel {i}" for i in range(data.arrays.inputs.shape[2])]
    for step in steps:
        # A step that names no columns, such as a function of each value, is judged by their number.
        if not hasattr(step, "get_feature_names_out"):
            continue
        same_width = getattr(step, "n_features_in_", len(names)) == len(names)
        if not same_width or list(step.get_feature_names_out(names)) != names:
            return False
    return steps.transform(data.dataset.X.copy()).shape[1] == len(names)


def _without_channels(data: ArrangedData, procedure: Procedure) -> ArrangedData:
    if procedure.needs_matched_channels:
        raise InputError(
            "A model of matched channels needs the input's own channels, and the pipeline's steps "
            "mix or drop them. Leave those steps out, or use another model."
        )
    note = (
        "Since the pipeline's steps mix or drop the input's channels, whatever needs those is "
        "left out: gains, lateral weights, modes over channels and the post's claims about Z."
    )
    return replace(data, dataset=data.dataset.with_notes(note), has_channels=False)


# Animals, and matched channels.


def _arrange_channels(dataset: Dataset, procedure: Procedure) -> ArrangedData:
    holds_animals_out = procedure.validation.cv.name == "channel_groups"
    # A layer's channels recur if several animals have channels of the same name.
    inputs_recur = bool(channels.recurring(dataset.input))
    outputs_recur = bool(channels.recurring(dataset.output))
    average = _should_average(dataset, procedure)
    _check_animals(dataset, procedure, average)
    if procedure.needs_matched_channels:
        _check_matched(procedure, by_animal=average and outputs_recur)

    fitted = channels.averaged(dataset, recurring_only=holds_animals_out) if average else dataset
    fitted = channels.without_gaps(fitted)
    if procedure.needs_matched_channels:
        fitted = channels.matched(fitted)

    by_animal = average and holds_animals_out and outputs_recur
    if by_animal:
        arrays, animals = stack_animals(dataset, fitted, inputs_recur)
    else:
        arrays, animals = LayerArrays.of(fitted), sorted(fitted.output.group_names)

    notes = []
    if (inputs_recur or outputs_recur) and not average:
        notes.append(
            "Channels of several animals were pooled, so the circuit also links channels of "
            "different animals. animals=average links channels by name instead."
        )
    if holds_animals_out and channels.animals_with_both(dataset):
        if by_animal and inputs_recur:
            notes += _notes_on_held_out_inputs(arrays, animals)
        else:
            notes.append(
                "A held-out animal's input stayed in training. To hold it out too, give the same "
                "channel the same name in every animal, and set animals=average."
            )
    return ArrangedData(fitted.with_notes(*notes), arrays, animals)


def _should_average(dataset: Dataset, procedure: Procedure) -> bool:
    """Whether channels of one name are averaged over animals; otherwise they are pooled."""
    setting = procedure.config.animals
    recurring = [layer for layer in dataset.layers.values() if channels.recurring(layer)]
    if setting == "separate":
        return bool(recurring)
    if setting != "auto":
        return setting == "average"
    if any(layer.gaps.any() for layer in recurring):
        return True
    if procedure.validation.cv.name != "channel_groups" or not channels.recurring(dataset.output):
        return False
    return bool(channels.animals_with_both(dataset)) or procedure.needs_matched_channels


def _check_animals(dataset: Dataset, procedure: Procedure, average: bool) -> None:
    separate = procedure.config.animals == "separate"
    holds_animals_out = procedure.validation.cv.name == "channel_groups"
    if separate and not dataset.output.group_names:
        raise InputError(
            "animals=separate fits each animal's output alone, and these data name no animals "
            "there. Name each output channel's animal."
        )
    if separate and holds_animals_out:
        raise InputError(
            "animals=separate fits each animal alone, so no animal can be held out. Use "
            "cv=stimuli, or animals=average."
        )
    if average and holds_animals_out and procedure.validation.joint:
        raise InputError(
            "Holding out an animal averages each animal's trials, so they cannot also be fitted "
            "jointly. Use trials=average, or animals=pool."
        )


def _check_matched(procedure: Procedure, by_animal: bool) -> None:
    """``by_animal`` says whether a held-out animal has channels that the others have too."""
    scheme = procedure.validation.cv.name
    if scheme == "channels" or (scheme == "channel_groups" and not by_animal):
        raise InputError(
            "A model of matched channels has one row for each output channel, so it cannot predict "
            "channels that were held out. Use cv=stimuli, groups or trials; cv=channel_groups "
            "works if the animals share their channels' names and animals=average."
        )
    if procedure.validation.joint:
        raise InputError(
            "A model of matched channels pairs an input with an output response, and trials of the "
            "two layers need not correspond. Use trials=average."
        )


def stack_animals(
    dataset: Dataset, averaged: Dataset, inputs_too: bool
) -> tuple[LayerArrays, list[str]]:
    """Arrays of animals × stimuli × the channels of ``averaged``, and the animals' names.

    An input that is not by animal goes into one more row, which has no output and so is never
    held out.
    """
    animals = sorted({*dataset.output.group_names, *dataset.input.group_names})
    outputs = channels.stacked(dataset.output, animals, averaged.output.channels)
    if inputs_too:
        inputs = channels.stacked(dataset.input, animals, averaged.input.channels)
    else:
        missing = np.full((len(animals), *averaged.X.shape), np.nan)
        inputs = np.concatenate([missing, [averaged.X]])
        outputs = np.concatenate([outputs, np.full_like(outputs[:1], np.nan)])
    numbers = np.arange(len(inputs))
    arrays = replace(LayerArrays.of(averaged), inputs=inputs, outputs=outputs, animals=numbers)
    return arrays, animals


def _notes_on_held_out_inputs(arrays: LayerArrays, animals: list[str]) -> list[str]:
    notes = ["Each animal in turn was held out of both layers."]
    lacking = [
        name
        for name, X, y in zip(animals, arrays.inputs, arrays.outputs, strict=True)
        if np.isnan(X).any() and not np.isnan(y).all()
    ]
    if lacking:
        notes.append(
            f"{', '.join(lacking)}: some or all input channels were not recorded, so the other "
            "animals' mean stood in for them."
        )
    return notes
