"""Preprocess a split for fitting and scoring, with every scaler learnt from training data alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from connfit._arrays import Array
from connfit.data.layer import trial_mean
from connfit.data.preprocessing import Preprocessor
from connfit.errors import InputError
from connfit.estimators.contract import has_parameter
from connfit.estimators.similarity import matching_scale
from connfit.evaluation.folds import Fold, Sample, make_fold
from connfit.evaluation.schemes import Panel, Split


@dataclass(frozen=True, eq=False)
class Prepared:
    """A training panel as a sample to fit, with the scalers that produced it.

    ``scale`` is the factor on C that matches its trace to the input's.
    """

    sample: Sample
    input_scaler: Preprocessor
    output_scaler: Preprocessor | None
    scale: float

    def adapt(self, model: Any) -> Any:
        """The model, told whether ``y`` is C itself."""
        if self.sample.blocks is not None and not has_fit_parameter(model, "blocks"):
            raise InputError(
                f"{type(model).__name__}.fit takes no blocks, so it cannot fit trials jointly. Use "
                "trials=average."
            )
        if has_parameter(model, "target"):
            return clone(model).set_params(target=self.sample.target)
        if self.sample.target != "responses":
            raise InputError(
                f"{type(model).__name__} has no target parameter, so it cannot be fitted to a "
                "similarity matrix. Give it output responses, with trials=average."
            )
        return model

    def recorded_units(self) -> tuple[Array, Array] | None:
        """The factor and the offset that turn fitted responses back into recorded ones.

        None if each stimulus was centred or scaled by its own responses, which cannot be undone.
        """
        scaler = self.output_scaler
        if scaler is None or scaler.scale == "stimulus" or scaler.center in ("stimulus", "both"):
            return None
        return scaler.scale_ / np.sqrt(self.scale), scaler.mean_


def prepare(panel: Panel, preprocessor: Preprocessor, joint: bool) -> Prepared:
    """Preprocess both layers, with their trials averaged or kept apart.

    A joint fit pairs each input trial with the mean single-trial similarity of the output. Up to
    a constant, that is the mean loss over all pairings of an input with an output trial.
    """
    if panel.kind == "dissimilarity":
        # Distances lose the origin, so the input must lose it too.
        center = "both" if preprocessor.center in ("stimulus", "both") else "channel"
        preprocessor = clone(preprocessor).set_params(center=center)
    input_scaler, inputs = _scaled(preprocessor, _trials(panel.inputs, joint))
    if not inputs.any():
        raise InputError(
            "Preprocessing leaves the input all zeros. Use preprocess=rms, or check the input."
        )
    output_scaler = None
    if panel.kind == "responses":
        output_scaler, outputs = _scaled(preprocessor, _trials(panel.outputs, joint))
        C = (outputs @ outputs.mT).mean(axis=0)
    else:
        C = matrix_similarity(trial_mean(panel.outputs), panel.kind, preprocessor)
    X = inputs.reshape(-1, inputs.shape[2])
    scale = matching_scale(X, len(inputs) * np.trace(C)) if preprocessor.rms else 1.0
    if panel.kind == "responses" and not joint:
        sample = Sample(X, np.sqrt(scale) * outputs[0])
    else:
        blocks = np.repeat(np.arange(len(inputs)), len(C)) if len(inputs) > 1 else None
        sample = Sample(X, block_diag(*[scale * C] * len(inputs)), "precomputed", blocks)
    return Prepared(sample, input_scaler, output_scaler, scale)


def matrix_similarity(
    matrix: Array, kind: str, preprocessor: Preprocessor, train: Array | None = None
) -> Array:
    """C from a given matrix. Centring uses the mean of the ``train`` stimuli, by default all."""
    C = -0.5 * matrix if kind == "dissimilarity" else matrix
    if preprocessor.center not in ("channel", "both"):
        return C
    weights = np.ones(len(C)) if train is None else train
    means = C @ weights / weights.sum()
    return C - means[:, None] - means + means @ weights / weights.sum()


def fold_of(split: Split, fitted: Prepared, joint: bool) -> Fold:
    """The fold of a split, with its test part put on the scale of its prepared training part."""
    inputs = split.test.inputs
    if split.unit in ("trials", "animals"):
        # An input that the test part lacks is represented by its training mean.
        inputs = np.where(np.isnan(inputs).all(axis=0), trial_mean(split.train.inputs), inputs)
    X_test = _mean_transformed(fitted.input_scaler, inputs, joint)
    observed, responses = _observed(split, fitted, joint)
    held_out = split.held_out if split.unit == "stimuli" else None
    return make_fold(fitted.sample, X_test, observed, responses, held_out)


def _observed(split: Split, fitted: Prepared, joint: bool) -> tuple[Array, Array | None]:
    """The test part's similarity and responses, with NaN where it has no data."""
    outputs, scaler = split.test.outputs, fitted.output_scaler
    absent = np.isnan(outputs).all(axis=0)
    if absent.any():
        outputs = np.where(absent, trial_mean(split.train.outputs), outputs)
    if scaler is None:
        train = (~split.held_out).astype(float) if split.unit == "stimuli" else None
        C = matrix_similarity(trial_mean(outputs), split.test.kind, fitted.input_scaler, train)
        return np.where(absent, np.nan, fitted.scale * C), None
    n_trained = scaler.n_features_in_
    if split.unit == "channels":
        # Held-out channels have no training statistics, so they are scaled by their own.
        scaler = _scaled(scaler, _trials(outputs, joint))[0]
    y = np.sqrt(fitted.scale) * _mean_transformed(scaler, outputs, joint) * ~absent
    present = np.where(absent, 0.0, 1.0)
    shared = present @ present.T if absent.any() else y.shape[1]
    with np.errstate(invalid="ignore"):
        C = (y @ y.T) * (n_trained / np.where(shared, shared, np.nan))
    predictable = split.unit != "channels" and not joint
    return C, np.where(absent, np.nan, y) if predictable else None


def _trials(values: Array, joint: bool) -> Array:
    """The trial mean alone, or every recorded trial with its gaps filled by that mean."""
    mean = trial_mean(values)
    if not joint:
        return mean[None]
    gaps = np.isnan(values)
    return np.where(gaps, mean, values)[~gaps.all(axis=(1, 2))]


def _scaled(preprocessor: Preprocessor, trials: Array) -> tuple[Preprocessor, Array]:
    rows = trials.reshape(-1, trials.shape[2])
    scaler = preprocessor.learnt_from(rows)
    return scaler, scaler.applied_to(rows).reshape(trials.shape)


def _mean_transformed(scaler: Preprocessor, values: Array, joint: bool) -> Array:
    trials = _trials(values, joint)
    return trial_mean(scaler.applied_to(trials.reshape(-1, trials.shape[2])).reshape(trials.shape))
