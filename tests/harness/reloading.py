"""Load a registered model in another process, as a user would, and check what it gives."""

import numpy as np
import pytest

from connfit import load_model, simulate
from tests.running import python

RELOAD = """
import mlflow, numpy as np, pandas as pd, sys
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from connfit import simulate
from connfit.harness.tracking.store import tracking_uri

mlflow.set_tracking_uri(sys.argv[1] if sys.argv[1:] else tracking_uri())
X = simulate(20, 12).X
model = mlflow.sklearn.load_model("models:/bulb/1")
pyfunc = mlflow.pyfunc.load_model("models:/bulb/1")
by_run = f"runs:/{mlflow.MlflowClient().get_model_version('bulb', 1).run_id}/model"
step = make_pipeline(FrozenEstimator(model), LinearRegression()).fit(X, X[:, 0])[0]
circuits = [model.transform(X), step.transform(X), mlflow.sklearn.load_model(by_run).transform(X)]
responses = [model.predict(X), pyfunc.predict(X), pyfunc.predict(pd.DataFrame(X))]
np.savez("reloaded.npz", circuits=circuits, responses=responses)
"""


def assert_model_reloads(folder, *address):
    python(folder, RELOAD, *address)
    model = load_model(next(folder.glob("outputs/*s/2*/**/factors.npz")).parent)
    data, reloaded = simulate(20, 12), np.load(folder / "reloaded.npz")
    for circuit in reloaded["circuits"]:
        assert circuit == pytest.approx(model.transform(data.X))
    for responses in reloaded["responses"]:
        assert responses == pytest.approx(model.predict(data.X))
        assert np.corrcoef(responses.ravel(), data.y.ravel())[0, 1] > 0.8
