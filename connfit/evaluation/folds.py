"""Preprocess a split for fitting and scoring, with every scaler learnt from training data alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from connfit._arrays import Array, Index, Mask
from connfit.config import CvSettings
from connfit.data.layer import trial_mean
from connfit.data.preprocessing import Preprocessor
from connfit.errors import InputError
from connfit.estimators import contract
from connfit.estimators.similarity import matching_scale, similarity
from connfit.evaluation.splits import LayerArrays, RawSplit, inner_splits, outer_splits


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The arguments of a model's ``fit``, with the preprocessing that produced them, if any did.

    Attributes:
        X: rows × input channels. A row is a stimulus, or one trial of a stimulus.
        y: rows × output channels, or the similarity C itself if ``target`` is ``precomputed``.
        blocks: each row's trial, if the trials are fitted jointly.
        input_steps: the user's own transformers, fitted, which come before ``input_scaler``.
        input_scaler, output_scaler: the fitted preprocessing. A matrix has no output scaler.
        scale: the factor on C that matches its trace to the input's.
    """

    X: Array
    y: Array
    target: str = "responses"
    blocks: Index | None = None
    input_scaler: Preprocessor = field(default_factory=Preprocessor)
    output_scaler: Preprocessor | None = None
    scale: float = 1.0
    input_steps: Pipeline | None = None

    @property
    def n_blocks(self) -> int:
        return 1 if self.blocks is None else len(np.unique(self.blocks))

    @property
    def n_channels(self) -> int:
        """The columns of X that are input channels. An adjusted input has a constant after them."""
        return self.X.shape[1] - self.input_scaler.n_constant_columns_

    def rows(self, rows: Index) -> Self:
        y = self.y[np.ix_(rows, rows)] if self.target == "precomputed" else self.y[rows]
        blocks = None if self.blocks is None else self.blocks[rows]
        return replace(self, X=self.X[rows], y=y, blocks=blocks)

    def similarity(self) -> Array:
        """C, rows × rows, with NaN for a pair of rows from different blocks."""
        C = similarity(self.y, self.target)
        if self.blocks is None:
            return C
        return np.where(self.blocks[:, None] == self.blocks, C, np.nan)

    def fit(self, model: Any, params: Mapping[str, Any]) -> Any:
        """A copy of the model with these parameters, fitted to this set."""
        return contract.fit_copy(model, params, self.X, self.y, self.blocks)

    def adapt(self, model: Any) -> Any:
        """The model, told whether ``y`` is C itself. One that cannot take this set is refused."""
        if self.blocks is not None and not has_fit_parameter(model, "blocks"):
            raise InputError(
                f"{type(model).__name__}.fit takes no blocks, so it cannot fit trials jointly. Use "
                "trials=average."
            )
        if contract.has_parameter(model, "scale_target") and model.scale_target == "auto":
            # The preprocessing has settled the layers' scales, for the baselines too.
            model = clone(model).set_params(scale_target=False)
        if contract.has_parameter(model, "target"):
            return clone(model).set_params(target=self.target)
        if self.target != "responses":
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


@dataclass(frozen=True, eq=False)
class Fold:
    """A training set, and the held-out values on which a fit to it is scored.

    Attributes:
        X_test: the inputs whose output is predicted, stimuli × channels.
        held_out: which of those stimuli training lacks. It is all false where trials or channels
            are held out instead.
        observed: their observed output similarity, stimuli × stimuli.
        scored: the pairs that count, above the diagonal.
        unseen: those among them with two held-out stimuli.
        responses: their observed responses, with NaN wherever these are not scored; None if the
            test data have no responses of the channels that the model was fitted to.
    """

    train: TrainingSet
    X_test: Array
    held_out: Mask
    observed: Array
    scored: Mask
    unseen: Mask
    responses: Array | None

    def with_fewer_modes(
        self, model: Any, predict: Callable[[Array], Iterable[Array]]
    ) -> Iterator[Array]:
        """The test similarities under a fitted model's circuit, cut down in several ways.

        ``predict`` takes inputs, and yields their similarity under each cut. From an adjusted
        input, the modes make the response that all stimuli share only together, and to drop some
        would spoil it. So the mean input passes through the whole circuit, and only each
        stimulus's difference from it through the cut one.
        """
        if not self.train.input_scaler.n_constant_columns_:
            yield from predict(self.X_test)
            return
        differences = self.X_test - self.train.X.mean(axis=0)
        shared = model.predict_similarity(self.X_test) - model.predict_similarity(differences)
        for predicted in predict(differences):
            yield shared + predicted


def make_fold(
    train: TrainingSet,
    X_test: Array,
    observed: Array,
    responses: Array | None = None,
    held_out: Mask | None = None,
) -> Fold:
    """Decide what is scored: all that was observed, but nothing of training stimuli alone.

    NaN marks a similarity or a response that was not observed. Without ``held_out``, the test data
    are other trials or channels of the training stimuli, so every pair is scored.
    """
    scored = np.triu(~np.isnan(observed), 1)
    if held_out is None:
        held_out = np.zeros(len(observed), dtype=bool)
    else:
        scored &= held_out[:, None] | held_out
        if responses is not None:
            responses = np.where(held_out[:, None], responses, np.nan)
    unseen = scored & held_out[:, None] & held_out
    return Fold(train, X_test, held_out, np.nan_to_num(observed), scored, unseen, responses)


@dataclass(frozen=True)
class CrossValidation:
    """How data are split and preprocessed, whatever the model.

    Attributes:
        trials: ``average``, or ``joint`` to fit each input trial as a pair of its own.
        input_steps: transformers of the user's own, through which the input passes first.
    """

    cv: CvSettings = field(default_factory=CvSettings)
    preprocessor: Preprocessor = field(default_factory=Preprocessor)
    trials: str = "average"
    seed: int = 0
    input_steps: Pipeline | None = None

    @property
    def joint(self) -> bool:
        return self.trials == "joint"

    def for_model(self, model: Any) -> Self:
        """Without the adjustment of the input, unless the model asks for it."""
        return self if contract.capabilities_of(model).adjusted_input else self.unadjusted()

    def unadjusted(self) -> Self:
        """The same folds and the same target, with an input that is only centred and scaled."""
        return replace(self, preprocessor=clone(self.preprocessor).set_params(adjust=False))

    def outer_splits(self, arrays: LayerArrays) -> Iterator[RawSplit]:
        return outer_splits(arrays, self.cv, self.seed)

    def folds_of_all(self, arrays: LayerArrays, train: TrainingSet) -> Iterator[Fold]:
        """The outer splits as folds that choose parameters for ``train``, which is all the data."""
        return self._choosing_folds(self.outer_splits(arrays), train)

    def inner_folds(self, split: RawSplit, number: int, train: TrainingSet) -> Iterator[Fold]:
        """The folds within an outer split, which has this ``number`` and this training set."""
        return self._choosing_folds(inner_splits(split.train, self.cv, self.seed, number), train)

    def _choosing_folds(self, splits: Iterable[RawSplit], train: TrainingSet) -> Iterator[Fold]:
        """These only choose parameters for a set, so they keep its adjustment of the input."""
        for split in splits:
            yield self.fold(split, self.prepare(split.train, adjusted_like=train))

    def prepare(self, arrays: LayerArrays, adjusted_like: TrainingSet | None = None) -> TrainingSet:
        """Preprocess both layers, with their trials averaged or kept apart.

        A joint fit pairs each input trial with the mean single-trial similarity of the output. Up
        to a constant, that is the mean loss over all pairings of an input with an output trial.

        Args:
            adjusted_like: a set whose adjustment of the input, or lack of one, is kept. By default,
                an input that is to be adjusted gets the numbers that fit these arrays.
        """
        preprocessor = self.preprocessor
        if arrays.output_kind == "dissimilarity":
            # Distances lose the origin, so the input must lose it too.
            center = "both" if preprocessor.center in ("stimulus", "both") else "channel"
            preprocessor = clone(preprocessor).set_params(center=center)
        steps = self.fitted_steps(arrays)
        inputs = _through(steps, self._trials(arrays.inputs))
        input_scaler, inputs = _learn_and_scale(preprocessor, inputs)
        if not inputs.any():
            raise InputError(
                "Preprocessing leaves the input all zeros. Use preprocess=rms, or check the input."
            )
        output_scaler = None
        if arrays.output_kind == "responses":
            output_scaler, outputs = _learn_and_scale(preprocessor, self._trials(arrays.outputs))
            C = (outputs @ outputs.mT).mean(axis=0)
        else:
            C = matrix_similarity(trial_mean(arrays.outputs), arrays.output_kind, preprocessor)

        n_trials, n_stimuli, n_channels = inputs.shape
        X = inputs.reshape(-1, n_channels)
        scale = matching_scale(X, n_trials * np.trace(C)) if preprocessor.rms else 1.0
        if arrays.output_kind == "responses" and not self.joint:
            y, target = np.sqrt(scale) * outputs[0], "responses"
        else:
            y, target = block_diag(*[scale * C] * n_trials), "precomputed"
        blocks = np.repeat(np.arange(n_trials), n_stimuli) if n_trials > 1 else None
        if adjusted_like is None and preprocessor.adjust:
            input_scaler = input_scaler.adjusted_to(X, y, target, blocks)
        elif adjusted_like is not None and adjusted_like.input_scaler.adjust:
            input_scaler = input_scaler.adjusted_like(adjusted_like.input_scaler, X)
        if input_scaler.adjust:
            X = input_scaler.adjustment_of(X)
        return TrainingSet(X, y, target, blocks, input_scaler, output_scaler, scale, steps)

    def fitted_steps(self, arrays: LayerArrays) -> Pipeline | None:
        """The user's transformers, fitted to these inputs. They are offered the output as y."""
        if self.input_steps is None:
            return None
        inputs, y = self._trials(arrays.inputs), None
        if arrays.output_kind == "responses":
            y = np.tile(trial_mean(arrays.outputs), (len(inputs), 1))
        return clone(self.input_steps).fit(inputs.reshape(-1, inputs.shape[2]).copy(), y)

    def fold(self, split: RawSplit, train: TrainingSet) -> Fold:
        """The fold of a split, with its test part put on the scale of its training set."""
        inputs = split.test.inputs
        if split.unit in ("trials", "animals"):
            # An input that the test part lacks is represented by its training mean.
            inputs = np.where(np.isnan(inputs).all(axis=0), trial_mean(split.train.inputs), inputs)
        inputs = _through(train.input_steps, self._trials(inputs))
        X_test = trial_mean(_scale(train.input_scaler, inputs))
        observed, responses = self._observed(split, train)
        held_out = split.held_out if split.unit == "stimuli" else None
        return make_fold(train, X_test, observed, responses, held_out)

    def _observed(self, split: RawSplit, train: TrainingSet) -> tuple[Array, Array | None]:
        """The test part's similarity and responses, with NaN where it has no data."""
        outputs, scaler = split.test.outputs, train.output_scaler
        absent = np.isnan(outputs).all(axis=0)
        if absent.any():
            outputs = np.where(absent, trial_mean(split.train.outputs), outputs)
        if scaler is None:
            in_training = ~split.held_out if split.unit == "stimuli" else None
            kind = split.test.output_kind
            C = matrix_similarity(trial_mean(outputs), kind, train.input_scaler, in_training)
            return np.where(absent, np.nan, train.scale * C), None

        n_trained = scaler.n_features_in_
        if split.unit == "channels":
            # Held-out channels have no training statistics, so they are scaled by their own.
            scaler, _ = _learn_and_scale(scaler, self._trials(outputs))
        y = np.sqrt(train.scale) * trial_mean(_scale(scaler, self._trials(outputs))) * ~absent
        # A pair's similarity is a sum over the channels that both stimuli have. It is scaled to
        # as many channels as the model was fitted to.
        present = np.where(absent, 0.0, 1.0)
        n_shared = present @ present.T if absent.any() else y.shape[1]
        with np.errstate(invalid="ignore"):
            C = (y @ y.T) * (n_trained / np.where(n_shared, n_shared, np.nan))
        if split.unit == "channels" or self.joint:
            return C, None
        return C, np.where(absent, np.nan, y)

    def _trials(self, values: Array) -> Array:
        """The trial mean alone, or every recorded trial with its gaps filled by that mean."""
        if not self.joint:
            return trial_mean(values)[None]
        gaps = np.isnan(values)
        if not gaps.any():
            return values
        return np.where(gaps, trial_mean(values), values)[~gaps.all(axis=(1, 2))]


def matrix_similarity(
    matrix: Array, kind: str, preprocessor: Preprocessor, in_training: Mask | None = None
) -> Array:
    """C from a given matrix. Centring uses the mean of the training stimuli, by default all."""
    C = -0.5 * matrix if kind == "dissimilarity" else matrix
    if preprocessor.center not in ("channel", "both"):
        return C
    weights = np.ones(len(C)) if in_training is None else in_training.astype(float)
    means = C @ weights / weights.sum()
    return C - means[:, None] - means + means @ weights / weights.sum()


def _through(steps: Pipeline | None, trials: Array) -> Array:
    """Trials × stimuli × columns after the user's transformers, which may work in place."""
    if steps is None:
        return trials
    n_trials, n_stimuli, n_channels = trials.shape
    rows = np.asarray(steps.transform(trials.reshape(-1, n_channels).copy()), dtype=float)
    if not np.isfinite(rows).all():
        raise InputError(
            "The pipeline's steps turned some of the input into NaN or infinity. Check that they "
            "suit these responses: a logarithm, for example, needs positive ones."
        )
    return rows.reshape(n_trials, n_stimuli, -1)


def _learn_and_scale(preprocessor: Preprocessor, trials: Array) -> tuple[Preprocessor, Array]:
    scaler = preprocessor.learnt_from(trials.reshape(-1, trials.shape[2]))
    return scaler, _scale(scaler, trials)


def _scale(scaler: Preprocessor, trials: Array) -> Array:
    n_trials, n_stimuli, n_channels = trials.shape
    return scaler.applied_to(trials.reshape(-1, n_channels)).reshape(n_trials, n_stimuli, -1)
