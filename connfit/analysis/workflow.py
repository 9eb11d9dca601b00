"""One analysis from start to end: assess, refit on everything, read the circuit, and judge."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning

from connfit._progress import Stage
from connfit.analysis import animals, claims, resampling
from connfit.analysis.alignment import align
from connfit.analysis.assessment import Assessment, assess
from connfit.analysis.diagonal_law import correlation
from connfit.analysis.explanation import Explanation
from connfit.analysis.layout import laid_out
from connfit.analysis.metrics import Metrics, applicable, per_mode
from connfit.analysis.readouts import Readout, read_circuit
from connfit.analysis.refit import Refit, refit
from connfit.analysis.result import DataSummary, Findings
from connfit.analysis.rotation import compare_with_similarity
from connfit.analysis.settings import Settings
from connfit.analysis.structure import chance_values, rank_curve, structure_of
from connfit.data import channels
from connfit.data.dataset import Dataset
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators import contract
from connfit.estimators.free import FreeConnectivity
from connfit.evaluation.held_out import cross_validate
from connfit.evaluation.intervals import FEWEST_STIMULI
from connfit.evaluation.nested import choose_on_all
from connfit.evaluation.schemes import Panel
from connfit.evaluation.selection import Search
from connfit.solvers.circuit import Circuit
from connfit.solvers.threads import cores_for


def carry_out(dataset: Dataset, settings: Settings, name: str, stage: Stage) -> Findings:
    """Warnings on the way are gathered in the findings, and not raised."""
    _, n_stimuli, n_channels = dataset.inputs.shape
    with (
        warnings.catch_warnings(record=True) as caught,
        # The steps pass arrays to each other, whatever output the user's pipelines ask for.
        config_context(transform_output="default"),
        cores_for((n_stimuli**2 * n_channels) ** (1 / 3)),
    ):
        warnings.simplefilter("always", ConnfitWarning)
        warnings.simplefilter("always", ConvergenceWarning)
        findings = _findings(dataset, settings, name, stage)
    return replace(findings, warnings=_condensed(caught))


def _findings(given: Dataset, settings: Settings, name: str, stage: Stage) -> Findings:
    dataset, panel, animal_names = laid_out(given, settings)
    data, validation = DataSummary.of(dataset, given.digest()), settings.validation
    validation.scheme.check(panel)
    settings = _within(settings, len(data.input_channels))

    assessed = assess(panel, data.stimulus_labels, settings, stage)
    tick = stage("Final fit", validation.n_outer(panel) + 1)
    fit = refit(panel, settings.search, validation, assessed.held_out, tick)
    model, sample = fit.model, fit.prepared.sample
    circuit, theory = contract.circuit_of(model), contract.theory_of(model)
    _check_circuit(model, circuit, len(data.input_channels))
    k = _n_modes(panel, settings, fit)
    structure = structure_of(model, sample, k, settings.boxed)
    explanation = structure.explanation
    metrics = fit.metrics | {"n_modes": len(explanation.modes)} | structure.metrics
    metrics |= assessed.metrics | _recovery(dataset, explanation)
    if contract.fits_responses(model):
        metrics |= compare_with_similarity(circuit, _from_similarity(panel, settings, fit))
    ranks = rank_curve(circuit, explanation)
    tick()

    count, evidence = settings.resampling.shuffles, assessed.evidence
    tick = stage("Shuffled labels", count)
    chance = chance_values(
        panel, validation, model, fit.selection.lam, k, structure.values, evidence.predicts,
        count, tick,
    )  # fmt: skip
    refits, stability, limits = _stability(panel, settings, fit, explanation, stage)
    readout = read_circuit(circuit, data.input_channels, settings.max_channels, resamples=refits)
    across, own_models = _animals(given, panel, settings, assessed, animal_names, readout, stage)
    final = applicable(metrics | stability | (across.metrics() if across else {}))
    return Findings(
        name=name,
        config=settings.described(data.name),
        data=data,
        metrics=final,
        evidence=evidence,
        comparisons=assessed.comparisons,
        claims=[
            claims.fit_claim(assessed.score, assessed.comparisons, evidence),
            claims.lam_claim(final, theory, "lam" in fit.selection.searched, evidence),
            *claims.structure_claims(structure.values, chance, theory, evidence),
        ],
        notes=[
            *dataset.notes,
            *_notes(panel, settings, fit, explanation),
            *assessed.notes,
            *limits,
            *(across.notes if across else ()),
        ],
        warnings=[],
        circuit=circuit,
        readout=readout,
        stimulus_gains=fit.stimulus_gains() if hasattr(model, "transform") else None,
        explanation=explanation,
        held_out=assessed.held_out,
        selection=fit.selection,
        influence=assessed.influence,
        mode_curve=assessed.mode_curve,
        rank_curve=ranks,
        sign_losses=structure.sign_losses,
        null_scores=assessed.null_scores,
        animals=across,
        advice=getattr(model, "advice", "") if contract.declared(model, "theory") else "",
        model=fit.for_raw_data(dataset),
        animal_models=own_models,
        dataset=dataset,
    )


def _within(settings: Settings, n_channels: int) -> Settings:
    """The settings without numbers of modes that exceed the channels."""
    counts = [k for k in settings.counts if k <= n_channels]
    fitted = contract.has_parameter(settings.search.model, "n_components")
    if not counts and not fitted and settings.counts[0] <= 2:
        # The default number of modes to explain must not stand in the way of one channel.
        counts = [n_channels]
    if not counts:
        raise InputError(
            f"n_components exceeds the {n_channels} input channels. Use at most {n_channels}."
        )
    more = {name: counts for name in settings.search.more}
    return replace(settings, counts=counts, search=replace(settings.search, more=more))


def _check_circuit(model: Any, circuit: Circuit, n_channels: int) -> None:
    if len(circuit.base) != n_channels:
        raise InputError(
            f"{type(model).__name__}'s circuit has {len(circuit.base)} channels, and the input has "
            f"{n_channels}. Z must be square, with a row for each input channel."
        )


def _n_modes(panel: Panel, settings: Settings, fit: Refit) -> int:
    """How many modes to explain: the model's own number, or the one that predicts best."""
    if contract.has_parameter(fit.model, "n_components"):
        return fit.model.n_components
    if len(settings.counts) == 1 or not contract.circuit_of(fit.model).weights.any():
        return settings.counts[0]
    folds = settings.validation.folds(settings.validation.outer(panel))
    return resampling.choose_rank(fit.model, folds, settings.counts)


def _from_similarity(panel: Panel, settings: Settings, fit: Refit) -> Circuit:
    """The post's circuit for the same data, which sees their similarities alone."""
    search = Search(FreeConnectivity())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConnfitWarning)
        chosen = choose_on_all(panel, fit.prepared, search, settings.validation)
        return contract.circuit_of(fit.prepared.sample.fit(search.model, chosen.params))


def _stability(
    panel: Panel, settings: Settings, fit: Refit, explanation: Explanation, stage: Stage
) -> tuple[list[Circuit], Metrics, list[str]]:
    if not (count := settings.resampling.stability):
        return [], {}, []
    if panel.n_stimuli < FEWEST_STIMULI:
        limit = (
            f"No mode stability, and no intervals on gains or weights: refitting on halves needs "
            f"at least {FEWEST_STIMULI} stimuli, and there are {panel.n_stimuli}."
        )
        return [], {}, [limit]
    relative, tick = fit.metrics.get("lam_relative"), stage("Refits on halves", count)
    circuits, metrics = resampling.half_refits(
        panel, settings.validation, fit.model, explanation.modes, relative, count, tick
    )
    return (circuits if count > 1 else []), metrics, []


def _animals(
    given: Dataset,
    panel: Panel,
    settings: Settings,
    assessed: Assessment,
    names: list[str],
    readout: Readout,
    stage: Stage,
) -> tuple[animals.Animals | None, dict[str, Any]]:
    """The scores across animals, and each animal's own model if it has one."""
    scope, baselines = assessed.evidence.scope, settings.baselines
    if settings.animals != "separate":
        held = {names[i]: scores for i, scores in assessed.held_out.animal_scores.items()}
        n_folds = settings.validation.scheme.n_folds(panel)
        return animals.across(held, scope, baselines, n_folds), {}
    both = channels.animals_with_both(given)
    tick, alone = stage("Animals", len(both)), replace(settings, animals="pool")
    scores, circuits, models = {}, {}, {}
    for animal in both:
        try:
            dataset, panel, _ = laid_out(channels.of_animal(given, animal), alone)
            search = _within(alone, len(dataset.input_channels)).search
            held_out = cross_validate(panel, search, settings.validation, baselines)
            fit = refit(panel, search, settings.validation, held_out)
        except InputError as error:
            raise InputError(f"In {animal}: {error}") from error
        scores[animal], models[animal] = held_out.scores(), fit.for_raw_data(dataset)
        circuits[animal] = (contract.circuit_of(fit.model), dataset.input_channels)
        tick()
    found = animals.across(scores, scope, baselines, None)
    if found is None:
        return None, models
    gains, pairs = animals.circuits_across(circuits, readout.strongest_pairs)
    every = (name for layer in channels.LAYERS for name in channels.animals_of(given, layer))
    notes = [f"{name} has only one layer, and so no circuit." for name in every if name not in both]
    return replace(found, gains=gains, pairs=pairs, notes=found.notes + notes), models


def _recovery(dataset: Dataset, explanation: Explanation) -> Metrics:
    planted = dataset.planted
    if planted is None or len(planted.diagonal) != len(explanation.diagonal):
        return {}
    found: Metrics = {"planted_diag_corr": correlation(planted.diagonal, explanation.diagonal)}
    if len(planted.modes) and len(explanation.modes):
        found |= per_mode("planted_cos", align(planted.modes, explanation.modes).cosines)
    return found


def _notes(panel: Panel, settings: Settings, fit: Refit, explanation: Explanation) -> list[str]:
    validation = settings.validation
    scheme, scaler = validation.scheme, validation.preprocessor
    by_channel = scaler.scale != "none" or scaler.center in ("stimulus", "both")
    gaps = validation.joint and bool(np.isnan(panel.inputs).any() or np.isnan(panel.outputs).any())
    notes = {
        f"There are only enough {scheme.name.replace('_', ' ')} for {scheme.n_folds(panel)} folds.":
            scheme.n_folds(panel) < scheme.n_splits,
        "Distances have no origin, so both layers were centred on their mean training stimulus.":
            panel.kind == "dissimilarity",
        "The output is a matrix, so only the input was z-scored, or centred by stimulus.":
            panel.kind != "responses" and by_channel,
        "In the joint fit, each missing trial was filled with the mean of the trials present.":
            gaps,
        "Each stimulus was normalised, so predicted responses are not in the recorded units.":
            contract.offers(fit.model, "predict_responses") and panel.kind == "responses"
            and fit.prepared.recorded_units() is None,
        "The λ curve ends in a plateau, whose largest λ was taken.":
            fit.selection.place == "plateau",
        "Z is not symmetric. The modes describe its symmetric part; the gains and lateral weights "
        "are those of the whole Z.":
            explanation.values.get("symmetry_error", 0) > 1e-3,
        "Some eigenvalues nearly tie, so those alignments are angles to their joint subspace.":
            any(match.tied.any() for match in explanation.alignments.values()),
        "The decomposition was still drifting when stopped: its modes and diagonal trade off.":
            not explanation.decomposition.converged,
    }  # fmt: skip
    return [note for note, applies in notes.items() if applies]


def _condensed(caught: list[warnings.WarningMessage]) -> list[str]:
    """One line for each place that warned, since every fold may repeat a warning."""
    kinds: dict[tuple[type, str], list[str]] = {}
    for warning in caught:
        text = str(warning.message)
        kinds.setdefault((warning.category, text[:16]), []).append(text)
    return [
        texts[-1]
        + (f" ({len(texts)} fits of this run gave such a warning.)" if len(texts) > 1 else "")
        for texts in kinds.values()
    ]
