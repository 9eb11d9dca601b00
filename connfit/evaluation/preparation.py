"""Turn a split into arrays to fit and to score, with every scaler learnt from training data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from sklearn.base import clone

from connfit._arrays import Array, Index
from connfit.data.dataset import trial_mean
from connfit.data.preprocessing import Preprocessor
from connfit.errors import InputError
from connfit.estimators.similarity import matching_scale
from connfit.evaluation.schemes import Panel, Split
from connfit.evaluation.selection import Fold, stimulus_pairs


@dataclass(frozen=True, eq=False)
class Prepared:
    """A training panel as arguments of ``fit``, with the scalers that produced them.

    ``scale`` is the factor on C that matches its trace to the input's.
    """

    X: Array
    y: Array
    blocks: Index | None
    target: str
    input_scaler: Preprocessor
    output_scaler: Preprocessor | None
    scale: float

    @property
    def n_pairs(self) -> int:
        return 1 if self.blocks is None else int(self.blocks[-1]) + 1

    def adapt(self, estimator: Any) -> Any:
        """The estimator, told whether ``y`` is C itself."""
        return (
            estimator
            if self.target == "responses"
            else clone(estimator).set_params(target=self.target)
        )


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
    scalers = (input_scaler, output_scaler, scale)
    if panel.kind == "responses" and not joint:
        return Prepared(X, np.sqrt(scale) * outputs[0], None, "responses", *scalers)
    blocks = np.repeat(np.arange(len(inputs)), len(C)) if len(inputs) > 1 else None
    return Prepared(X, block_diag(*[scale * C] * len(inputs)), blocks, "precomputed", *scalers)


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


def make_fold(split: Split, preprocessor: Preprocessor, joint: bool) -> tuple[Fold, Prepared]:
    fitted = prepare(split.train, preprocessor, joint)
    inputs = split.test.inputs
    if split.unit == "trials":
        # An input with no held-out trial is represented by its training mean.
        inputs = np.where(np.isnan(inputs).all(axis=0), trial_mean(split.train.inputs), inputs)
    X_test = _mean_transformed(fitted.input_scaler, inputs, joint)
    observed = observed_similarity(split, fitted, joint)
    if split.unit == "stimuli":
        scored, unseen = stimulus_pairs(split.held_out)
    else:
        scored = np.triu(~np.isnan(observed), 1)
        unseen, observed = np.zeros_like(scored), np.nan_to_num(observed)
    return Fold(fitted.X, fitted.y, fitted.blocks, X_test, observed, scored, unseen), fitted


def observed_similarity(split: Split, fitted: Prepared, joint: bool) -> Array:
    """The test part's similarity on the training scale; NaN for a pair with no held-out data."""
    outputs, scaler = split.test.outputs, fitted.output_scaler
    absent = np.isnan(outputs).all(axis=0)
    if absent.any():
        outputs = np.where(absent, trial_mean(split.train.outputs), outputs)
    if scaler is None:
        train = (~split.held_out).astype(float) if split.unit == "stimuli" else None
        C = matrix_similarity(trial_mean(outputs), split.test.kind, fitted.input_scaler, train)
        return np.where(absent, np.nan, fitted.scale * C)
    n_trained = scaler.n_features_in_
    if split.unit == "channels":
        # Held-out channels have no training statistics, so they are scaled by their own.
        scaler = _scaled(scaler, _trials(outputs, joint))[0]
    y = _mean_transformed(scaler, outputs, joint) * ~absent
    present = np.where(absent, 0.0, 1.0)
    with np.errstate(invalid="ignore"):
        return fitted.scale * n_trained * (y @ y.T) / (present @ present.T)


def _trials(values: Array, joint: bool) -> Array:
    """The trial mean alone, or every recorded trial with its gaps filled by that mean."""
    mean = trial_mean(values)
    if not joint:
        return mean[None]
    gaps = np.isnan(values)
    return np.where(gaps, mean, values)[~gaps.all(axis=(1, 2))]


def _scaled(preprocessor: Preprocessor, trials: Array) -> tuple[Preprocessor, Array]:
    scaler = clone(preprocessor)
    return scaler, scaler.fit_transform(trials.reshape(-1, trials.shape[2])).reshape(trials.shape)


def _mean_transformed(scaler: Preprocessor, values: Array, joint: bool) -> Array:
    trials = _trials(values, joint)
    return trial_mean(scaler.transform(trials.reshape(-1, trials.shape[2])).reshape(trials.shape))
