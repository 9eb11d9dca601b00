"""What reaches MLflow, and that it survives a move, a damaged store and a deleted experiment."""

import html
import json
import random
import re
import shlex
import shutil
import sqlite3
import subprocess
import tomllib
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from mlflow import MlflowClient
from packaging.requirements import Requirement

from connfit import simulate
from connfit.harness.folder import read_result
from connfit.harness.tracking import sweep_label
from connfit.harness.tracking.display import description, save_view
from connfit.harness.tracking.store import all_pages, tracking_uri
from tests.forking import NO_SHORT_CUTS
from tests.harness.reloading import assert_model_reloads
from tests.running import QUICK, SMALL, TINY, client, connfit, free_port, python, shell, tracked

CURVE = {"cv_r2", "cv_log10_lam", "cv_r2_chosen"}


def artifacts(store, run_id, path=None):
    names = set()
    for entry in store.list_artifacts(run_id, path):
        names |= artifacts(store, run_id, entry.path) if entry.is_dir else {entry.path}
    return names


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
    assert set(run.data.metrics) - set(metrics) == CURVE
    logged = {name: value for name, value in run.data.metrics.items() if name not in CURVE}
    assert logged == pytest.approx({name: metrics[name] for name in logged}, rel=0, abs=1e-7)
    assert {"r2_test", "agreement", "p_change", "lam", "diag_std", "align_u_mean"} <= set(logged)
    assert len(logged) <= 50
    assert (
        run.data.params.items()
        >= {"model": "free", "data": "simulated", "seed": "0", "cv.n_splits": "5"}.items()
    )
    assert tags["data_digest"] == simulate(20, 12).digest()
    assert tags["version.numpy"] == np.__version__
    assert tags["outcome"] == record["evidence"]["outcome"] and "evidence" not in tags
    assert tags["modes"] == f"{run.data.metrics['n_modes_shown']:.0f}"
    assert record["evidence"]["sentence"][:20] in tags["mlflow.note.content"]

    history = store.get_metric_history(run.info.run_id, "cv_r2")
    curve = [point.value for point in sorted(history, key=lambda point: -point.step)]
    assert curve == record["curve"]["cv_r2"]
    assert run.data.metrics["cv_r2_chosen"] == curve[record["curve"]["lam"].index(metrics["lam"])]

    (model,) = store.search_logged_models([run.info.experiment_id])
    assert model.name == run.info.run_name
    assert {metric.key: metric.value for metric in model.metrics} == logged
    assert model.params["model"] == "free"
    assert json.loads(model.tags["mlflow.modelVersions"]) == [{"name": "bulb", "version": 1}]

    files = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    wanted = {name for name in files if not name.startswith((".", "job.json"))}
    assert artifacts(store, run.info.run_id) == wanted | {"rerun.txt"}
    assert wanted >= {"report.html", "factors.npz", "config.yaml"}
    figure = store.download_artifacts(run.info.run_id, "figures/lambda_curve.png", str(tmp_path))
    assert Path(figure).read_bytes() == (folder / "figures" / "lambda_curve.png").read_bytes()


def test_one_key_logs_every_metric_also_of_reused_work_and_tiny_ones_are_short(lab):
    connfit(lab, "-m", *TINY)
    assert "already done" in connfit(lab, "-m", *TINY, "tracking.all_metrics=true")
    connfit(lab, *TINY, "tracking.all_metrics=true")
    (folder,) = lab.glob("outputs/runs/*")
    metrics = read_result(folder)["metrics"]
    tiny = [name for name, value in metrics.items() if 0 < abs(value) < 1e-6]
    reused, single = tracked(lab)
    assert set(reused.data.metrics) - CURVE == set(single.data.metrics) - CURVE == set(metrics)
    assert tiny
    for name in tiny:
        assert len(repr(abs(single.data.metrics[name]))) <= len("2.6e-11")
        assert single.data.metrics[name] == pytest.approx(metrics[name], rel=0.05, abs=0)


def test_a_large_file_is_stored_once_and_is_read_only_and_a_small_one_is_copied(lab):
    connfit(lab, *TINY, "data.n_inputs=60")
    (folder,), (run,) = lab.glob("outputs/runs/*"), tracked(lab)
    stored = Path(run.info.artifact_uri.removeprefix("file://"))
    models = list(lab.glob("outputs/**/model.skops"))
    assert len(models) == 3 and len({path.stat().st_ino for path in models}) == 1
    large = "lateral_weights.csv"
    assert (stored / large).samefile(folder / large)
    assert not (folder / large).stat().st_mode & 0o222

    (stored / "metrics.json").write_text("edited")
    assert read_result(folder)["metrics"]["r2_test"] == run.data.metrics["r2_test"]
    content = (folder / large).read_bytes()
    shutil.rmtree(folder)
    assert (stored / large).read_bytes() == content


def test_the_lines_in_the_description_load_the_model(lab):
    folder = "a rather long name for the folder of all the outputs"
    (lab / "outputs").rename(lab / folder)
    connfit(lab, *TINY, f"output_dir={folder}")
    store = MlflowClient(tracking_uri(lab / folder))
    code = tracked(store)[0].data.tags["mlflow.note.content"].split("```")[1]
    assert max(map(len, code.splitlines())) <= 80
    assert python(lab, code + "print(model.n_features_in_)").split()[-1] == "6"


def test_a_repeated_sweep_renames_its_runs_unless_the_user_has(lab):
    connfit(lab, "-m", *TINY, "seed=1,2")
    client(lab).update_run(tracked(lab)[0].info.run_id, name="for the paper")
    connfit(lab, "-m", *TINY, "seed=1,2", "model=free,diagonal")
    renamed, other = tracked(lab)[:2]
    assert renamed.info.run_name == "for the paper"
    assert other.info.run_name.startswith("seed=2 free")
    assert renamed.data.tags["sweep"] == other.data.tags["sweep"]


def test_the_mark_of_a_registered_model_follows_the_registry(lab):
    def mark():
        connfit(lab, "-m", *TINY)
        (model,) = store.search_logged_models([tracked(lab)[0].info.experiment_id])
        return json.loads(model.tags.get("mlflow.modelVersions", "[]"))

    connfit(lab, "-m", *TINY, "tracking.register=bulb")
    store = MlflowClient(*[client(lab).tracking_uri] * 2)
    store.rename_registered_model("bulb", "cortex")
    assert mark() == [{"name": "cortex", "version": 1}]
    store.delete_model_version("cortex", "1")
    assert mark() == []


def test_a_verdict_that_an_earlier_release_recorded_is_marked_once(lab):
    connfit(lab, "-m", *TINY)
    store, (new,) = client(lab), tracked(lab)
    old = store.create_run(
        new.info.experiment_id, tags={"connfit.format": "1", "outcome": "generic"}
    )
    for _ in range(2):
        connfit(lab, "-m", *TINY)
        assert store.get_run(old.info.run_id).data.tags["outcome"] == "earlier method: generic"
    assert store.get_run(new.info.run_id).data.tags["outcome"] == new.data.tags["outcome"]


def test_every_page_of_a_search_is_read(lab):
    store = client(lab)
    for name in "abcde":
        store.create_experiment(name, str(lab / name))
    experiments = all_pages(store.search_experiments, max_results=2)
    assert sorted(experiment.name for experiment in experiments) == ["Default", *"abcde"]


@pytest.mark.parametrize(
    ("key", "values", "labels"),
    [
        ("data.output", "before.csv after.csv", "before after"),
        ("data.output", "/lab/2024/mouse_1/out.csv /lab/2024/mouse_2/out.csv", "mouse_1 mouse_2"),
        (
            "data.input",
            "x/m1/long/d1/a.nwb x/m1/long/d2/a.nwb x/m2/long/d1/a.nwb",
            "m1_d1 m1_d2 m2_d1",
        ),
        ("data.input", "'bulb_awake_dff.mat' 'bulb_asleep_dff.mat'", "awake asleep"),
        ("data.output", "out.csv out_clean.csv", "out clean"),
        ("data.output", "a/b.csv b/a.csv", "b a"),
        ("data.output", "a/b/c.csv b/a/c.csv", "a/b/c.csv b/a/c.csv"),
        ("data.noise", "0.5 1e-3", "noise=0.5 noise=1e-3"),
        ("n_components", "1 auto", "k=1 k=auto"),
        ("solver", "newton lbfgs", "newton lbfgs"),
    ],
)
def test_a_label_is_what_tells_a_job_from_the_others(key, values, labels):
    choices = {key: values.split()}
    given = [sweep_label(["seed=3", f"{key}={value}"], choices) for value in choices[key]]
    assert given == labels.split()


def test_the_description_holds_the_verdict_and_keeps_names_as_text():
    command, sentence = "connfit 'data.input=```.csv'", "[a](http://b) <img src=c> *d* predicts."
    record = {"evidence": {"sentence": sentence}, "curve": {"lam": []}}
    text = description(command, SimpleNamespace(simulated=True, outcome="generic", record=record))
    assert "Simulated data" in text and "generic" in text
    assert sentence in html.unescape(text)
    assert not re.search(r"[<\[]|\*d", text)
    assert f"````\n{command}\n````" in text


@pytest.mark.parametrize("seed", range(10))
def test_a_long_command_is_described_in_short_lines_that_a_shell_reads_alike(seed):
    rng = random.Random(seed)
    alphabets = ["abc/=", "abcdefgh '\"\\$é"]
    words = ["".join(rng.choices(rng.choice(alphabets), k=rng.randint(1, 200))) for _ in range(6)]
    block = description(shlex.join(["printf", "%s\\n", *words])).split("```")[1]
    assert max(map(len, block.splitlines())) <= 80
    assert subprocess.check_output(["sh", "-c", block], text=True).splitlines() == words


def test_no_password_is_said_when_the_store_does_not_answer(lab):
    address = f"http://ann:s3cr3tword@127.0.0.1:{free_port()}"
    quickly = {"no_proxy": "127.0.0.1", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": 0}
    said = connfit(lab, "ui", "--uri", address, code=1, **quickly)
    assert "did not answer" in said and "s3cr3tword" not in said


def test_a_database_of_the_user_s_by_the_store_s_name_is_left_alone(lab):
    path = lab / "outputs" / "mlflow.db"
    path.unlink()
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE mice (name TEXT)")
    before = path.read_bytes()
    assert "cannot be opened as an MLflow store" in connfit(lab, *TINY)
    assert path.read_bytes() == before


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
    assert columns[:3] == ["metrics.`r2_test`", "params.`data.noise`", "tags.`outcome`"]
    assert [run.info.run_name.split()[0] for run in tracked(lab)[1:]] == [
        "noise=0.1",
        "noise=0.2",
    ]
    assert len(params) == 6
    assert "metrics.`log10_lam_relative`" in columns
    assert "metrics.`lam_relative`" not in columns


def test_a_stored_sweep_is_uploaded_marked_as_earlier_without_its_password_or_damaged_job(lab):
    stored = Path(__file__).parents[1] / "stored" / "format2" / "sweep"
    sweep = shutil.copytree(stored, lab / "outputs" / "sweeps" / "old")
    (shutil.copytree(stored / "0", sweep / "4") / "job.json").write_text("{")
    with (sweep / "0" / "config.yaml").open("a") as config:
        config.write("source: postgresql://ann:s3cr3tword@db/odours\n")
    said = connfit(lab, "upload")
    in_the_store = [lab / "outputs" / "mlflow.db", *lab.glob("outputs/artifacts/**/*.*")]
    assert not [path for path in in_the_store if b"s3cr3tword" in path.read_bytes()]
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
