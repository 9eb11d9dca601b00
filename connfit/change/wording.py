"""The verdict and its method in words, each built from the numbers that it describes."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from connfit.change.agreement import LEVEL
from connfit.change.layers import Layer
from connfit.change.mechanisms import MECHANISMS
from connfit.change.pattern import n_permutations
from connfit.change.replicates import Replicated, Splits
from connfit.findings import Findings

_QUESTIONS = {
    "related": "Are the layers related at all?",
    "pattern": "Do they share more than each stimulus's strength?",
    "change": "Do they differ more than two halves of one layer do?",
    "beyond_generic": "Do they still differ after the generic mechanisms?",
    "circuit": "Does a circuit predict the rest, for new stimuli, in other replicates?",
}
_CENTRING = {
    "none": "as recorded",
    "stimulus": "after removing each stimulus's mean",
    "channel": "after removing each channel's mean",
    "both": "after removing each stimulus's and each channel's mean",
}


def table_of_tests(metrics: Mapping[str, float]) -> pd.DataFrame:
    rows = [
        (name, question, p, p <= LEVEL)
        for name, question in _QUESTIONS.items()
        if (p := metrics.get(f"p_{name}")) is not None
    ]
    return pd.DataFrame(rows, columns=["test", "question", "p", "shown"])


def verdict(outcome: str, obstacle: str | None, found: Findings) -> str:
    metrics = found.metrics
    if obstacle:
        sentences = [f"Whether the layer changes the geometry was not tested, because {obstacle}."]
        if "p_pattern" in metrics:
            sentences.append(_relation(metrics))
        if "agreement_low" in metrics:
            sentences.append(f"As an estimate only, {_agreement(metrics)}.")
        return " ".join(sentences)
    if "p_change" not in metrics:
        return (
            "The output's geometry is the input's: their similarities are the same but for a gain "
            "and a constant (agreement 1.00), so there is no change to test."
        )
    measured = _agreement(metrics)
    if outcome in ("nothing", "strength"):
        return (
            f"{_relation(metrics)} So no difference between them can be put down to the layer; "
            f"{measured}. More stimuli may yet show a shared pattern."
        )
    if outcome == "unchanged":
        return (
            f"{_relation(metrics)} No change of geometry is shown ({_p(metrics, 'change')}): "
            f"{measured}. A change too small or too variable for these replicates remains possible."
        )
    changed = f"The layer changes the geometry ({_p(metrics, 'change')}): {measured}."
    if not metrics.get("agreement_high", 1) < 1:
        changed = f"{changed[:-1]}; the size of the change is uncertain."
    if outcome == "generic":
        rest = (
            f"No change beyond them is shown ({_p(metrics, 'beyond_generic')}), which does not "
            "rule one out."
        )
    else:
        predicts = "no circuit is shown to predict"
        if outcome == "circuit":
            predicts = "a circuit predicts"
        rest = (
            f"A change remains beyond them ({_p(metrics, 'beyond_generic')}), and {predicts} it "
            f"for new stimuli in other replicates ({_p(metrics, 'circuit')})."
        )
    return " ".join([_relation(metrics), changed, _mechanisms(found), rest])


def _agreement(metrics: Mapping[str, float]) -> str:
    interval = "too few replicates for an interval"
    if "agreement_low" in metrics:
        interval = (
            f"95% interval {metrics['agreement_low']:z.2f} to {metrics['agreement_high']:z.2f}"
        )
    return (
        f"the layers' agreement, corrected for noise, is {metrics['agreement']:z.2f} ({interval}), "
        "where 1 is no change"
    )


def _p(metrics: Mapping[str, float], test: str) -> str:
    p = metrics[f"p_{test}"]
    # Two digits could round a p just above the level down to it.
    return f"p = {p:.3g}" if LEVEL < p < 1.02 * LEVEL else f"p = {p:.2g}"


def _relation(metrics: Mapping[str, float]) -> str:
    pattern, related = _p(metrics, "pattern"), _p(metrics, "related")
    if metrics["p_pattern"] <= LEVEL:
        return f"The output follows the input's pattern, and not just its strength ({pattern})."
    if metrics["p_related"] <= LEVEL:
        return (
            f"The layers are related ({related}), but are not shown to share more than how "
            f"strongly each stimulus drives them ({pattern})."
        )
    return f"The layers are not shown to be related ({related}) or to share a pattern ({pattern})."


def _mechanisms(found: Findings) -> str:
    best = found.tables["mechanisms"].iloc[0]
    each, together = MECHANISMS[best["mechanism"]], found.metrics.get("agreement_generic")
    if best["parameter"] == each.rest:
        return "None of the generic mechanisms brings the input closer to the output."
    name = each.above_rest if best["parameter"] > each.rest else each.below_rest
    sentence = f"Of the generic mechanisms, {name} fits best"
    if np.isfinite(best["agreement"]) and together is not None:
        sentence += f" (agreement {best['agreement']:z.2f}), and all together give {together:z.2f}"
    return f"{sentence}."


def _counted(each: Replicated) -> str:
    return f"{each.count} {'animals or fields' if each.unit == 'groups' else each.unit}"


def replicates(splits: Splits | None) -> str:
    if splits is None:
        return ""
    first, second = splits.layers
    sentence = f"The input's {_counted(first)} and the output's {_counted(second)} were halved"
    units = {first.unit, second.unit}
    if splits.shared_blocks() and units == {"groups"}:
        sentence += ", keeping together those that have the same name in both layers"
    if splits.shared_blocks() and units == {"repeats"}:
        sentence += ", keeping together those in the same position"
    if units == {"groups"}:
        scope = "other animals or fields like these"
    elif units == {"repeats"}:
        scope = "other repeats like these"
    elif "trials" in units:
        scope = "new trials of these channels only"
    elif units == {"channels"}:
        scope = "other channels like these, in these animals only"
    elif "channels" in units:
        narrow = first if first.unit == "channels" else second
        scope = f"other such replicates, but in the {narrow.layer.role} for these animals only"
    else:
        scope = "other such replicates"
    return f"{sentence}, so the answer holds for {scope}."


def methods(
    splits: Splits | None, center: str, obstacle: str | None, metrics: Mapping[str, float]
) -> str:
    sentences = []
    if splits is not None:
        n = splits.layers[0].layer.values.shape[1]
        sentences.append(
            f"We compared the layers' similarities (inner products of the responses, "
            f"{_CENTRING[center]}) over all pairs of {n} stimuli. We tested for any relation with "
            f"{n_permutations(n)} permutations of the stimuli, and for a shared pattern with as "
            "many among stimuli of similar strength, after removing each layer's common pattern."
        )
    if splits is not None and "p_change" in metrics:
        first, second = map(_counted, splits.layers)
        spread = "a jackknife over the replicates"
        if all(each.unit == "trials" for each in splits.layers):
            spread = "the differences between the halves"
        fitted = ", ".join(name for name in MECHANISMS if f"mechanism_{name}" in metrics)
        sentences.append(
            f"We split the input's {first} and the output's {second} into halves in "
            f"{len(splits)} ways. Agreement was the correlation of the layers' similarities across "
            "halves, corrected by that between the halves of each layer, and its 95% interval "
            f"came from {spread}, with no widening. The p value for a "
            "change was the share of splits in which the layers agreed as well with each other as "
            f"with themselves (allowing for how little a few trials can vary; with 2 trials or "
            "fewer than 6 other replicates, we took the larger of that p and one over stimuli). "
            f"We repeated that test after fitting generic mechanisms ({fitted}) "
            "to the input. Last, a Bayesian linear circuit was fitted to one half, and predicted "
            "each pair of stimuli from all the others; its predicted change was tested against "
            "that in the other half, both over replicates and over stimuli, and we give the "
            f"larger p. All tests were one-sided, at p = {LEVEL}."
        )
    if obstacle:
        sentences.append(f"A change of geometry could not be tested, because {obstacle}.")
    return " ".join(sentences)


def cautions(recorded: Sequence[Layer], center: str) -> list[str]:
    notes = []
    for layer in recorded:
        squares = layer.moments.similarity.diagonal()
        if squares.min() > 0 and np.ptp(squares) < 1e-3 * squares.min():
            notes.append(
                f"Every stimulus is equally strong in the {layer.role}, as in a correlation matrix "
                "or after z-scoring. That shrinks weak stimuli more in the noisier layer, which "
                "can pass for a change. If you can, give responses that were not rescaled."
            )
        if layer.has_gaps and not layer.is_matrix:
            notes.append(
                f"The {layer.role} has gaps, so for each pair of stimuli the tests of change used "
                "the channels that have both."
            )
    matrices = [layer.is_matrix for layer in recorded]
    if center in ("stimulus", "both") and any(matrices) and not all(matrices):
        notes.append(
            "Each stimulus's mean was removed from one layer only, since the other is a matrix. "
            "That passes for a change unless the matrix was made from responses centred likewise."
        )
    return notes
