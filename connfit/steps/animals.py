"""Statements across animals: a score for each, and intervals in which an animal is the unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from connfit._progress import Stage
from connfit.circuit.lateral import entries, lateral_weights
from connfit.circuit.readouts import Readout
from connfit.data import channels
from connfit.data.dataset import LAYERS, Dataset
from connfit.data.names import listed
from connfit.errors import InputError
from connfit.estimators.contract import circuit_of
from connfit.evaluation.baselines import Baseline
from connfit.evaluation.held_out import cross_validate
from connfit.evaluation.intervals import FEWEST_ANIMALS, Interval, across_animals
from connfit.findings import Findings
from connfit.solvers.circuit import Circuit
from connfit.steps.evidence import SCOPES, Comparison, comparisons_in, comparisons_table
from connfit.steps.layout import Layout, lay_out
from connfit.steps.prediction import held_out_in
from connfit.steps.refit import refit

# For each kind of value that is scored, each predictor's R².
Scores = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True, eq=False)
class Animals:
    """
    Attributes:
        how: ``held out`` if each animal was predicted from the others, or ``separate`` if each had
            a circuit of its own and was scored on its own held-out data.
        scope: the scores used; a key of ``evidence.SCOPES``.
        scores: a row for each ``animal``, with the R² of the ``model`` and of each baseline.
        score, comparisons: means over the animals, with Student's interval across them.
        gains, pairs: for separate circuits, each channel's gain and each listed lateral weight in
            every animal, with their mean and interval across the animals.
    """

    how: str
    scope: str
    scores: pd.DataFrame
    score: Interval
    comparisons: list[Comparison]
    gains: pd.DataFrame | None = None
    pairs: pd.DataFrame | None = None
    notes: list[str] = field(default_factory=list)

    def findings(self) -> Findings:
        metrics = self.score.metrics("animals_r2") | {"n_animals": len(self.scores)}
        for each in self.comparisons:
            metrics |= each.difference.metrics(f"animals_delta_{each.opponent}")
        tables = {
            "animal_scores": self.scores,
            "animal_differences": comparisons_table(self.comparisons),
            "animal_gains": self.gains,
            "animal_pairs": self.pairs,
        }
        return Findings(
            metrics=metrics,
            tables=tables,
            arrays={"animal_notes": np.array(self.notes, dtype=str)},
            texts={"animals": self.how},
            notes=self.notes,
        )

    @classmethod
    def of(cls, found: Findings) -> Self | None:
        if "animals" not in found.texts:
            return None
        m, tables = found.metrics, found.tables
        return cls(
            how=found.texts["animals"],
            scope=found.texts["scope"],
            scores=tables["animal_scores"].copy(),
            score=Interval(m["animals_r2"], m.get("animals_r2_low"), m.get("animals_r2_high")),
            comparisons=comparisons_in(tables.get("animal_differences")),
            gains=tables.get("animal_gains"),
            pairs=tables.get("animal_pairs"),
            notes=found.arrays["animal_notes"].tolist(),
        )

    @property
    def sentence(self) -> str:
        n = len(self.scores)
        how = "each predicted from the others" if self.how == "held out" else "each fitted alone"
        if n < FEWEST_ANIMALS:
            return (
                f"There are too few animals for an interval across them: {n}, where it needs "
                f"{FEWEST_ANIMALS}. Their mean R² is {self.score.value:z.3f}, {how}."
            )
        return f"Across {n} animals, {how}, the mean R² is {self.score.text()}."


def score_held_out_animals(layout: Layout, found: Findings) -> Findings:
    held = {layout.animals[i]: scores for i, scores in held_out_in(found).animal_scores.items()}
    n_folds = layout.plan.validation.scheme.n_folds(layout.panel)
    animals = across(held, found.texts["scope"], layout.plan.baselines, n_folds)
    return animals.findings() if animals else Findings()


def fit_each_animal(
    data: Dataset, layout: Layout, found: Findings, stage: Stage
) -> tuple[Findings, dict[str, Any]]:
    """The scores across animals that were fitted alone, and each one's model."""
    plan = replace(layout.plan, config=replace(layout.plan.config, animals="pool"))
    fitted, notes = _animals_to_fit(data)
    tick = stage("Animals", len(fitted))
    scores, circuits, models = {}, {}, {}
    for animal in fitted:
        try:
            own = lay_out(channels.of_animal(data, animal), plan)
            held_out = cross_validate(own.panel, own.plan.search, plan.validation, plan.baselines)
            fit = refit(own, held_out)
        except InputError as error:
            raise InputError(f"In {animal}: {error}") from error
        scores[animal], models[animal] = held_out.scores(), fit.for_raw_data()
        circuits[animal] = (circuit_of(fit.model), own.dataset.input.channels)
        if (count := len(own.dataset.stimuli)) < len(data.stimuli):
            notes.append(f"{animal} was fitted and scored on the {count} stimuli that it has.")
        tick()
    if (animals := across(scores, found.texts["scope"], plan.baselines, None)) is None:
        return Findings(), models
    if readout := Readout.of(found):
        gains, pairs = circuits_across(circuits, readout.strongest_pairs)
        animals = replace(animals, gains=gains, pairs=pairs)
    return replace(animals, notes=animals.notes + notes).findings(), models


def _animals_to_fit(data: Dataset) -> tuple[list[str], list[str]]:
    """Those that have both layers or, if none has, all that have an output; and notes on that."""
    if both := channels.animals_with_both(data):
        every = (name for layer in LAYERS for name in data.layers[layer].group_names)
        notes = [f"{x} has only one layer, and so no circuit." for x in every if x not in both]
        return both, [f"The layers were paired by the animals' names: {listed(both)}.", *notes]
    note = (
        "No animal has both layers, so each output animal was fitted against the same mean input. "
        "The intervals across animals leave out the uncertainty of that input."
    )
    return data.output.group_names, [note]


def across(
    by_animal: Mapping[str, Scores], scope: str, baselines: Sequence[Baseline], n_folds: int | None
) -> Animals | None:
    """Sum up the scores of animals held out in ``n_folds`` folds or, with None, fitted alone."""
    totals, predictor = SCOPES[scope].totals, SCOPES[scope].predictor
    scored = {name: x[totals] for name, x in by_animal.items() if predictor in x.get(totals, {})}
    if not scored:
        return None
    opponents = [b for b in baselines if all(b.name in scores for scores in scored.values())]
    table = pd.DataFrame(
        {"animal": name, "model": scores[predictor]} | {b.name: scores[b.name] for b in opponents}
        for name, scores in scored.items()
    )
    ours, plain = table["model"].to_numpy(), np.array([x["model"] for x in scored.values()])
    comparisons = []
    for each in opponents:
        theirs = table[each.name].to_numpy()
        difference = across_animals((ours if each.anchored else plain) - theirs, n_folds)
        comparisons.append(
            Comparison(scope, each.name, each.title, float(theirs.mean()), difference)
        )
    score = across_animals(ours, n_folds)
    score = score if score.high is None else replace(score, high=min(score.high, 1.0))
    notes = [
        f"{name} has no score, since its held-out values do not vary."
        for name in by_animal
        if name not in scored
    ]
    how = "held out" if n_folds else "separate"
    return Animals(how, scope, table, score, comparisons, notes=notes)


def circuits_across(
    circuits: Mapping[str, tuple[Circuit, Sequence[str]]], listed: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each animal's gains, and its weights for the ``listed`` pairs, from its circuit and names."""
    gains = pd.DataFrame(
        {animal: pd.Series(Z.diagonal(), list(names)) for animal, (Z, names) in circuits.items()}
    )
    weights = {}
    for animal, (Z, names) in circuits.items():
        to, source = (pd.Index(names).get_indexer(listed[end]) for end in ("to", "from"))
        W = lateral_weights(Z)
        found = np.full(len(listed), np.nan) if W is None else entries(W, to, source)
        weights[animal] = np.where((to >= 0) & (source >= 0), found, np.nan)
    pairs = listed[["kind", "from", "to"]].reset_index(drop=True)
    channels = pd.DataFrame({"channel": gains.index})
    return _summed_up(channels, gains), _summed_up(pairs, pd.DataFrame(weights))


def _summed_up(labels: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
    rows = [row[~np.isnan(row)] for row in values.to_numpy(dtype=float)]
    found = [across_animals(row) if len(row) else Interval(np.nan) for row in rows]
    ends = [(x.value, x.low, x.high) for x in found]
    summary = pd.DataFrame(ends, columns=["mean", "low", "high"], dtype=float)
    summary["n_animals"] = [len(row) for row in rows]
    return pd.concat([labels, summary, values.reset_index(drop=True)], axis=1)
