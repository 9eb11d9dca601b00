"""What reaches MLflow, and that it survives a move and a server that is down."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient

from connfit import simulate
from tests.running import (
    QUICK,
    SMALL,
    client,
    connfit,
    environment,
    free_port,
    started,
    tracked,
    wait_for,
)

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
step = make_pipeline(FrozenEstimator(model), LinearRegression()).fit(X, X[:, 0])[0]
outputs = [model.transform(X), step.transform(X), *map(pyfunc.predict, (X, pd.DataFrame(X)))]
np.save("reloaded.npy", outputs)
"""


def assert_model_reloads(folder, *address):
    subprocess.run(
        [sys.executable, "-c", RELOAD, *address], cwd=folder, env=environment(), check=True
    )
    factors = np.load(next(folder.glob("outputs/*s/2*/**/factors.npz")))
    Z = (
        np.diag(factors["z_base"])
        + (factors["z_modes"].T * factors["z_weights"]) @ factors["z_modes"]
    )
    X = simulate(20, 12).X
    for outputs in np.load(folder / "reloaded.npy"):
        assert outputs == pytest.approx(X @ Z / np.sqrt(np.mean(X**2)))


def test_the_main_job_is_recorded_whole_and_survives_a_move(tmp_path):
    first, second = tmp_path / "cluster, a=1 é?%20", tmp_path / "laptop"
    first.mkdir()
    said = connfit(first, *SMALL, "tracking.register=bulb", PYTHONIOENCODING="ascii")
    for word in ("Held-out R", "identity", "input-blind", "Modes", "models:/bulb/1", "connfit ui"):
        assert word in said
    assert [path.name for path in first.iterdir()] == ["outputs"]
    first.rename(second)
    assert_model_reloads(second)

    store, (run,) = client(second), tracked(second)
    folder = next(second.glob("outputs/runs/*"))
    metrics = json.loads((folder / "metrics.json").read_bytes())
    assert run.info.run_name == "simulated free newton k=2 λ=auto"
    assert set(run.data.metrics) - set(metrics) == {"cv_r2", "cv_log10_lam"}
    assert {name: run.data.metrics[name] for name in metrics} == metrics
    assert "planted_cos_2" in metrics
    assert (
        run.data.params.items()
        >= {"model": "free", "data": "simulated", "seed": "0", "cv.n_splits": "5"}.items()
    )
    assert run.data.tags["data_digest"] == simulate(20, 12).digest()
    assert run.data.tags["version.numpy"] == np.__version__
    curve = sorted(
        store.get_metric_history(run.info.run_id, "cv_r2"), key=lambda point: -point.step
    )
    assert [point.value for point in curve] == json.loads((folder / "result.json").read_bytes())[
        "curve"
    ]["cv_r2"]
    assert {"report.html", "factors.npz", "config.yaml"} <= {
        a.path for a in store.list_artifacts(run.info.run_id)
    }
    figure = store.download_artifacts(run.info.run_id, "figures/lambda_curve.png", str(tmp_path))
    assert Path(figure).read_bytes() == (folder / "figures" / "lambda_curve.png").read_bytes()


@pytest.mark.parametrize("model", ["diagonal", "lowrank"])
def test_the_other_models_reload_too(lab, model):
    connfit(lab, *SMALL, *QUICK, f"model={model}", "lam_grid=fixed", "tracking.register=bulb")
    assert_model_reloads(lab)


def test_a_damaged_store_costs_no_result_and_can_be_rebuilt(lab, empty_store):
    (lab / "outputs" / "mlflow.db").write_bytes(b"not a database" * 100)
    assert "cannot be opened as an MLflow store" in connfit(lab, *SMALL, *QUICK)
    shutil.copy(empty_store, lab / "outputs")
    assert "Uploaded 1 of 1" in connfit(lab, "upload")
    assert [run.info.status for run in tracked(lab)] == ["FINISHED"]


def listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True


def test_results_wait_for_a_server_that_is_down_and_workers_then_share_it(lab, monkeypatch):
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    said = connfit(lab, *SMALL, *QUICK, "tracking.register=bulb", MLFLOW_TRACKING_URI=address)
    assert "connfit upload" in said
    assert "Nothing is lost" in connfit(lab, "upload", MLFLOW_TRACKING_URI=address, code=1)

    server = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--workers",
        "1",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    server += ["--backend-store-uri", f"sqlite:///{lab}/server.db"]
    with started(lab, server, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        wait_for(lambda: listening(port))
        assert "Uploaded 1 of 1" in connfit(lab, "upload", MLFLOW_TRACKING_URI=address)
        assert "Uploaded 0 of 1" in connfit(lab, "upload", "--uri", address)
        assert_model_reloads(lab, address)
        connfit(
            lab,
            "-m",
            *SMALL,
            *QUICK,
            "seed=1,2",
            "hydra/launcher=joblib",
            MLFLOW_TRACKING_URI=address,
        )
        runs = tracked(MlflowClient(address))
        assert [run.info.status for run in runs] == ["FINISHED"] * 3
        assert f"{address}/#/experiments/{runs[0].info.experiment_id}/runs" in connfit(
            lab, "ui", "--uri", address
        )
    assert client(lab).get_experiment_by_name("connfit") is None
