"""Runs stored by a release must open in every later one. Never regenerate these folders."""

import json
import shutil
from pathlib import Path

import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest

from connfit import FreeConnectivity, InputError, decompose, load_run
from connfit.harness.compare import compare
from connfit.harness.folder import read_result
from connfit.harness.jobs import Job
from tests.running import connfit, tracked

STORED = Path(__file__).with_name("format1")


@pytest.mark.parametrize("name", ["free", "diagonal", "lowrank"])
def test_a_stored_model_gives_the_stored_circuit(name):
    X, factors = np.load(STORED / "inputs.npy"), np.load(STORED / name / "factors.npz")
    Z = (
        np.diag(factors["z_base"])
        + (factors["z_modes"].T * factors["z_weights"]) @ factors["z_modes"]
    )
    address = str(STORED / name / "model")
    expected = X @ Z / np.sqrt(np.mean(X**2))
    assert mlflow.pyfunc.load_model(address).predict(X) == pytest.approx(expected)
    assert decompose(mlflow.sklearn.load_model(address), 0).diagonal == pytest.approx(Z.diagonal())


@pytest.mark.parametrize("name", ["free", "diagonal", "lowrank"])
def test_a_stored_run_loads_with_all_that_its_folder_holds(name, tmp_path):
    folder, X = STORED / name, np.load(STORED / "inputs.npy")
    record, factors = read_result(folder), np.load(folder / "factors.npz")
    old = load_run(folder)
    old.save(tmp_path, figures=False)
    for result in (old, load_run(tmp_path)):
        assert (result.metrics, result.config) == (record["metrics"], record["config"])
        assert [c.verdict for c in result.claims] == [c["verdict"] for c in record["claims"]]
        assert list(result.selection.scores[0]) == record["curve"]["cv_r2"]
        assert np.array_equal(result.explanation.modes, factors["modes"])
        predicted = np.load(folder / "heldout.npz")["predicted"]
        assert np.array_equal(result.held_out.predicted, predicted, equal_nan=True)
        Z = result.circuit.dense()
        assert result.model.predict(X) == pytest.approx(X @ Z.T / np.sqrt(np.mean(X**2)))
        assert result.tables["gains"]["gain"].to_numpy() == pytest.approx(Z.diagonal())
        assert f"{record['metrics']['r2_test']:.3f}" in str(result)
    assert old.figure("heldout_similarity").axes


def test_stored_runs_can_be_compared_and_uploaded(tmp_path):
    scores = sorted(
        read_result(path.parent)["metrics"]["r2_test"] for path in STORED.glob("*/job.json")
    )
    compare([STORED], None, tmp_path)
    assert sorted(pd.read_csv(tmp_path / "compare.csv")["r2_test"]) == pytest.approx(scores)
    connfit(tmp_path, "upload", STORED)
    assert sorted(run.data.metrics["r2_test"] for run in tracked(tmp_path)) == scores


def test_a_later_format_is_refused_with_the_remedy(tmp_path):
    folder = shutil.copytree(STORED / "free", tmp_path / "run")
    (folder / "result.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade connfit"):
        read_result(folder)
    with pytest.raises(InputError, match="Upgrade connfit"):
        FreeConnectivity().__setstate__({"_connfit_format": 99})


@pytest.mark.parametrize("name", ["free", "posterior", "matched"])
def test_a_run_of_format_2_loads_whole(name):
    folder = STORED.with_name("format2") / name
    result, expected = load_run(folder), np.load(folder.with_name("predictions.npz"))
    assert result.model.predict_similarity(expected["inputs"]) == pytest.approx(expected[name])
    if name != "free":
        responses = result.model.predict_responses(expected["inputs"])
        assert responses == pytest.approx(expected[f"{name}_responses"])
    assert len(result.animal_models) == 3 * (name == "matched")
    assert result.evidence.sentence == read_result(folder)["evidence"]["sentence"]
    assert result.evidence.sentence in str(result)
    for path in folder.glob("*.csv"):
        numbers = pd.read_csv(path).select_dtypes("float").dropna(axis=1, how="all")
        ours = result.tables[path.stem][numbers.columns].to_numpy(dtype=float)
        assert ours == pytest.approx(numbers.to_numpy(), nan_ok=True)
    assert Job.read(folder).result_in(folder) == folder.resolve()
