"""The pipeline that a run stores. Stored models name this class, so it stays at this path."""

from typing import Any

from sklearn.pipeline import Pipeline

from connfit._arrays import Array


class CircuitPipeline(Pipeline):
    """Preprocessing and a circuit, for raw inputs."""

    def predict(self, X: Any) -> Array:
        """The same as ``transform``. ``mlflow.pyfunc`` calls this."""
        return self.transform(X)

    def predict_similarity(self, X: Any, X2: Any = None) -> Array:
        """The model's ``predict_similarity``, after preprocessing."""
        inputs = [X] if X2 is None else [X, X2]
        for _, step in self.steps[:-1]:
            inputs = [step.transform(values) for values in inputs]
        return self[-1].predict_similarity(*inputs)
