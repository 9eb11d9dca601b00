"""Sweeps under each launcher, and under failures and signals."""

import shutil
import signal
from contextlib import ExitStack

import pytest

from connfit.harness.folder import read_result
from tests.running import COMMAND, QUICK, SMALL, connfit, started, states, tracked, wait_for

SWEEP = ["-m", *SMALL, *QUICK]
TROUBLED = ["-cd", "conf", *SWEEP, "model=troubled"]
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]


def statuses(lab):
    return {run.data.params["model.trouble"]: run.info.status for run in tracked(lab)}


@pytest.mark.parametrize(
    "launcher", [[], JOBLIB, ["hydra/launcher=submitit_local"]], ids=["basic", "joblib", "submitit"]
)
def test_failures_stop_no_other_job_and_are_all_listed(lab, launcher):
    said = connfit(lab, *TROUBLED, "model.trouble=raise,exit,none", *launcher, code=1)
    assert statuses(lab) == {"raise": "FAILED", "exit": "FAILED", "none": "FINISHED"}
    assert len({run.data.tags["sweep"] for run in tracked(lab)}) == 1
    assert said.count("FAILED job") == 2
    assert "ZeroDivisionError: planted fault" in said
    assert "troubled.py" in next(lab.glob("outputs/sweeps/*/0/traceback.txt")).read_text()
    assert len(list(lab.glob("outputs/artifacts/*/*/artifacts/traceback.txt"))) == 2


def test_cluster_jobs_that_are_killed_are_listed_once_the_others_end(lab):
    said = connfit(
        lab, *TROUBLED, "model.trouble=die,cancel,none", "hydra/launcher=submitit_local", code=1
    )
    assert statuses(lab) == {"die": "KILLED", "cancel": "KILLED", "none": "FINISHED"}
    assert said.count("KILLED job") == 2


@pytest.mark.parametrize(
    ("sent", "launcher"),
    [(signal.SIGTERM, []), (signal.SIGINT, []), (signal.SIGKILL, []), (signal.SIGTERM, JOBLIB)],
    ids=["term", "int", "kill", "term-joblib"],
)
def test_an_interrupted_sweep_is_marked_and_resumes(lab, sent, launcher):
    arguments = [*TROUBLED, "model.trouble=none,hang", *launcher]
    with started(lab, COMMAND + arguments) as process:
        wait_for(lambda: (lab / "hanging").exists() and statuses(lab).get("none") == "FINISHED")
        process.send_signal(sent)
        assert process.wait(120) == (-sent if sent == signal.SIGKILL else 128 + sent)
    assert statuses(lab)["hang"] == ("RUNNING" if sent == signal.SIGKILL else "KILLED")
    assert "Traceback" not in process.log.read_text()
    (lab / "calm").touch()
    connfit(lab, *arguments)
    assert states(lab) == ["reused", "finished"]
    runs = tracked(lab)
    assert sorted(run.info.status for run in runs) == ["FINISHED", "FINISHED", "KILLED"]
    assert len({run.data.tags["sweep"] for run in runs if run.info.status == "FINISHED"}) == 1


def test_finished_work_is_known_by_config_data_and_code(lab):
    def rerun(*more):
        connfit(lab, "-cd", "conf", "-m", *QUICK, "model=troubled", "tracking=none", *files, *more)
        return states(lab)

    rows = ["odour,a,b,c"] + [f"s{i},{i % 3}.5,{i * i % 5}.25,{i % 2}.1" for i in range(8)]
    (lab / "a.csv").write_text("\n".join(rows))
    files = ["data=files", "data.input=a.csv", "data.output=a.csv"]
    assert rerun() == ["finished"]
    assert rerun("seed=0,1") == ["reused", "finished"]
    assert rerun("force=true") == ["finished"]
    (lab / "a.csv").write_text("\n".join(rows).replace("s7,1.5", "s7,1.6"))
    assert rerun() == ["finished"]
    with (lab / "troubled.py").open("a") as source:
        source.write("# edited\n")
    assert rerun() == ["finished"]
    shutil.rmtree(lab / "outputs" / "sweeps")
    assert rerun() == ["finished"]


def test_eight_commands_starting_together_on_a_new_store(tmp_path):
    with ExitStack() as stack:
        processes = [
            stack.enter_context(
                started(
                    tmp_path, [*COMMAND, *SMALL, *QUICK, f"seed={seed}", "tracking.experiment=ours"]
                )
            )
            for seed in range(8)
        ]
        assert [process.wait(600) for process in processes] == [0] * 8
    runs = tracked(tmp_path, "ours")
    assert sorted((run.data.params["seed"], run.info.status) for run in runs) == [
        (str(i), "FINISHED") for i in range(8)
    ]


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT], ids=["kill", "int"])
def test_a_kill_while_the_store_is_created_leaves_it_usable(tmp_path, sent):
    with started(tmp_path, [*COMMAND, *SMALL, *QUICK]) as process:
        wait_for(lambda: list(tmp_path.glob("outputs/mlflow.db.new-*")))
        process.send_signal(sent)
        assert process.wait(120) != 0
    connfit(tmp_path, *SMALL, *QUICK)
    assert tracked(tmp_path)[-1].info.status == "FINISHED"
    assert not list(tmp_path.glob("outputs/mlflow.db.new-*"))


def test_a_sweep_folder_used_again_keeps_each_job_s_own_result(lab):
    for seeds in ("seed=0,1", "seed=1,0,2"):
        connfit(lab, *SWEEP, seeds, "tracking=none", "hydra.sweep.dir=mine")
    assert [read_result(lab / "mine" / job)["config"]["seed"] for job in "012"] == [1, 0, 2]
