"""Statements across animals: a score for each, and intervals in which an animal is the unit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from connfit._progress import Stage
from connfit.circuit.factored import entries
from connfit.circuit.readouts import lateral_weights
from connfit.data import channels
from connfit.data.dataset import Dataset
from connfit.data.names import listed
from connfit.errors import InputError
from connfit.evaluation.baselines import Baseline
from connfit.evaluation.held_out import Scores, cross_validate
from connfit.evaluation.scores import (
    SCOPES,
    Comparison,
    Interval,
    across_animals,
    comparisons_table,
)
from connfit.findings import Findings
from connfit.solvers.circuit import Circuit
from connfit.steps.arrangement import arrange
from connfit.steps.final_fit import fit_on_all, for_raw_data
from connfit.steps.procedure import Procedure

# By animal: its circuit, and the names of that circuit's channels.
Circuits = Mapping[str, tuple[Circuit, Sequence[str]]]


def score_across_animals(
    by_animal: Mapping[str, Scores],
    scope: str,
    baselines: Sequence[Baseline],
    n_folds: int | None,
    notes: Sequence[str] = (),
) -> Findings:
    """Each animal's scores, and their means with Student's interval across the animals.

    Args:
        scope: the scores to use; a key of ``SCOPES``.
        n_folds: the folds in which the animals were held out; None if each was fitted alone.
        notes: on how the animals were fitted.
    """
    kind, predictor = SCOPES[scope].totals, SCOPES[scope].predictor
    scored = {
        animal: scores[kind]
        for animal, scores in by_animal.items()
        if predictor in scores.get(kind, {})
    }
    if not scored:
        return Findings()

    def column(name: str) -> np.ndarray:
        return np.array([scores[name] for scores in scored.values()])

    table = pd.DataFrame({"animal": list(scored), "model": column(predictor)})
    mean = across_animals(column(predictor), n_folds)
    if mean.high is not None:
        mean = replace(mean, high=min(mean.high, 1.0))
    metrics = mean.metrics("animals_r2") | {"n_animals": len(scored)}

    comparisons = []
    for baseline in baselines:
        if not all(baseline.name in scores for scores in scored.values()):
            continue
        table[baseline.name] = baseline_r2 = column(baseline.name)
        # A baseline that is never anchored meets the model's plain prediction.
        model_r2 = column(predictor if baseline.anchored else "model")
        lead = across_animals(model_r2 - baseline_r2, n_folds)
        comparisons.append(Comparison(scope, baseline.name, float(baseline_r2.mean()), lead))
        metrics |= lead.metrics(f"animals_delta_{baseline.name}")

    unscored = [animal for animal in by_animal if animal not in scored]
    notes = [
        *(f"{animal} has no score, since its held-out values do not vary." for animal in unscored),
        *notes,
    ]
    return Findings(
        metrics=metrics,
        tables={"animal_scores": table, "animal_differences": comparisons_table(comparisons)},
        arrays={"animal_notes": np.array(notes, dtype=str)},
        texts={"animals": "held out" if n_folds else "separate"},
        notes=notes,
    )


def fit_each_animal(
    given: Dataset, procedure: Procedure, findings: Findings, stage: Stage
) -> tuple[Findings, dict[str, Any]]:
    """With ``animals=separate``: the scores across animals fitted alone, and each one's model.

    ``findings`` are those of the fit to all the animals, whose strongest pairs are looked up in
    each animal's own circuit.
    """
    if procedure.config.animals != "separate":
        return Findings(), {}
    procedure = replace(procedure, config=replace(procedure.config, animals="pool"))
    animals, notes = _animals_to_fit(given)
    tick = stage("Animals", len(animals))
    scores, circuits, models = {}, {}, {}
    for animal in animals:
        try:
            data, own = arrange(channels.of_animal(given, animal), procedure)
            held_out = cross_validate(data.arrays, own.search, own.validation, own.baselines)
            fit = fit_on_all(data, own)
        except InputError as error:
            raise InputError(f"In {animal}: {error}") from error
        scores[animal], models[animal] = held_out.scores(), for_raw_data(fit, data)
        if data.has_channels:
            circuits[animal] = fit.circuit(), data.dataset.input.channels
        n_stimuli = data.arrays.n_stimuli
        if n_stimuli < len(given.stimuli):
            notes.append(f"{animal} was fitted and scored on the {n_stimuli} stimuli that it has.")
        tick()

    scope = findings.texts["scope"]
    across = score_across_animals(scores, scope, procedure.baselines, None, notes)
    if across.tables and "gains" in findings.tables:
        tables = {"animal_gains": _gains_across(circuits)}
        if "strongest_pairs" in findings.tables:
            tables["animal_pairs"] = _weights_across(circuits, findings.tables["strongest_pairs"])
        across |= Findings(tables=tables)
    return across, models


def _animals_to_fit(given: Dataset) -> tuple[list[str], list[str]]:
    """Those that have both layers or, if none has, all that have an output; and notes on that."""
    paired = channels.animals_with_both(given)
    if not paired:
        note = (
            "No animal has both layers, so each output animal was fitted against the same mean "
            "input. The intervals across animals leave out the uncertainty of that input."
        )
        return given.output.group_names, [note]
    notes = [f"The layers were paired by the animals' names: {listed(paired)}."]
    for animal in given.input.group_names + given.output.group_names:
        if animal not in paired:
            notes.append(f"{animal} has only one layer, and so no circuit.")
    return paired, notes


def _gains_across(circuits: Circuits) -> pd.DataFrame:
    """Each channel's gain in every animal that has it."""
    gains = pd.DataFrame(
        {animal: pd.Series(Z.diagonal(), list(names)) for animal, (Z, names) in circuits.items()}
    )
    return _with_means(pd.DataFrame({"channel": gains.index}), gains)


def _weights_across(circuits: Circuits, pairs: pd.DataFrame) -> pd.DataFrame:
    """The lateral weight of each listed pair, in every animal that has both of its channels."""
    weights = pd.DataFrame(np.nan, index=range(len(pairs)), columns=list(circuits))
    for animal, (Z, names) in circuits.items():
        W = lateral_weights(Z)
        if W is not None:
            to = pd.Index(names).get_indexer(pairs["to"])
            source = pd.Index(names).get_indexer(pairs["from"])
            weights[animal] = np.where((to >= 0) & (source >= 0), entries(W, to, source), np.nan)
    return _with_means(pairs[["kind", "from", "to"]].reset_index(drop=True), weights)


def _with_means(labels: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
    """The labels, each row's mean and interval across the animals, and a column for each animal."""
    rows = []
    for row in values.to_numpy(dtype=float):
        present = row[~np.isnan(row)]
        mean = across_animals(present) if len(present) else Interval(np.nan)
        rows.append((mean.value, mean.low, mean.high, len(present)))
    means = pd.DataFrame(rows, columns=["mean", "low", "high", "n_animals"], dtype=float)
    means = means.astype({"n_animals": int})
    return pd.concat([labels, means, values.reset_index(drop=True)], axis=1)
