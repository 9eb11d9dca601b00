"""The pipeline that a run stores. Stored models name this class, so it stays at this path."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from connfit._arrays import Array, Index
from connfit._stored import STAMP, Versioned
from connfit._validation import check_row_labels, in_column_order, in_fitted_order
from connfit.errors import ConnfitWarning
from connfit.estimators import contract


class CircuitPipeline(Versioned, Pipeline):
    """A run's preprocessing and circuit, as a scikit-learn pipeline for raw inputs.

    ``result.model`` and ``load_model`` give one. Its last step, ``pipeline[-1]``, is the model.

    Attributes:
        output_units_: the factor and the offset that turn the model's predicted responses into
            the units in which the output was recorded. A run sets them.
    """

    output_units_: list[Array] | None = None
    # From X's order of the channels to y's, if a matched model was given both by name.
    _output_order: Index | None = None
    # True of a pipeline that was stored in model format 1, and has not been refitted since.
    _predicts_transform = False

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit every step anew, to stimuli × input channels and their output as it is given."""
        self.output_units_ = None
        self._output_order = None
        self._predicts_transform = False
        check_row_labels(X, y)
        if contract.fits_responses(self[-1]):
            y, self._output_order = in_column_order(X, y)
        return super().fit(X, y, **params)

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """``fit``, and then ``transform``."""
        return self.fit(X, y, **params).transform(X)

    def _can_predict(self) -> bool:
        return self._predicts_transform or contract.response_predictor(self[-1]) is not None

    @available_if(_can_predict)
    def predict(self, X: Any) -> Array:
        """Predict the output's responses. A model fitted to a similarity matrix cannot.

        A pipeline that was stored before connfit 0.4 gives ``transform(X)`` instead, as it did
        then, with a warning.

        Args:
            X: stimuli × input channels, as they were recorded.

        Returns:
            Stimuli × output channels. They are in the recorded units, unless the preprocessing
            centred or scaled each stimulus by its own responses.
        """
        if self._predicts_transform:
            warnings.warn(
                "This model was stored before connfit 0.4, so its predict gives the circuit's "
                "responses Zx, as transform does, and not the output's. Repeat the run to predict "
                "those.",
                ConnfitWarning,
                stacklevel=2,
            )
            return np.asarray(self.transform(X))
        predict = contract.response_predictor(self[-1])
        assert predict is not None
        responses = self._in_recorded_units(np.asarray(predict(self._inputs(X))))
        return responses if self._output_order is None else responses[:, self._output_order]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """The R² of the predicted similarity of raw inputs: the model's own ``score``."""
        check_row_labels(X, y)
        y = in_fitted_order(y, self._output_order)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self[-1].score(self._inputs(X), y, **weights, **params)

    def transform(self, X: Any, **params: Any) -> Any:
        """The circuit's responses to raw inputs, stimuli × input channels."""
        outputs = self[-1].transform(self._inputs(X), **params)
        channels = slice(outputs.shape[1] - contract.constant_columns(self))
        return outputs.iloc[:, channels] if hasattr(outputs, "iloc") else outputs[:, channels]

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The names of the channels that ``transform`` returns."""
        names = super().get_feature_names_out(input_features)
        return names[: len(names) - contract.constant_columns(self)]

    def predict_similarity(self, X: Any, X2: Any = None) -> Array:
        """The predicted similarity of raw inputs to each other, or to those of X2."""
        if X2 is None:
            return self[-1].predict_similarity(self._inputs(X))
        return self[-1].predict_similarity(self._inputs(X), self._inputs(X2))

    @available_if(lambda self: contract.capabilities_of(self[-1]).predict_responses is not None)
    def predict_responses(self, X: Any, return_variance: bool = False) -> Any:
        """The model's own ``predict_responses`` for raw inputs, in the units of ``predict``.

        With ``return_variance``, also each stimulus's variance, summed over the channels.
        """
        inputs = self._inputs(X)
        if not return_variance:
            return self._in_recorded_units(self[-1].predict_responses(inputs))
        responses, variance = self[-1].predict_responses(inputs, return_variance=True)
        if self.output_units_ is not None:
            factor, _ = self.output_units_
            variance = variance * np.mean(factor**2)
        return self._in_recorded_units(responses), variance

    def __setstate__(self, state: dict[str, Any]) -> None:
        if STAMP not in state:
            # In format 1, only the steps were stamped.
            state = {**state, STAMP: 1, "_predicts_transform": True}
        super().__setstate__(state)

    def _in_recorded_units(self, responses: Array) -> Array:
        if self.output_units_ is None:
            return responses
        factor, offset = self.output_units_
        return responses * factor + offset

    def _inputs(self, X: Any) -> Any:
        """X as the last step takes it: with column names only if that was fitted with them."""
        with config_context(transform_output="default"):
            X = contract.preprocessed(self, X)
        return X if hasattr(self[-1], "feature_names_in_") else np.asarray(X)
