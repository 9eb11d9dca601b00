"""Centring and scaling of a population, learnt from its training stimuli alone."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from connfit._arrays import Array
from connfit._checks import check_choice, check_flag
from connfit._stored import Versioned
from connfit._validation import check_inputs
from connfit.errors import InputError


class Preprocessor(Versioned, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Centre, then scale, then divide by the root mean square of the training entries.

    Args:
        center: ``"none"``, ``"stimulus"`` (remove each row's mean over channels), ``"channel"``
            (remove each channel's training mean) or ``"both"``.
        scale: ``"none"``, ``"stimulus"`` or ``"channel"``: divide by that standard deviation.
            A row or channel that does not vary is left unscaled.
        rms: whether to take the last step.

    Attributes:
        channels_: set by a run whose input channels have names. A DataFrame's columns are then
            taken by name, and an array's by position.
    """

    channels_: list[str] | None

    def __init__(self, center: str = "none", scale: str = "none", rms: bool = True) -> None:
        self.center = center
        self.scale = scale
        self.rms = rms

    def fit(self, X: Any, y: Any = None) -> Self:
        self._check_params()
        return self._learn(check_inputs(self, X, reset=True))

    def learnt_from(self, X: Array) -> "Preprocessor":
        """A fitted copy, for an array that has been checked already."""
        return clone(self)._learn(X)

    def applied_to(self, X: Array) -> Array:
        """``transform``, for an array that has been checked already. It always gives an array."""
        X = self._by_stimulus(X) - self.mean_
        X /= self.scale_
        return X

    def _learn(self, X: Array) -> Self:
        self.channels_, self.n_features_in_ = None, X.shape[1]
        X = self._by_stimulus(X)
        self.mean_ = X.mean(axis=0) if self.center in ("channel", "both") else np.zeros(1)
        self.scale_ = np.ones(1)
        if self.scale == "channel":
            spread = _spread(X, axis=0)[0]
            # A silent channel gets a typical scale, so that results do not depend on the units.
            self.scale_ = np.where(spread > 0, spread, np.sqrt(np.mean(spread**2)) or 1.0)
        if self.rms:
            scaled = (X - self.mean_) / self.scale_
            self.scale_ = self.scale_ * (np.sqrt(np.vdot(scaled, scaled) / X.size) or 1.0)
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.applied_to(check_inputs(self, self._by_name(X)))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self)
        return super().get_feature_names_out(self.channels_ or input_features)

    def _by_name(self, X: Any) -> Any:
        labels = list(getattr(X, "columns", ()))
        unnamed = self.channels_ is None and not any(isinstance(x, str) for x in labels)
        if not labels or unnamed or hasattr(self, "feature_names_in_"):
            return X
        position = {str(label): i for i, label in enumerate(labels)}
        # Columns numbered from 0 are pandas' default, unless the channels have just those names.
        numbered = labels == list(range(len(labels))) and set(position) != set(self.channels_ or ())
        if self.channels_ is None or numbered or list(map(str, labels)) == self.channels_:
            return np.asarray(X)
        if len(position) < len(labels) or len(set(self.channels_)) < len(self.channels_):
            raise InputError(
                "Several channels share a name, so they cannot be taken by name. Pass an array "
                "with the channels in the order of the fit."
            )
        if missing := [name for name in self.channels_ if name not in position]:
            raise InputError(
                f"X lacks {len(missing)} of the model's channels, such as {missing[0]!r}. Name its "
                "columns as they were in the fit, or pass an array with them in that order."
            )
        return np.asarray(X)[:, [position[name] for name in self.channels_]]

    def _check_params(self) -> None:
        check_choice("preprocess.center", self.center, ("none", "stimulus", "channel", "both"))
        check_choice("preprocess.scale", self.scale, ("none", "stimulus", "channel"))
        check_flag("preprocess.rms", self.rms)

    def _by_stimulus(self, X: Array) -> Array:
        if self.scale == "stimulus":
            spread = _spread(X, axis=1)
            X = X / np.where(spread > 0, spread, 1.0)
        return X - X.mean(axis=1, keepdims=True) if self.center in ("stimulus", "both") else X


def _spread(X: Array, axis: int) -> Array:
    """The standard deviation, and exactly 0 where it is only rounding."""
    spread = X.std(axis=axis, keepdims=True)
    return spread * (spread > 1e-12 * np.abs(X).max(axis=axis, keepdims=True))
