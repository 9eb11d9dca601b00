"""Runs stored by a release must open in every later one. Never regenerate these folders."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest

from connfit import FreeConnectivity, InputError, decompose, load_run
from connfit.harness.compare import compare
from connfit.harness.folder import read_result
from connfit.storage.jobs import Job
from tests.running import connfit, tracked

STORED = Path(__file__).with_name("format1")
RUNS = sorted(path.parent for path in STORED.parent.glob("format*/**/result.json"))


def dense_circuit(factors):
    modes = factors["z_modes"]
    return np.diag(factors["z_base"]) + (modes.T * factors["z_weights"]) @ modes


def assert_same_tables(folder, result):
    """The result has every table of the folder, with every column and value."""
    for path in folder.glob("*.csv"):
        table = result.tables[path.stem]
        words = {name: str for name in table if table[name].dtype.kind not in "fib"}
        stored = pd.read_csv(path, dtype=words, encoding="utf-8-sig")
        for name, column in stored.items():
            for value, held in zip(column, table[name], strict=True):
                if pd.isna(value):
                    assert pd.isna(held) or held == ""
                elif isinstance(held, str):
                    assert value.removeprefix("'") == held
                else:
                    assert float(value) == pytest.approx(float(held), rel=1e-5)


@pytest.mark.parametrize("folder", RUNS, ids=lambda path: str(path.relative_to(STORED.parent)))
def test_every_stored_run_draws_its_figures_and_its_report(folder, tmp_path):
    result = load_run(folder)
    result.save(tmp_path, dpi=30)
    drawn = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert drawn == set(result.figure_names)
    assert "heldout_similarity" in drawn


@pytest.mark.parametrize("name", ["free", "diagonal", "lowrank"])
def test_a_stored_model_gives_the_stored_circuit(name):
    X, factors = np.load(STORED / "inputs.npy"), np.load(STORED / name / "factors.npz")
    Z = dense_circuit(factors)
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
        tables = result.tables
        assert list(tables["claims"]["verdict"]) == [c["verdict"] for c in record["claims"]]
        assert list(result.arrays["search_scores"][0]) == record["curve"]["cv_r2"]
        assert np.array_equal(result.arrays["modes"], factors["modes"])
        predicted = np.load(folder / "heldout.npz")["predicted"]
        assert np.array_equal(result.arrays["predicted"], predicted, equal_nan=True)
        Z = dense_circuit(factors)
        assert result.model.predict(X) == pytest.approx(X @ Z.T / np.sqrt(np.mean(X**2)))
        assert result.tables["gains"]["gain"].to_numpy() == pytest.approx(Z.diagonal())
        assert f"{record['metrics']['r2_test']:.2f}" in str(result)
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
def test_a_model_of_format_2_predicts_as_it_did(name):
    folder = STORED.with_name("format2") / name
    result, expected = load_run(folder), np.load(folder.with_name("predictions.npz"))
    assert result.model.predict_similarity(expected["inputs"]) == pytest.approx(expected[name])
    if name != "free":
        responses = result.model.predict_responses(expected["inputs"])
        assert responses == pytest.approx(expected[f"{name}_responses"])
    assert len(result.animal_models) == 3 * (name == "matched")


def assert_holds_every_array(stored, result):
    """Each stored array is one of the result's arrays, or the numbers of one of its tables."""
    held = list(result.arrays.values())
    for table in result.tables.values():
        numbers = table.select_dtypes("number").to_numpy()
        held += [numbers, *numbers.T]
    for key, array in stored.items():
        alike = [x for x in held if x.shape == array.shape and x.dtype.kind in "fib"]
        assert not array.size or any(np.array_equal(x, array, equal_nan=True) for x in alike), key


@pytest.mark.parametrize(
    "name", ["free", "posterior", "matched", "diagonal", "lowrank", "joint", "animals", "sweep/0"]
)
def test_a_run_of_format_2_loads_whole_and_stays_so_when_saved_again(name, tmp_path):
    folder = STORED.with_name("format2") / name
    parts = json.loads((folder / "details.json").read_bytes())["parts"]
    old, notes = load_run(folder), parts["notes"]
    old.save(tmp_path, figures=False)
    for result in (old, load_run(tmp_path)):
        assert_holds_every_array(np.load(folder / "details.npz"), result)
        assert_same_tables(folder, result)
        assert result.metrics == read_result(folder)["metrics"]
        assert result.notes[:-1] == notes
        assert result.evidence.earlier_method
        assert "earlier method" in result.notes[-1]
        assert "earlier method" in str(result)
        assert result.evidence.sentence in " ".join(str(result).split())
        X = np.ones((2, len(result.arrays["channels"]))).cumsum(axis=1)
        assert result.model.transform(X) == pytest.approx(old.model.transform(X))
    assert Job.read(folder).result_in(folder) == folder.resolve()


@pytest.mark.parametrize("name", ["free", "matched", "matrices"])
def test_a_run_of_format_3_loads_whole(name, tmp_path):
    folder = STORED.with_name("format3") / name
    result, record = load_run(folder), read_result(folder)
    expected = np.load(folder.with_name("predictions.npz"))
    predicted = result.model.predict_similarity(expected[f"{name}_inputs"])
    assert predicted == pytest.approx(expected[name])
    assert len(result.animal_models) == (3 if name == "matched" else 0)
    assert (result.metrics, result.notes[:-1]) == (record["metrics"], record["notes"])
    assert asdict(result.evidence) == record["evidence"] | {"earlier_method": True}
    assert "earlier method" in result.notes[-1]
    assert "earlier method" in str(result)
    count, total, squares, errors = (
        result.arrays[f"pairs_{part}"].sum() for part in ("count", "sum", "squares", "errors_model")
    )
    assert 1 - errors / (squares - total**2 / count) == pytest.approx(result.metrics["r2_test"])
    assert "12 stimuli" in result.methods
    result.save(tmp_path, figures=False)
    saved_again = load_run(tmp_path)
    assert_same_tables(folder, saved_again)
    assert (saved_again.evidence, saved_again.notes) == (result.evidence, result.notes)
    if name != "matrices":
        assert Job.read(folder).result_in(folder) == folder.resolve()


@pytest.mark.parametrize("name", ["free", "matched", "matrices"])
def test_a_run_of_format_4_loads_whole(name):
    folder = STORED.with_name("format4") / name
    result, record = load_run(folder), read_result(folder)
    expected = np.load(folder.with_name("predictions.npz"))
    inputs = expected[f"{name}_inputs"]
    assert result.model.predict_similarity(inputs) == pytest.approx(expected[name])
    assert (result.metrics, result.notes) == (record["metrics"], record["notes"])
    assert len(result.tables["tested_modes"]) == result.metrics["n_modes_shown"] == 2
    assert not result.evidence.earlier_method
    assert_same_tables(folder, result)
    if name != "matrices":
        assert result.model.predict(inputs) == pytest.approx(expected[f"{name}_responses"])
        served = mlflow.pyfunc.load_model(str(folder / "model"))
        assert served.predict(inputs) == pytest.approx(expected[f"{name}_responses"])
        assert Job.read(folder).result_in(folder) == folder.resolve()
