"""The pipeline that a run stores. Stored models name this class, so it stays at this path."""

from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from connfit._arrays import Array
from connfit._validation import check_row_labels, in_column_order
from connfit.estimators import contract


class CircuitPipeline(Pipeline):
    """Preprocessing and a circuit, for raw inputs.

    Attributes:
        output_units_: the factor and the offset that turn the model's predicted responses into
            the units in which the output was recorded. A run sets them.
    """

    output_units_: list[Array] | None = None

    def fit(self, X: Any, y: Any = None, **params: Any) -> "CircuitPipeline":
        self.output_units_ = None
        check_row_labels(X, y)
        y = in_column_order(X, y) if contract.fits_responses(self[-1]) else y
        return super().fit(X, y, **params)

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        return self.fit(X, y, **params).transform(X)

    def predict(self, X: Any) -> Array:
        """The same as ``transform``, as an array. ``mlflow.pyfunc`` calls this."""
        return np.asarray(self.transform(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """The model's ``score``, after preprocessing."""
        check_row_labels(X, y)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self[-1].score(self._inputs(X), y, **weights, **params)

    def transform(self, X: Any, **params: Any) -> Any:
        """The circuit's responses to raw inputs."""
        outputs = self[-1].transform(self._inputs(X), **params)
        channels = slice(outputs.shape[1] - contract.constant_columns(self))
        return outputs.iloc[:, channels] if hasattr(outputs, "iloc") else outputs[:, channels]

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The names of the channels that ``transform`` returns."""
        names = super().get_feature_names_out(input_features)
        return names[: len(names) - contract.constant_columns(self)]

    def predict_similarity(self, X: Any, X2: Any = None) -> Array:
        """The model's ``predict_similarity``, after preprocessing."""
        return self[-1].predict_similarity(*map(self._inputs, [X] if X2 is None else [X, X2]))

    @available_if(lambda self: contract.capabilities_of(self[-1]).predict_responses is not None)
    def predict_responses(self, X: Any, return_variance: bool = False) -> Any:
        """The predicted responses in the recorded units, unless each stimulus was normalised.

        With ``return_variance``, also each stimulus's variance, summed over the channels.
        """
        factor, offset = self.output_units_ or (np.ones(1), np.zeros(1))
        if not return_variance:
            return self[-1].predict_responses(self._inputs(X)) * factor + offset
        responses, variance = self[-1].predict_responses(self._inputs(X), return_variance=True)
        return responses * factor + offset, variance * np.mean(factor**2)

    def _inputs(self, X: Any) -> Any:
        with config_context(transform_output="default"):
            X = contract.preprocessed(self, X)
        return X if hasattr(self[-1], "feature_names_in_") else np.asarray(X)
