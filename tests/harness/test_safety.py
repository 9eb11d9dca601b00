"""No command costs the user a file, and none stores or prints a secret."""

import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from connfit import InputError, load_run, simulate
from connfit._secrets import without_passwords
from connfit.harness.folder import read_result
from connfit.harness.references import refer_to_passwords
from connfit.harness.run import run
from connfit.storage.jobs import Job
from tests.running import TINY, config, connfit, shell, states, tracked

STORED = Path(__file__).parents[1] / "stored"
# The first two are in the environment, one is in a YAML file, and the others are typed.
SECRETS = {
    "LAB_PASSWORD": "s3cr3tword",
    "LAB_TOKEN": "t0k3n/of+lab",
    "in a file": "f1l3word",
    "in an address": "typ3d@word",
    "as a setting": "k3yword",
}
ENVIRONMENT = {name: SECRETS[name] for name in ("LAB_PASSWORD", "LAB_TOKEN")}
# The variables to which a run refers for the passwords that were typed.
TYPED = {
    "CONNFIT_PASSWORD_DATA_BACKUP": SECRETS["in an address"],
    "CONNFIT_PASSWORD_DATA_API_KEY": SECRETS["as a setting"],
}
DATABASE = """
import logging
import warnings

import connfit

def load(url, mirror, header, seed, fail=False, **more):
    assert url == "postgresql://ann:s3cr3tword@db/odours" or seed > 5
    assert mirror == "postgresql://bob:f1l3word@db/odours"
    assert more in ({}, {"backup": "ftp://eve:typ3d@word@nas/a", "api_key": "k3yword"})
    logging.getLogger("database").warning("Connecting to %s with %s", url, header)
    warnings.warn(f"{url} is slow.", connfit.ConnfitWarning)
    if fail:
        raise RuntimeError(f"No answer to {header} at {url}, {mirror} or {more}.")
    data = connfit.simulate(6, 8, seed=seed + len(url))
    return data.replace(name=f"odours {header}", notes=[f"Read from {url} and {mirror}."])

class Model(connfit.FreeConnectivity):
    def __init__(self, lam="auto", center_output=False, licence=""):
        super().__init__(lam, center_output=center_output)
        self.licence = licence
"""
DATA_CONFIG = """
_target_: database.load
url: postgresql://ann:${oc.env:LAB_PASSWORD}@db/odours
mirror: postgresql://bob:f1l3word@db/odours
header: Bearer ${lab.token_text}
seed: 0
"""
LAB = [
    "data=database",
    "+lab.token_text=${oc.env:LAB_TOKEN}",
    "+data.backup=ftp://eve:typ3d@word@nas/a",
    "+data.api_key=k3yword",
    *TINY[2:],
]
# Every name under which some command writes, and some under which none does.
USERS_FILES = (
    "config.yaml", "scores.csv", "report.html", "result.json", "metrics.json", "rerun.sh",
    "job.json", "traceback.txt", "model/weights.txt", "figures/agreement.png", "multirun.yaml",
    ".hydra/config.yaml", "0/notes.txt", "compare.csv", "compare.png", "conditions.csv",
    "learning_curve.csv", "optimization_results.yaml", "running/1.json", "notes.txt",
)  # fmt: skip


@pytest.fixture
def database(lab):
    (lab / "database.py").write_text(DATABASE)
    (lab / "conf" / "data").mkdir()
    (lab / "conf" / "data" / "database.yaml").write_text(DATA_CONFIG)
    return lab


def command(lab, *arguments, code=0, **env):
    return connfit(lab, "-cd", "conf", *arguments, code=code, **ENVIRONMENT | env)


def plant(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my own {name}")


def assert_untouched(folder, names):
    assert [(folder / name).read_text() for name in names] == [f"my own {x}" for x in names]


def assert_no_secret(lab, said):
    written_by_user = {lab / "database.py", lab / "conf" / "data" / "database.yaml"}
    places = {"what was printed": said.encode()}
    for path in set(lab.rglob("*")) - written_by_user:
        if path.is_file() and "__pycache__" not in path.parts:
            places[path] = bytes(path) + path.read_bytes()
    leaks = [
        (secret, place)
        for secret in SECRETS.values()
        for place, content in places.items()
        if secret.encode() in content
    ]
    assert leaks == []


def test_every_command_in_a_folder_full_of_the_user_s_files_and_with_secrets(database):
    plant(database, USERS_FILES)
    sweep = ["-m", *LAB, "data.seed=0,1"]
    study = ["+experiment=learning_curve", *LAB, "learning_curve.draws=5"]
    conditions = ["conditions", "mine", "--trust", "database.load"]
    variables = ENVIRONMENT | TYPED | {"CONNFIT_PASSWORD_DATA_MIRROR": SECRETS["in a file"]}

    said = command(database, *LAB, "report.figures=true", "hydra/job_logging=default")
    said += command(database, *sweep, "hydra.sweep.dir=mine", "tracking=none")
    said += command(database, *study)
    said += connfit(database, "compare", "mine")
    said += connfit(database, *conditions, **variables)
    said += connfit(database, "upload", "mine")
    assert len(tracked(database)) >= 4

    refusals = [
        command(database, *LAB, "hydra.run.dir=.", code=1),
        command(database, *sweep, "hydra.sweep.dir=.", code=1),
        command(database, *sweep, "hydra.sweep.dir=.", "hydra/sweeper=basic", code=1),
        command(database, *study, "hydra.sweep.dir=.", code=1),
        connfit(database, "compare", "mine", "--out", ".", code=1),
        connfit(database, *conditions, "--out", ".", code=1, **variables),
    ]
    for refusal in refusals:
        (line,) = refusal.splitlines()
        assert line.startswith("Error: This would replace ")
        assert "Choose another folder with " in line
    assert not (database / ".connfit").exists()
    assert_untouched(database, USERS_FILES)
    assert_no_secret(database, said + "".join(refusals))


@pytest.mark.parametrize(
    "how",
    [
        [],
        ["-m", "hydra/sweeper=basic"],
        ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
        ["-m", "hydra/launcher=submitit_local"],
    ],
    ids=["single", "hydra's sweeper", "joblib", "submitit"],
)
def test_a_failure_tells_no_secret(database, how):
    copied = "hydra.job.env_copy=[LAB_TOKEN]"
    said = command(database, *how, *LAB, "+data.fail=true", copied, code=1)
    assert "No answer to Bearer ${oc.env:LAB_TOKEN} at postgresql://ann:${oc.env:LAB_P" in said
    assert [run.info.status for run in tracked(database)] == ["FAILED"]
    assert_no_secret(database, said)


def test_the_store_s_password_is_not_kept(lab):
    # MLflow refuses this address, and repeats it in its message, without making a connection.
    address = "unheard-of://ana:typ3d@word@127.0.0.1/db"
    said = connfit(lab, "-m", *TINY, f"tracking.uri={address}")
    assert "not in MLflow" in said
    assert "tracking.uri" not in Job.read(next(lab.glob("outputs/sweeps/*/0"))).command
    assert_no_secret(lab, said + connfit(lab, "upload", "--uri", address, code=1))


def test_a_run_stores_references_and_is_rerun_once_they_are_set(database):
    model = ["model._target_=database.Model", "+model.licence=${oc.env:LAB_TOKEN}"]
    said = command(database, *LAB, *model, "tracking=none", "hydra.run.dir=first")
    first = read_result(database / "first")
    assert first["config"]["data"]["url"] == "postgresql://ann:${oc.env:LAB_PASSWORD}@db/odours"
    assert first["config"]["data"]["header"] == "Bearer ${oc.env:LAB_TOKEN}"
    assert "is stored without it" in " ".join(first["warnings"])
    hydras = yaml.safe_load((database / "first" / ".hydra" / "config.yaml").read_text())
    assert hydras["data"]["url"] == first["config"]["data"]["url"]

    rerun = (database / "first" / "rerun.sh").read_text()
    assert "'CONNFIT_PASSWORD_DATA_BACKUP' not found" in shell(
        database, rerun, code=1, **ENVIRONMENT
    )
    said += shell(database, rerun, **ENVIRONMENT, **TYPED)
    (again,) = database.glob("outputs/runs/*/result.json")
    assert read_result(again.parent)["metrics"]["r2_test"] == first["metrics"]["r2_test"]
    assert_no_secret(database, said)


def test_reuse_follows_the_data_and_the_model_and_not_the_password(database):
    def sweep(**env):
        model = ["model._target_=database.Model", "+model.licence=${oc.env:LICENCE}"]
        command(database, "-m", *LAB, *model, "data.seed=6", "tracking=none", **env)
        return states(database)

    assert sweep(LAB_PASSWORD="aaaaaaaa", LICENCE="a") == ["finished"]
    assert sweep(LAB_PASSWORD="bbbbbbbb", LICENCE="a") == ["reused"]
    # This source gives other data for an address of another length.
    assert sweep(LAB_PASSWORD="bbbbbbbbb", LICENCE="a") == ["finished"]
    assert sweep(LAB_PASSWORD="bbbbbbbb", LICENCE="b") == ["finished"]


def test_from_python_a_path_is_stored_as_its_reference_and_a_seed_as_its_number(
    tmp_path, monkeypatch
):
    folder = tmp_path / "private recordings"
    folder.mkdir()
    rows = ["odour,a,b,c"] + [f"s{i},{i % 3}.5,{i * i % 5}.25,{i % 2}.1" for i in range(8)]
    (folder / "a.csv").write_text("\n".join(rows))
    monkeypatch.setenv("RECORDINGS", str(folder))
    monkeypatch.setenv("TASK", "3")
    files = ["data=files", "data.input=${oc.env:RECORDINGS}/a.csv", "data.output=${.input}"]
    run(config(*TINY[2:], *files, "seed='${oc.decode:${oc.env:TASK}}'"), tmp_path / "run")
    stored = load_run(tmp_path / "run").config
    assert stored["data"]["input"] == stored["data"]["output"] == "${oc.env:RECORDINGS}/a.csv"
    assert stored["seed"] == 3
    for path in (tmp_path / "run").glob("[!.]*.*"):
        assert b"private recordings" not in path.read_bytes(), path


def test_a_name_in_the_data_is_no_secret(lab):
    rows = ["token,sound,cell,rate"] + [
        f"{token},s{i},c{j},{(i * i + j * i + len(token)) % 7}.5"
        for token in ("ba", "pah")
        for i in range(8)
        for j in range(3)
    ]
    (lab / "a.csv").write_text("\n".join(rows))
    options = ["stimulus=sound", "channel=cell", "value=rate", "where=token=ba"]
    files = ["data=files", "data.input=a.csv", "data.output=a.csv"]
    files += [f"data.options.{option}" for option in options]
    connfit(lab, *TINY[2:], *files, "tracking=none", "hydra.run.dir=run")
    assert " data.options.where=token=ba " in (lab / "run" / "rerun.sh").read_text()
    assert read_result(lab / "run")["config"]["data"]["options"]["where"] == "token=ba"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("uri=https://ana:p@ss:w@host:5000/x", "uri=https://ana:???@host:5000/x"),
        ("postgresql://ana:a/b@host/db", "postgresql://ana:???@host/db"),
        ("redis://:pw@a,redis://:1234@b", "redis://:???@a,redis://:???@b"),
        ("postgresql://h/db?password=x&ssl=1", "postgresql://h/db?password=???&ssl=1"),
        ("Server=db;Pwd=x;Uid=ana", "Server=db;Pwd=???;Uid=ana"),
        ("http://host:5000/a@b http://[::1]:80/c@d data.input=secret.csv", None),
        ("where=token=ba", None),
        ("postgresql://ana:${oc.env:P}@host", None),
    ],
)
def test_what_counts_as_a_password(text, shown):
    assert without_passwords(text) == (shown or text)


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("+db.password=a,b=c d", None),
        ("+db.password='it\\'s, 100%'", {"password": "it's, 100%"}),
        ("+db.password=271828", {"password": 271828}),
        ("+db={user:ann,api_token:t0k3n}", {"user": "ann", "api_token": "t0k3n"}),
        ("+db=[ftp://a:0ne0ne@h,ftp://a:tw0tw0@h]", ["ftp://a:0ne0ne@h", "ftp://a:tw0tw0@h"]),
    ],
)
def test_a_typed_password_reaches_the_config_only_through_the_environment(
    typed, value, monkeypatch
):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    argument = refer_to_passwords(typed)
    assert not re.search("c d|100%|271828|t0k3n|0ne0ne|tw0tw0", argument)
    assert config(argument).db == (value or {"password": "a,b=c d"})


@pytest.mark.parametrize(
    "typed", ["+db.token=null", "+db.use_token=true", "data.options.where={token:ba}", "-m"]
)
def test_what_is_no_password_stays_as_typed(typed):
    assert refer_to_passwords(typed) == typed


def test_runs_in_the_working_folder_keep_each_other_and_the_user_s_files(lab):
    mine = ["recordings.csv", "figures/setup.png", "animals/fly.csv"]
    plant(lab, mine)
    here = [*TINY, "hydra.run.dir=."]
    connfit(lab, *here)
    first = read_result(lab)
    assert "earlier run is now in outputs/replaced/" in connfit(lab, *here, "seed=1")
    (earlier,) = lab.glob("outputs/replaced/*")
    assert read_result(earlier) == first
    assert "seed=1" not in (earlier / ".hydra" / "overrides.yaml").read_text()
    assert read_result(lab)["config"]["seed"] == 1
    assert_untouched(lab, mine)
    assert not list(lab.glob("outputs/artifacts/**/recordings.csv"))
    assert not (lab.parent / ".moved").exists()

    plant(lab, [".hydra/config.yaml"])
    assert ".hydra/config.yaml" in connfit(lab, *here, "seed=2", code=1)
    assert Job.read(lab).state == "finished"


def test_a_file_that_appears_during_the_work_costs_neither_itself_nor_the_run(tmp_path):
    def plant_and_simulate(**_):
        plant(tmp_path, ["scores.csv"])
        return simulate(6, 8)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("connfit.data.simulated.simulate", plant_and_simulate)
        with pytest.raises(InputError, match=r"scores\.csv.*finished run is in") as refusal:
            run(config(*TINY), tmp_path)
    assert_untouched(tmp_path, ["scores.csv"])
    assert "r2_test" in load_run(str(refusal.value).rpartition(" is in ")[2][:-1]).metrics


def test_a_sweep_leaves_the_user_s_files_in_the_folders_of_its_earlier_jobs(lab):
    sweep = ["-m", *TINY, "tracking=none", "hydra.sweep.dir=mine"]
    connfit(lab, *sweep, "seed=0,1,2")
    mine = ["0/scores.csv", "1/notes.txt"]
    plant(lab / "mine", mine)
    shutil.copytree(STORED / "format2" / "sweep" / "0", lab / "mine" / "for the paper")
    assert "mine/0/scores.csv" in connfit(lab, *sweep, "seed=3,4", code=1)
    assert_untouched(lab / "mine", mine)
    assert read_result(lab / "mine" / "1")["config"]["seed"] == 4
    assert not (lab / "mine" / "2").exists()
    assert (lab / "mine" / "for the paper" / "result.json").exists()
    earlier = sorted(lab.glob("outputs/replaced/*/*"))
    assert [read_result(folder)["config"]["seed"] for folder in earlier] == [0, 1, 2]


def test_a_sweep_of_an_earlier_release_is_moved_aside_whole(lab):
    folder = shutil.copytree(STORED / "format2" / "sweep", lab / "mine")
    (folder / "multirun.yaml").write_text("config_sources:\n- path: connfit.conf\n")
    before = {path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    reused = {(folder / name / "job.json").read_bytes() for name in "123"}
    connfit(lab, "-m", *TINY, "tracking=none", "hydra.sweep.dir=mine")
    replaced = lab / "outputs" / "replaced"
    assert before - reused <= {path.read_bytes() for path in replaced.rglob("*") if path.is_file()}
    jobs = {path.parent: Job.read(path.parent) for path in replaced.glob("*/*/job.json")}
    assert len(jobs) == 4
    assert all(job.result_in(path) for path, job in jobs.items() if job.done)
    assert states(lab, "mine") == ["finished"]


def test_a_sweep_still_finds_a_result_that_python_has_saved_over(lab):
    connfit(lab, *TINY, "tracking=none", "hydra.run.dir=mine")
    connfit(lab, "-m", *TINY, "tracking=none", "hydra.sweep.dir=sweep")
    first = read_result(lab / "mine")
    run(config(*TINY, "seed=1"), lab / "mine")
    job = lab / "sweep" / "0"
    assert read_result(Job.read(job).result_in(job)) == first
    connfit(lab, "-m", *TINY, "tracking=none")
    assert states(lab) == ["finished"]
