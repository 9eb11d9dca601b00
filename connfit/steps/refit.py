"""The final fit: choose the parameters on all the data, refit, and wrap the model for raw data."""

import copy
import json
import time
import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit._flat import as_plain
from connfit._progress import Tick, no_tick
from connfit.circuit.metrics import Metrics
from connfit.data.layer import Positions
from connfit.errors import ConnfitWarning
from connfit.estimators.contract import capabilities_of, circuit_of
from connfit.estimators.pipeline import CircuitPipeline
from connfit.estimators.similarity import r2
from connfit.evaluation.held_out import HeldOut
from connfit.evaluation.lam_grid import edge_warning
from connfit.evaluation.nested import choose_on_all
from connfit.evaluation.preparation import Prepared
from connfit.evaluation.selection import Selection, default_lam_note
from connfit.findings import Findings
from connfit.steps.layout import Layout
from connfit.steps.resampling import lam_unit


@dataclass(frozen=True, eq=False)
class Refit:
    """``model`` is fitted to ``prepared.sample``, with the parameters that ``selection`` chose."""

    layout: Layout
    model: Any
    prepared: Prepared
    selection: Selection
    metrics: Metrics

    def findings(self) -> Findings:
        found = Findings(
            metrics=self.metrics,
            tables={"stimulus_gains": self.layout.summary.by_stimulus(self._gains(), ["gain"])},
            texts={"advice": capabilities_of(self.model).advice},
            notes=self._notes(),
        )
        return found | selection_findings(self.selection)

    def _notes(self) -> list[str]:
        panel, plan = self.layout.panel, self.layout.plan
        scaler, matrix_out = plan.validation.preprocessor, panel.kind != "responses"
        notes = []
        if "dissimilarity" in (panel.kind, self.layout.summary.input_kind):
            notes.append(
                "Distances have no origin, so both layers were centred on their mean training "
                "stimulus."
            )
        if matrix_out and (scaler.scale != "none" or scaler.center in ("stimulus", "both")):
            notes.append(
                "The output is a matrix, so only the input was z-scored, or centred by stimulus."
            )
        if plan.validation.joint and any(np.isnan(x).any() for x in (panel.inputs, panel.outputs)):
            notes.append(
                "In the joint fit, each missing trial was filled with the mean of the trials "
                "present."
            )
        predicts = capabilities_of(self.model).predict_responses and not matrix_out
        if predicts and self.prepared.recorded_units() is None:
            notes.append(
                "Each stimulus was normalised, so predicted responses are not in the recorded "
                "units."
            )
        if self.selection.place == "plateau":
            notes.append("The λ curve ends in a plateau, whose largest λ was taken.")
        given = plan.config.lam_grid is None and plan.config.model is not None
        if given and (note := default_lam_note(plan.config.model)):
            notes.append(note)
        return notes

    def _gains(self) -> Array:
        """‖Zx‖/‖x‖ for each stimulus, over its trials; NaN for one with no input."""
        sample = self.prepared.sample
        given, passed = (
            np.sum(np.square(X), axis=1).reshape(sample.n_blocks, -1).sum(axis=0)
            for X in (sample.X, circuit_of(self.model).apply(sample.X))
        )
        return np.sqrt(passed / np.where(given > 0, given, np.nan))

    def for_raw_data(self) -> CircuitPipeline:
        """The model behind its preprocessing, to be used on the data as they were recorded."""
        data, embedding = self.layout.dataset, self.layout.embedding
        model, scaler = copy.copy(self.model), self.prepared.input_scaler
        if not isinstance(data.input.channels, Positions):
            scaler.channels_ = list(data.input.channels)
        factor, offset = units = self.prepared.recorded_units() or (np.ones(1), np.zeros(1))
        if scaler.rms and hasattr(model, "target_scale_"):
            # So that score, explain and a refit put an unscaled y on the scale of this fit.
            rescaled = self.prepared.scale
            if self.prepared.output_scaler and (scaler.center, scaler.scale) == ("none", "none"):
                rescaled /= float(self.prepared.output_scaler.scale_[0]) ** 2
            model.scale_target, model.target_scale_ = True, rescaled * model.target_scale_
            units = factor * np.sqrt(rescaled), offset
        steps = [("preprocess", scaler), ("model", model)]
        pipeline = CircuitPipeline([("embed", embedding), *steps] if embedding else steps)
        pipeline.output_units_ = list(units)
        return pipeline


def refit(layout: Layout, held_out: HeldOut, tick: Tick = no_tick) -> Refit:
    panel, search, validation = layout.panel, layout.plan.search, layout.plan.validation
    prepared = validation.prepare(panel)
    sample, grid = prepared.sample, search.grid(prepared.sample)
    if np.prod(grid.shape) > 1:
        selection = choose_on_all(panel, prepared, search, validation, tick)
    else:
        scores = held_out.scores()
        pairs, unseen = (
            np.full((1, 1), scores.get(kind, {}).get("model", np.nan))
            for kind in ("pairs", "unseen")
        )
        selection = Selection(grid.candidates, grid.lams, pairs, unseen)
    started = time.perf_counter()
    model = sample.fit(prepared.adapt(search.model), selection.params)
    metrics: Metrics = {"fit_seconds": time.perf_counter() - started}
    if (lam := selection.lam) is not None:
        relative = lam / lam_unit(model, sample)
        metrics |= {"lam": lam, "lam_relative": relative, "log10_lam_relative": np.log10(relative)}
        if message := edge_warning(lam, selection.place):
            warnings.warn(message, ConnfitWarning, stacklevel=2)
    observed = sample.similarity()
    pairs = np.triu(~np.isnan(observed), 1)
    metrics["r2_train"] = r2(observed[pairs], np.asarray(model.predict_similarity(sample.X))[pairs])
    metrics |= {name: getattr(model, f"{name}_", None) for name in ("loss", "dual_gap", "n_iter")}
    numbers = selection.candidates[selection.candidate] | dict(capabilities_of(model).reported())
    metrics |= {f"fit_{k}": float(x) for k, x in numbers.items() if isinstance(x, Real)}
    tick()
    return Refit(layout, model, prepared, selection, metrics)


def selection_findings(selection: Selection) -> Findings:
    lams = [{"lam": lam} for lam in selection.lams] or [{}]
    table = pd.DataFrame(
        candidate | lam | {"cv_r2": selection.scores[row, column]}
        for row, candidate in enumerate(selection.candidates)
        for column, lam in enumerate(lams)
    )
    return Findings(
        tables={"search": table if selection.searched else None},
        arrays={
            "search_lams": selection.lams,
            "search_scores": selection.scores,
            "search_unseen_scores": selection.unseen_scores,
            "search_choice": [selection.candidate, selection.index],
        },
        texts={
            "search_candidates": json.dumps(selection.candidates, default=as_plain),
            "search_place": selection.place,
        },
    )


def selection_in(found: Findings) -> Selection:
    arrays = found.arrays
    candidate, index = arrays["search_choice"].tolist()
    return Selection(
        json.loads(found.texts["search_candidates"]),
        arrays["search_lams"],
        arrays["search_scores"],
        arrays["search_unseen_scores"],
        candidate,
        index,
        found.texts["search_place"],
    )
