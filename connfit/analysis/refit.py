"""The final fit: choose the parameters on all the data, refit, and wrap the model for raw data."""

import copy
import time
import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit._progress import Tick, no_tick
from connfit.analysis.metrics import Metrics
from connfit.analysis.resampling import lam_unit
from connfit.data.dataset import Dataset, Positions
from connfit.errors import ConnfitWarning
from connfit.estimators.pipeline import CircuitPipeline
from connfit.estimators.similarity import r2
from connfit.evaluation.held_out import HeldOut
from connfit.evaluation.lam_grid import edge_warning
from connfit.evaluation.nested import CrossValidation, choose_on_all
from connfit.evaluation.preparation import Prepared
from connfit.evaluation.schemes import Panel
from connfit.evaluation.selection import Search, Selection


@dataclass(frozen=True, eq=False)
class Refit:
    """``model`` is fitted to ``prepared.sample``, with the parameters that ``selection`` chose."""

    model: Any
    prepared: Prepared
    selection: Selection
    metrics: Metrics

    def stimulus_gains(self) -> Array:
        """‖output‖/‖input‖ for each stimulus, over its trials; NaN for one with no input."""
        sample = self.prepared.sample
        given, passed = (
            np.sum(np.square(X), axis=1).reshape(sample.n_blocks, -1).sum(axis=0)
            for X in (sample.X, np.asarray(self.model.transform(sample.X)))
        )
        return np.sqrt(passed / np.where(given > 0, given, np.nan))

    def for_raw_data(self, data: Dataset) -> CircuitPipeline:
        """The model behind its preprocessing, to be used on the data as they were recorded."""
        model, scaler = copy.copy(self.model), self.prepared.input_scaler
        if not isinstance(data.input_channels, Positions):
            scaler.channels_ = list(data.input_channels)
        factor, offset = units = self.prepared.recorded_units() or (np.ones(1), np.zeros(1))
        if scaler.rms and hasattr(model, "target_scale_"):
            # So that score, explain and a refit put an unscaled y on the scale of this fit.
            rescaled = self.prepared.scale
            if self.prepared.output_scaler and (scaler.center, scaler.scale) == ("none", "none"):
                rescaled /= float(self.prepared.output_scaler.scale_[0]) ** 2
            model.scale_target, model.target_scale_ = True, rescaled * model.target_scale_
            units = factor * np.sqrt(rescaled), offset
        pipeline = CircuitPipeline([("preprocess", scaler), ("model", model)])
        pipeline.output_units_ = list(units)
        return pipeline


def refit(
    panel: Panel,
    search: Search,
    validation: CrossValidation,
    held_out: HeldOut,
    tick: Tick = no_tick,
) -> Refit:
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
    numbers = selection.candidates[selection.candidate] | getattr(model, "reported", dict)()
    metrics |= {f"fit_{k}": float(x) for k, x in numbers.items() if isinstance(x, Real)}
    return Refit(model, prepared, selection, metrics)
