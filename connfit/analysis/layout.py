"""Lay a data set out for an analysis: average it over animals, and match its channels."""

from collections import Counter
from dataclasses import replace

import numpy as np

from connfit.analysis.settings import Settings
from connfit.data import channels
from connfit.data.dataset import Dataset
from connfit.errors import InputError
from connfit.evaluation.schemes import Panel, Scheme


def laid_out(data: Dataset, settings: Settings) -> tuple[Dataset, Panel, list[str]]:
    """The data set whose channels the circuit links, its arrays, and its animals by number."""
    scheme = settings.validation.scheme
    animal_out = scheme.name == "channel_groups"
    in_both = bool(channels.animals_with_both(data))
    recurring = [layer for layer in channels.LAYERS if channels.recurring(data, layer)]
    average = settings.animals in ("average", "separate") or (
        settings.animals == "auto"
        and animal_out
        and (in_both or settings.needs_matched_channels)
        and "output" in recurring
    )
    _check(data, settings, average)
    _check_repeats(data, scheme)
    if settings.animals == "separate" and not recurring:
        average = False
    arranged = channels.averaged(data, recurring_only=animal_out) if average else data
    if settings.needs_matched_channels:
        arranged = channels.matched(arranged)
    panel, animals = Panel.of(arranged), sorted(set(arranged.output_groups or ()))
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
    return replace(arranged, notes=[*arranged.notes, *notes]), panel, animals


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


def _check(data: Dataset, settings: Settings, average: bool) -> None:
    scheme, joint = settings.validation.scheme, settings.validation.joint
    animal_out = scheme.name == "channel_groups"
    refusals = {
        "animals=separate needs animals that have both layers, and these data have none. Name "
        "each channel's animal, alike in both layers.":
            settings.animals == "separate" and not channels.animals_with_both(data),
        "animals=separate fits each animal alone, so no animal can be held out. Use cv=stimuli, "
        "or animals=average.":
            settings.animals == "separate" and animal_out,
        "Holding out an animal averages each animal's trials, so they cannot also be fitted "
        "jointly. Use trials=average, or animals=pool.":
            average and animal_out and joint,
    }  # fmt: skip
    if settings.needs_matched_channels:
        refusals |= {
            "A model of matched channels has one row for each output channel, so it cannot predict "
            "channels that were held out. Use cv=stimuli, groups or trials; cv=channel_groups "
            "works if the animals share their channels' names and animals=average.":
                scheme.name == "channels"
                or (animal_out and not (average and channels.recurring(data, "output"))),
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
    animals = sorted({*channels.animals_of(data, "output"), *channels.animals_of(data, "input")})
    outputs = channels.stacked(data, "output", animals, arranged.output_channels)
    if inputs_too:
        inputs = channels.stacked(data, "input", animals, arranged.input_channels)
    else:
        inputs = np.concatenate([np.full((len(animals), *arranged.X.shape), np.nan), [arranged.X]])
        outputs = np.concatenate([outputs, np.full_like(outputs[:1], np.nan)])
    numbers = np.arange(len(inputs))
    return replace(Panel.of(arranged), inputs=inputs, outputs=outputs, animals=numbers), animals
