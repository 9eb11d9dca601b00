"""What reaches MLflow, and that it survives a move, a damaged store and a deleted experiment."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from connfit import simulate
from connfit.harness.folder import read_result
from connfit.harness.tracking.view import save_view
from tests.forking import NO_SHORT_CUTS
from tests.harness.reloading import assert_model_reloads
from tests.running import QUICK, SMALL, TINY, client, connfit, shell, tracked


def artifacts(store, run_id, path=None):
    found = set()
    for entry in store.list_artifacts(run_id, path):
        found |= artifacts(store, run_id, entry.path) if entry.is_dir else {entry.path}
    return found


def test_the_main_job_is_recorded_whole_and_survives_a_move(tmp_path):
    first, second = tmp_path / "cluster, a=1 é?%20", tmp_path / "laptop"
    first.mkdir()
    said = connfit(first, *SMALL, "tracking.register=bulb", **{NO_SHORT_CUTS: "1"})
    for word in ("R²", "models:/bulb/1", "connfit ui"):
        assert word in said
    assert [path.name for path in first.iterdir()] == ["outputs"]
    first.rename(second)
    assert_model_reloads(second)

    store, (run,) = client(second), tracked(second)
    folder = next(second.glob("outputs/runs/*"))
    record, tags = read_result(folder), run.data.tags
    metrics = json.loads((folder / "metrics.json").read_bytes())
    assert run.info.run_name == "simulated free newton k=2 λ=auto"
    assert set(run.data.metrics) - set(metrics) == {"cv_r2", "cv_log10_lam", "cv_r2_chosen"}
    assert {name: run.data.metrics[name] for name in metrics} == metrics
    assert "planted_cos_2" in metrics
    assert (
        run.data.params.items()
        >= {"model": "free", "data": "simulated", "seed": "0", "cv.n_splits": "5"}.items()
    )
    assert tags["data_digest"] == simulate(20, 12).digest()
    assert tags["version.numpy"] == np.__version__
    assert tags["evidence"] == tags["outcome"] == record["evidence"]["outcome"]
    assert record["evidence"]["sentence"][:20] in tags["mlflow.note.content"]

    history = store.get_metric_history(run.info.run_id, "cv_r2")
    curve = [point.value for point in sorted(history, key=lambda point: -point.step)]
    assert curve == record["curve"]["cv_r2"]
    assert run.data.metrics["cv_r2_chosen"] == curve[record["curve"]["lam"].index(metrics["lam"])]

    (model,) = store.search_logged_models([run.info.experiment_id])
    assert model.name == run.info.run_name
    assert {metric.key: metric.value for metric in model.metrics} == metrics
    assert model.params["model"] == "free"
    assert json.loads(model.tags["mlflow.modelVersions"]) == [{"name": "bulb", "version": 1}]

    files = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    wanted = {name for name in files if not name.startswith((".hydra/", "job.json"))}
    assert artifacts(store, run.info.run_id) == wanted | {"rerun.txt"}
    assert wanted >= {"report.html", "factors.npz", "config.yaml"}
    figure = store.download_artifacts(run.info.run_id, "figures/lambda_curve.png", str(tmp_path))
    assert Path(figure).read_bytes() == (folder / "figures" / "lambda_curve.png").read_bytes()


def test_sqlalchemy_must_be_one_that_decodes_a_folder_with_a_space():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    bounds = {r.name: r.specifier for r in map(Requirement, project["project"]["dependencies"])}
    assert "2.0.59" not in bounds["sqlalchemy"]


@pytest.mark.parametrize("model", ["diagonal", "lowrank"])
def test_the_other_models_reload_too(lab, model):
    connfit(lab, *SMALL, *QUICK, f"model={model}", "lam_grid=fixed", "tracking.register=bulb")
    assert_model_reloads(lab)


def test_the_user_s_own_files_in_a_run_s_folder_are_not_sent(lab):
    connfit(lab, *TINY, "hydra.run.dir=.", "lam_grid.value=0.5")
    (run,) = tracked(lab)
    sent = artifacts(client(lab), run.info.run_id)
    assert "report.html" in sent
    assert not [name for name in sent if name.startswith(("troubled", "conf/", "outputs/"))]


def test_a_run_that_fails_while_loading_is_recorded_with_its_reason(lab):
    said = connfit(lab, "data=files", "data.input=a.csv", "data.output=b.csv", code=1)
    (line,) = said.splitlines()
    (run,) = tracked(lab)
    assert run.info.status == "FAILED"
    assert run.data.params["data.input"] == "a.csv"
    assert line == f"Error: {run.data.tags['error']}"
    assert run.data.tags["mlflow.note.content"].startswith("**Failed:** There is no file a.csv")
    save_view(client(lab), run.info.experiment_id)
    assert "tags.`error`" in saved_view(lab)["selectedColumns"]


def saved_view(lab):
    store = client(lab)
    experiment_id = store.get_experiment_by_name("connfit").experiment_id
    tags = store.get_experiment(experiment_id).tags
    return json.loads(json.loads(tags["mlflow.sharedViewState.connfit"])["state"])


def test_the_view_shows_what_the_last_sweep_varied(lab):
    earlier = ["seed=5", "n_components=1", "cv=channels", "preprocess=none", "model=diagonal"]
    connfit(lab, "-m", *TINY, *earlier, "solver=lbfgs", "trials=joint", "hydra.sweep.dir=zzz")
    connfit(lab, "-m", *TINY, "data.noise=0.1,0.2")
    columns = saved_view(lab)["selectedColumns"]
    params = [name for name in columns if name.startswith("params.")]
    assert columns[:3] == ["params.`data.noise`", "tags.`outcome`", "metrics.`r2_test`"]
    assert [run.info.run_name.split()[0] for run in tracked(lab)[1:]] == [
        "data.noise=0.1",
        "data.noise=0.2",
    ]
    assert len(params) == 6
    assert "metrics.`log10_lam_relative`" in columns
    assert "metrics.`lam_relative`" not in columns


def test_a_stored_sweep_is_uploaded_with_its_verdict_marked_and_without_a_damaged_job(lab):
    stored = Path(__file__).parents[1] / "stored" / "format2" / "sweep"
    sweep = shutil.copytree(stored, lab / "outputs" / "sweeps" / "old")
    (shutil.copytree(stored / "0", sweep / "4") / "job.json").write_text("{")
    said = connfit(lab, "upload")
    assert "Uploaded 1 of 2" in said and "old/4 is left out" in said
    (run,) = tracked(lab)
    assert run.data.metrics["r2_test"] == read_result(stored / "0")["metrics"]["r2_test"]
    assert run.data.tags["outcome"].startswith("earlier method")


def test_a_damaged_store_costs_no_result_and_can_be_rebuilt(lab, empty_store):
    (lab / "outputs" / "mlflow.db").write_bytes(b"not a database" * 100)
    assert "cannot be opened as an MLflow store" in connfit(lab, *TINY)
    shutil.copy(empty_store, lab / "outputs")
    assert "Uploaded 1 of 1" in connfit(lab, "upload")
    assert [run.info.status for run in tracked(lab)] == ["FINISHED"]


def test_the_printed_command_restores_a_deleted_experiment(lab):
    store, elsewhere = client(lab), lab / "elsewhere"
    store.delete_experiment(store.create_experiment("connfit", str(lab / "artifacts")))
    command = re.search("Restore it with `(.*?)`", connfit(lab, *TINY))[1]
    elsewhere.mkdir()
    shell(elsewhere, command)
    assert "Uploaded 1 of 1" in connfit(lab, "upload")
