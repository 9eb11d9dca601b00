"""The final fit: choose the parameters on all the data, refit, and wrap the model for raw data."""

import copy
import json
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit._flat import as_plain
from connfit._progress import Stage, no_tick
from connfit.circuit.factored import among
from connfit.data.layer import Positions
from connfit.data.preprocessing import Preprocessor
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators.contract import capabilities_of, circuit_of, response_predictor
from connfit.estimators.pipeline import CircuitPipeline
from connfit.estimators.similarity import r2
from connfit.evaluation.folds import TrainingSet
from connfit.evaluation.held_out import choose_on_all
from connfit.evaluation.selection import Selection, default_lam_note, edge_warning, lam_unit
from connfit.evaluation.splits import count_folds
from connfit.findings import Findings, Metrics
from connfit.solvers.circuit import Circuit
from connfit.steps.arrangement import ArrangedData
from connfit.steps.cache import remembered
from connfit.steps.procedure import Procedure


@dataclass(frozen=True, eq=False)
class FinalFit:
    """A model fitted to all the data.

    Attributes:
        model: fitted to ``train``, with the parameters that ``selection`` chose.
        lam_relative: its λ as a multiple of that parameter's unit, if it has one.
        seconds: how long that one fit took.
    """

    model: Any
    train: TrainingSet
    selection: Selection
    lam_relative: float | None
    seconds: float

    def circuit(self) -> Circuit:
        """Z between the input's channels, without the constant column of an adjusted input."""
        return among(circuit_of(self.model), slice(self.train.n_channels))


def fit_on_all(data: ArrangedData, procedure: Procedure, stage: Stage | None = None) -> FinalFit:
    """Choose the model's parameters on the outer folds, and fit it to all the data."""
    search, validation = procedure.search, procedure.model_validation
    n_folds = count_folds(data.arrays, validation.cv) * validation.cv.n_repeats
    tick = stage("Final fit", n_folds + 1) if stage else no_tick
    train = validation.prepare(data.arrays)
    grid = search.grid(train)
    if grid.offers_choice:
        content = procedure.content_of(search)
        selection = remembered(
            content and ("Final fit", data.arrays, content),
            lambda: choose_on_all(data.arrays, train, search, validation, tick),
        )
    else:
        unscored = np.full((1, 1), np.nan)
        selection = Selection(grid.candidates, grid.lams, unscored, unscored)

    started = time.perf_counter()
    model = train.fit(train.adapt(search.model), selection.params)
    seconds = time.perf_counter() - started
    n_rows, n_columns = len(circuit_of(model).base), train.X.shape[1]
    if n_rows != n_columns:
        raise InputError(
            f"{type(model).__name__}'s circuit has {n_rows} channels, and the input has "
            f"{n_columns}. Z must be square, with a row for each input channel."
        )
    lam_relative = None
    if selection.lam is not None:
        lam_relative = selection.lam / lam_unit(model, train)
        if message := edge_warning(selection.lam, selection.place):
            warnings.warn(message, ConnfitWarning, stacklevel=2)
    tick()
    return FinalFit(model, train, selection, lam_relative, seconds)


def describe_fit(
    fit: FinalFit, data: ArrangedData, procedure: Procedure, scores: Mapping[str, float]
) -> Findings:
    """The fit's own numbers and its search. ``scores`` are the run's held-out metrics."""
    capabilities = capabilities_of(fit.model)
    return Findings(
        metrics=_fit_metrics(fit),
        tables={"stimulus_gains": data.by_stimulus(_stimulus_gains(fit), ["gain"])},
        texts={"advice": capabilities.advice, "model_description": capabilities.description},
        notes=_notes(fit, data, procedure),
    ) | _search_findings(fit.selection, scores)


def for_raw_data(fit: FinalFit, data: ArrangedData) -> CircuitPipeline:
    """The model behind its preprocessing, to be used on the data as they were recorded."""
    model, train, scaler = copy.copy(fit.model), fit.train, fit.train.input_scaler
    factor, offset = train.recorded_units() or (np.ones(1), np.zeros(1))
    if scaler.rms and hasattr(model, "target_scale_"):
        # So that score and explain put an unscaled y on the scale of this fit.
        rescaled = train.scale
        if train.output_scaler and scaler.center == "none" and scaler.scale == "none":
            rescaled /= float(train.output_scaler.scale_[0]) ** 2
        model.target_scale_ = rescaled * model.target_scale_
        factor = factor * np.sqrt(rescaled)
        # So that a refit of the pipeline to an unscaled y finds this circuit again.
        if not scaler.adjust:
            model.scale_target = True
        elif fit.selection.lam is not None:
            # The adjustment then brings the input to y's own units, and λ must follow it.
            model.lam = fit.selection.lam / rescaled ** (capabilities_of(model).lam_power / 2)

    steps: list[tuple[str, Any]] = [("preprocess", scaler), ("model", model)]
    takes_names = scaler
    if data.embedding:
        steps.insert(0, ("embed", data.embedding))
    if train.input_steps is not None:
        takes_names = Preprocessor(rms=False).learnt_from(data.dataset.X)
        own = [(f"input_{name}", step) for name, step in train.input_steps.steps]
        steps = [("channels", takes_names), *own, *steps]
    channels = data.dataset.input.channels
    if not isinstance(channels, Positions):
        takes_names.channels_ = list(channels)
    pipeline = CircuitPipeline(steps)
    pipeline.output_units_ = [factor, offset]
    return pipeline


def _fit_metrics(fit: FinalFit) -> Metrics:
    model, selection = fit.model, fit.selection
    metrics: Metrics = {"fit_seconds": fit.seconds}
    if fit.lam_relative is not None:
        metrics["lam"] = selection.lam
        metrics["lam_relative"] = fit.lam_relative
        metrics["log10_lam_relative"] = np.log10(fit.lam_relative)
    scaler = fit.train.input_scaler
    if scaler.adjust:
        metrics["adjust_gain"] = scaler.gain_
        metrics["adjust_compression"] = scaler.compression_
        metrics["adjust_constant"] = scaler.constant_
    observed, predicted = fit.train.similarity(), np.asarray(model.predict_similarity(fit.train.X))
    pairs = np.triu(~np.isnan(observed), 1)
    metrics["r2_train"] = r2(observed[pairs], predicted[pairs])
    for name in ("loss", "dual_gap", "n_iter"):
        metrics[name] = getattr(model, f"{name}_", None)
    fitted = selection.candidates[selection.candidate] | dict(capabilities_of(model).reported())
    for name, value in fitted.items():
        if isinstance(value, Real):
            metrics[f"fit_{name}"] = float(value)
    return metrics


def _stimulus_gains(fit: FinalFit) -> Array:
    """‖Zx‖/‖x‖ for each stimulus, over its trials; NaN for one with no input."""

    def power(responses: Array) -> Array:
        return np.sum(np.square(responses), axis=1).reshape(fit.train.n_blocks, -1).sum(axis=0)

    inputs = fit.train.X[:, : fit.train.n_channels]
    before, after = power(inputs), power(fit.circuit().apply(inputs))
    return np.sqrt(after / np.where(before > 0, before, np.nan))


def _search_findings(selection: Selection, metrics: Mapping[str, float]) -> Findings:
    scores, unseen_scores = selection.scores, selection.unseen_scores
    if not selection.offers_choice:
        # The only point is the one that the outer folds have scored.
        scores = np.full((1, 1), metrics["r2_test"])
        unseen_scores = np.full((1, 1), metrics.get("r2_test_unseen", np.nan))
    table = pd.DataFrame(
        selection.point(candidate, index) | {"cv_r2": scores[candidate, index]}
        for candidate, index in np.ndindex(selection.shape)
    )
    return Findings(
        tables={"search": table if selection.searched else None},
        arrays={
            "search_lams": selection.lams,
            "search_scores": scores,
            "search_unseen_scores": unseen_scores,
            "search_choice": [selection.candidate, selection.index],
        },
        texts={
            "search_candidates": json.dumps(selection.candidates, default=as_plain),
            "search_place": selection.place,
        },
    )


def _notes(fit: FinalFit, data: ArrangedData, procedure: Procedure) -> list[str]:
    arrays, config, scaler = data.arrays, procedure.config, procedure.validation.preprocessor
    input_kind = data.embedding.kind if data.embedding else "responses"
    output_is_matrix = arrays.output_kind != "responses"
    notes = []
    if "dissimilarity" in (input_kind, arrays.output_kind):
        notes.append(
            "Distances have no origin, so both layers were centred on their mean training stimulus."
        )
    if output_is_matrix and (scaler.scale != "none" or scaler.center in ("stimulus", "both")):
        notes.append(
            "The output is a matrix, so only the input was z-scored, or centred by stimulus."
        )
    has_gaps = np.isnan(arrays.inputs).any() or np.isnan(arrays.outputs).any()
    if procedure.validation.joint and has_gaps:
        notes.append(
            "In the joint fit, each missing trial was filled with the mean of the trials present."
        )
    predicts_responses = response_predictor(fit.model) and not output_is_matrix
    if predicts_responses and fit.train.recorded_units() is None:
        notes.append(
            "Each stimulus was normalised, so predicted responses are not in the recorded units."
        )
    if fit.selection.place == "plateau":
        notes.append(
            "A range of λ up to the edge of the grid predicted equally well. The largest of them "
            "was taken, which keeps the circuit nearest to the identity."
        )
    lam_is_the_model_s = config.lam_grid is None and config.model is not None
    if lam_is_the_model_s and (note := default_lam_note(config.model)):
        notes.append(note)
    return notes
