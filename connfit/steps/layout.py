"""Lay a data set out for a fit: average it over animals, and match its channels."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from connfit.data import channels
from connfit.data.dataset import LAYERS, Dataset
from connfit.data.embedding import Embedding
from connfit.data.layer import Positions
from connfit.data.screening import screen
from connfit.errors import InputError
from connfit.estimators.contract import capabilities_of
from connfit.evaluation.schemes import Panel, Scheme
from connfit.findings import Findings
from connfit.steps.data_summary import DataSummary, summarise
from connfit.steps.plan import Plan


@dataclass(frozen=True, eq=False)
class Layout:
    """
    Attributes:
        dataset, panel: the data with the channels that the circuit links, and their arrays.
        animals: the name of each animal that the panel numbers.
        plan: the plan, as far as these data allow it.
        embedding: what turned a matrix into the input's channels, if it was one.
    """

    dataset: Dataset
    panel: Panel
    animals: list[str]
    plan: Plan
    summary: DataSummary
    embedding: Embedding | None = None

    def findings(self) -> Findings:
        return self.summary.findings() | Findings(notes=list(self.dataset.notes))


def lay_out(given: Dataset, plan: Plan) -> Layout:
    _check_repeats(given, plan.validation.scheme)
    data, embedding = given, None
    if given.input.kind != "responses":
        data, plan, embedding = _with_embedded_input(given, plan)
    data, panel, animals = _arrange_channels(data, plan)
    plan.validation.scheme.check(panel)
    plan = plan.for_channels(len(data.input.channels))
    return Layout(data, panel, animals, plan, summarise(given, data), embedding)


def doubts_about(data: Dataset, plan: Plan) -> list[str]:
    """The source's warnings, and those on values that would break or flatter this fit."""
    grouped = plan.validation.scheme.name == "groups"
    centred = plan.validation.preprocessor.center in ("channel", "both")
    return [*data.warnings, *screen(data, grouped, centred)]


def _with_embedded_input(data: Dataset, plan: Plan) -> tuple[Dataset, Plan, Embedding]:
    """Channels with the matrix's similarities, and a plan that cannot tell them from real ones."""
    what, scaler = f"the input is a {data.input.kind} matrix", plan.validation.preprocessor
    for model in plan.models:
        if capabilities_of(model).needs_channels:
            raise InputError(
                f"This {type(model).__name__} needs the input's channels, and {what}. Use "
                "model=posterior or model=free, or give the input's responses."
            )
    if scaler.scale != "none" or scaler.center in ("stimulus", "both") or plan.validation.joint:
        raise InputError(
            f"This preprocessing, or trials=joint, needs the input's channels, and {what}. Use "
            "preprocess=rms, none or center_channel, with trials=average."
        )
    embedding = Embedding(data.input.kind).fit(data.X)
    note = (
        f"Since {what}, whatever needs its channels is left out: gains, lateral weights, modes "
        "over channels, the strength-only baseline and the post's claims about Z."
    )
    notes = [*data.notes, note]
    if embedding.clipped_ > 1e-6:
        notes.append(
            f"No responses could give the input's matrix exactly: {embedding.clipped_:.2%} of its "
            "spectrum is negative, and the model was fitted without that part."
        )
    if data.input.kind == "dissimilarity":
        scaler = clone(scaler).set_params(center="channel")
    plan = replace(
        plan,
        validation=replace(plan.validation, preprocessor=scaler),
        baselines=[each for each in plan.baselines if each.name != "strength"],
    )
    embedded = data.replace(
        inputs=embedding.transform(data.X),
        input_kind="responses",
        input_channels=Positions(),
        input_groups=None,
        input_identities=None,
        planted=None,
        notes=notes,
    )
    return embedded, plan, embedding


def _arrange_channels(data: Dataset, plan: Plan) -> tuple[Dataset, Panel, list[str]]:
    """The data set whose channels the circuit links, its arrays, and its animals by number."""
    animal_out = plan.validation.scheme.name == "channel_groups"
    in_both = bool(channels.animals_with_both(data))
    recurring = [layer for layer in LAYERS if channels.recurring(data.layers[layer])]
    if plan.config.animals == "auto":
        average = any(data.layers[layer].gaps.any() for layer in recurring) or (
            animal_out and "output" in recurring and (in_both or plan.needs_matched_channels)
        )
    elif plan.config.animals == "separate":
        average = bool(recurring)
    else:
        average = plan.config.animals == "average"
    _check(data, plan, average)
    arranged = channels.averaged(data, recurring_only=animal_out) if average else data
    arranged = channels.without_gaps(arranged)
    if plan.needs_matched_channels:
        arranged = channels.matched(arranged)
    panel, animals = Panel.of(arranged), sorted(set(arranged.output.groups or ()))
    notes = []
    stays = animal_out and in_both
    if average and animal_out and "output" in recurring:
        panel, animals = by_animal(data, arranged, "input" in recurring)
        stays &= "input" not in recurring
        if in_both and not stays:
            notes.append("Each animal in turn was held out of both layers.")
            if lacking := _lacking_inputs(panel, animals):
                notes.append(
                    f"{', '.join(lacking)}: some or all input channels were not recorded, so the "
                    "other animals' mean stood in for them."
                )
    elif recurring and not average:
        notes.append(
            "Channels of several animals were pooled, so the circuit also links channels of "
            "different animals. animals=average links channels by name instead."
        )
    if stays:
        notes.append(
            "A held-out animal's input stayed in training. To hold it out too, give the same "
            "channel the same name in every animal, and set animals=average."
        )
    return arranged.with_notes(*notes), panel, animals


def _lacking_inputs(panel: Panel, animals: list[str]) -> list[str]:
    layers = zip(animals, panel.inputs, panel.outputs, strict=True)
    return [name for name, X, y in layers if np.isnan(X).any() and not np.isnan(y).all()]


def _check_repeats(data: Dataset, scheme: Scheme) -> None:
    """Rows of one stimulus must not fall on both sides of a fold."""
    grouped = scheme.name == "groups" and data.stimulus_groups is not None
    units = data.stimulus_groups if grouped else range(len(data.stimuli))
    counts = Counter(name for name, _ in set(zip(data.stimuli, units or (), strict=True)))
    if scheme.unit == "stimuli" and (twice := [x for x in data.stimuli if counts[x] > 1]):
        raise InputError(
            f"Several rows are labelled {twice[0]!r}. Holding out one while training on another "
            "would let the fit score from memory. Average the repeats, pass arrays of trials × "
            "stimuli × channels, or give the repeats one group and use cv=groups."
        )


def _check(data: Dataset, plan: Plan, average: bool) -> None:
    scheme, joint = plan.validation.scheme, plan.validation.joint
    animal_out = scheme.name == "channel_groups"
    refusals = {
        "animals=separate fits each animal's output alone, and these data name no animals there. "
        "Name each output channel's animal.":
            plan.config.animals == "separate" and not data.output.group_names,
        "animals=separate fits each animal alone, so no animal can be held out. Use cv=stimuli, "
        "or animals=average.":
            plan.config.animals == "separate" and animal_out,
        "Holding out an animal averages each animal's trials, so they cannot also be fitted "
        "jointly. Use trials=average, or animals=pool.":
            average and animal_out and joint,
    }  # fmt: skip
    if plan.needs_matched_channels:
        refusals |= {
            "A model of matched channels has one row for each output channel, so it cannot predict "
            "channels that were held out. Use cv=stimuli, groups or trials; cv=channel_groups "
            "works if the animals share their channels' names and animals=average.":
                scheme.name == "channels"
                or (animal_out and not (average and channels.recurring(data.output))),
            "A model of matched channels pairs an input with an output response, and trials of the "
            "two layers need not correspond. Use trials=average.":
                joint,
        }  # fmt: skip
    for refusal, applies in refusals.items():
        if applies:
            raise InputError(refusal)


def by_animal(data: Dataset, arranged: Dataset, inputs_too: bool) -> tuple[Panel, list[str]]:
    """A panel whose first axis runs over animals. An input that is not by animal goes into one
    more row, which has no output and so is never held out."""
    animals = sorted({*data.output.group_names, *data.input.group_names})
    outputs = channels.stacked(data.output, animals, arranged.output.channels)
    if inputs_too:
        inputs = channels.stacked(data.input, animals, arranged.input.channels)
    else:
        inputs = np.concatenate([np.full((len(animals), *arranged.X.shape), np.nan), [arranged.X]])
        outputs = np.concatenate([outputs, np.full_like(outputs[:1], np.nan)])
    numbers = np.arange(len(inputs))
    return replace(Panel.of(arranged), inputs=inputs, outputs=outputs, animals=numbers), animals
