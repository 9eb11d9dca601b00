"""Load a registered model in another process, as a user would, and check its circuit."""

import numpy as np
import pytest

from connfit import simulate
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
outputs = [model.transform(X), step.transform(X), *map(pyfunc.predict, (X, pd.DataFrame(X)))]
outputs += [mlflow.sklearn.load_model(by_run).transform(X)]
np.save("reloaded.npy", outputs)
"""


def assert_model_reloads(folder, *address):
    python(folder, RELOAD, *address)
    factors = np.load(next(folder.glob("outputs/*s/2*/**/factors.npz")))
    Z = (
        np.diag(factors["z_base"])
        + (factors["z_modes"].T * factors["z_weights"]) @ factors["z_modes"]
    )
    X = simulate(20, 12).X
    for outputs in np.load(folder / "reloaded.npy"):
        assert outputs == pytest.approx(X @ Z / np.sqrt(np.mean(X**2)))
