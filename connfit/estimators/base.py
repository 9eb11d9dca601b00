"""The scikit-learn side of a circuit, which all of connfit's own models share."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from connfit import _validation as checks
from connfit._arrays import Array, Index
from connfit._checks import check_positive
from connfit._stored import Versioned
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators.contract import target_of
from connfit.estimators.scaling import TargetScaling, choose_scaling
from connfit.estimators.similarity import matching_scale, offdiagonal_r2, similarity
from connfit.solvers.circuit import Circuit

# An output whose similarities are off by more than this factor seems to be in other units.
_OTHER_SCALE = 1.25
# lam="auto" is this multiple of the unit in which the model measures λ.
_AUTO_LAM = 0.01


@dataclass(frozen=True, eq=False)
class CheckedData:
    """The arguments of ``fit``, as arrays that have passed every check.

    Attributes:
        X: rows × input channels.
        y: rows × output channels, or C itself, in its given units, less the model's
            ``target_mean_``.
        blocks: the rows of each pair (X_k, C_k).
        similarities: each pair's C, times the model's ``target_scale_``.
    """

    X: Array
    y: Array
    blocks: list[Index]
    similarities: list[Array]


class SupervisedTransformer(Versioned, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A transformer that needs an output to fit."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        # A vector is taken too, unless it holds class labels.
        tags.target_tags.single_output = False
        return tags


def _is_fitted_to_responses(model: Any) -> bool:
    if target_of(model) != "responses":
        raise AttributeError(
            "A model with target='precomputed' is fitted to a similarity matrix, so it has no "
            "output channels to predict. Use predict_similarity, or fit it to responses."
        )
    return True


class CircuitModel(SupervisedTransformer):
    """What every circuit offers, once it is fitted.

    A subclass has a ``scale_target`` parameter, a ``fit`` that sets ``loss_``, a ``circuit`` and
    ``_responses``. It may replace ``_apply`` and ``_similarity`` by quicker or more exact forms.
    """

    scale_target: bool | str
    # These values serve a model that was stored without them.
    target_mean_: Array | float = 0.0
    _target_is_vector = False
    # The least and the largest diagonal entry of the training C, before ``target_scale_``.
    _trained_sizes = (np.inf, 0.0)

    def circuit(self) -> Circuit:
        """The fitted Z, as a diagonal plus rank-1 terms, which needs no N × N array."""
        raise NotImplementedError

    @property
    def connectivity_(self) -> Array:
        """The dense circuit Z, channels × channels, built anew on each access."""
        check_is_fitted(self)
        return self.circuit().dense()

    def transform(self, X: Any) -> Array:
        """Pass stimuli through the circuit.

        Args:
            X: stimuli × input channels.

        Returns:
            X Zᵀ, stimuli × input channels.
        """
        return self._apply(self._new_inputs(X))

    @available_if(_is_fitted_to_responses)
    def predict(self, X: Any) -> Array:
        """Predict the output's responses. A model fitted to a similarity matrix cannot.

        Similarity fixes a circuit only up to a rotation of its output. So the free, diagonal and
        low-rank models also fit the rotation that takes X Zᵀ nearest to y on the training
        stimuli. The posterior and matched models predict responses by themselves.

        Args:
            X: stimuli × input channels.

        Returns:
            Stimuli × output channels, in the units and the order of the y given to ``fit``.
        """
        responses = self._responses(self._new_inputs(X))
        return responses[:, 0] if self._target_is_vector else responses

    def predict_similarity(self, X: Any, X2: Any = None) -> Array:
        """Predict the output's similarity for pairs of stimuli.

        Args:
            X: stimuli × input channels.
            X2: other stimuli to pair them with. By default they are paired with each other.

        Returns:
            X ZᵀZ X2ᵀ, with a row for each stimulus of X and a column for each of X2. Divide it by
            ``target_scale_`` to have it in the units of the y given to ``fit``.
        """
        X = self._new_inputs(X)
        return self._similarity(X, X if X2 is None else self._new_inputs(X2))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the predicted similarity of at least three stimuli.

        To score the predicted responses instead, give scikit-learn ``scoring="r2"``.

        Args:
            X: stimuli × input channels.
            y: their output, in the form and the units in which it was given to ``fit``.
            sample_weight: a weight for each stimulus. A pair's weight is the product of two.

        Returns:
            R² over all pairs of different stimuli.
        """
        predicted = self.predict_similarity(X)
        target = target_of(self)
        outputs = checks.check_target(X, y, target)
        if np.ndim(self.target_mean_):
            outputs = self._without_mean(outputs)
        observed = self.target_scale_ * similarity(outputs, target)
        score = offdiagonal_r2(observed, predicted, sample_weight)
        if self.target_scale_ != 1 and self._is_unlike_training(observed):
            factor = matching_scale(self._new_inputs(X), np.trace(observed))
            rescaled_score = offdiagonal_r2(factor * observed, predicted, sample_weight)
            if max(factor, 1 / factor) > _OTHER_SCALE and rescaled_score > score + 0.1:
                warnings.warn(
                    f"R² is {score:.3g} on the scale of the training output, but this y's "
                    f"similarities are {1 / factor:.3g} times as large. If y is from another "
                    "condition, use connfit.compare_conditions, which refits the scale.",
                    ConnfitWarning,
                    stacklevel=2,
                )
        return score

    def _without_mean(self, outputs: Array) -> Array:
        """Stimuli × output channels, less each channel's training mean."""
        n_trained = np.size(self.target_mean_)
        if outputs.shape[1] != n_trained:
            raise InputError(
                f"y has {outputs.shape[1]} channels, but this model removes the mean of each of "
                f"the {n_trained} that it was fitted to. Score it on those channels."
            )
        return outputs - self.target_mean_

    def _is_unlike_training(self, observed: Array) -> bool:
        """Whether these stimuli are, on average, stronger or weaker than every training stimulus.

        A few held-out stimuli often differ much from the training average, and that means nothing.
        """
        size = observed.diagonal().mean() / self.target_scale_
        least, largest = self._trained_sizes
        return size > 0 and not least / _OTHER_SCALE <= size <= largest * _OTHER_SCALE

    def _apply(self, X: Array) -> Array:
        """``transform``, for a checked array."""
        return self.circuit().apply(X)

    def _responses(self, X: Array) -> Array:
        """``predict``, for a checked array."""
        raise NotImplementedError

    def _similarity(self, X: Array, X2: Array) -> Array:
        """``predict_similarity``, for checked arrays."""
        outputs = self._apply(X)
        other_outputs = outputs if X2 is X else self._apply(X2)
        return outputs @ other_outputs.T

    def _new_inputs(self, X: Any) -> Array:
        """X as a checked array, if the model is fitted and X has the channels of the fit."""
        check_is_fitted(self)
        return checks.check_inputs(self, X)

    def _scaling(self, X: Array, y: Array) -> TargetScaling:
        """What a fit to these checked arrays does to y."""
        return TargetScaling(rescale=bool(self.scale_target))

    def _check_data(self, X: Any, y: Any, blocks: Any) -> CheckedData:
        """Check the arguments of ``fit``. This also sets ``target_mean_`` and ``target_scale_``."""
        target = target_of(self)
        inputs = checks.check_inputs(self, X, reset=True)
        checks.check_not_labels(y)
        outputs = checks.check_target(X, y, target)
        checks.check_fittable(inputs)
        self._target_is_vector = np.asarray(y).ndim == 1
        block_rows = checks.block_rows(blocks, len(outputs))
        scaling = self._scaling(inputs, outputs)
        self.target_mean_ = scaling.mean
        if np.ndim(scaling.mean):
            outputs = outputs - scaling.mean
        similarities = [similarity(outputs, target, rows) for rows in block_rows]
        sizes = np.concatenate([C.diagonal() for C in similarities])
        self._trained_sizes = (float(sizes.min()), float(sizes.max()))
        self.target_scale_ = 1.0
        if scaling.rescale:
            self.target_scale_ = matching_scale(inputs, sum(np.trace(C) for C in similarities))
            similarities = [self.target_scale_ * C for C in similarities]
        return CheckedData(inputs, outputs, block_rows, similarities)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "loss_")


class PenalisedModel(CircuitModel):
    """A model with a λ. A subclass supplies ``_prepare`` and ``_fit_on_path``."""

    lam: float | str

    def path(self, X: Any, y: Any, lams: Iterable[float], blocks: Any = None) -> Iterator[Self]:
        """Fit at several λ from one factorisation, starting each fit from the last.

        This estimator itself is left as it is.

        Args:
            X: as for ``fit``.
            y: as for ``fit``.
            lams: the values of λ. Decreasing order is the quickest.
            blocks: as for ``fit``.

        Yields:
            A fitted copy for each λ.
        """
        template = clone(self)
        template._check_params()
        prepared = template._prepare(X, y, blocks)
        start = None
        for lam in lams:
            check_positive("Each λ", lam)
            model = copy.copy(template)
            model.lam = float(lam)
            start = model._fit_on_path(prepared, float(lam), start)
            yield model

    def _prepare(self, X: Any, y: Any, blocks: Any) -> Any:
        """Check the data, and do the work that every λ shares."""
        raise NotImplementedError

    def _fit_on_path(self, prepared: Any, lam: float, start: Any) -> Any:
        """Fit at one λ, and return a start for the next."""
        raise NotImplementedError

    def _check_params(self) -> None:
        if not (isinstance(self.lam, str) and self.lam == "auto"):
            check_positive("lam (λ)", self.lam, " or 'auto'")
        is_auto = isinstance(self.scale_target, str) and self.scale_target == "auto"
        if not (is_auto or isinstance(self.scale_target, bool | np.bool_)):
            raise InputError(
                f"scale_target must be true or false, or 'auto', not {self.scale_target!r}."
            )

    def _scaling(self, X: Array, y: Array) -> TargetScaling:
        return choose_scaling(self.scale_target, X, y, target_of(self))

    def _in_output_units(self, responses: Array) -> Array:
        """Responses on the scale of the fit, put back in the units of y."""
        return responses / np.sqrt(self.target_scale_) + self.target_mean_

    def _chosen_lam(self, unit: float) -> float:
        return _AUTO_LAM * unit if self.lam == "auto" else float(self.lam)
