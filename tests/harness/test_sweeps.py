"""Sweeps under each launcher, and under failures and signals."""

import os
import signal
import threading
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from connfit.harness.launching import await_submitted
from tests.forking import NO_SHORT_CUTS
from tests.harness import kill_sweeps
from tests.running import (
    COMMAND,
    TINY,
    connfit,
    forks,
    python,
    shell,
    started,
    states,
    tracked,
    wait_for,
)

SWEEP = ["-m", *TINY]
TROUBLED = ["-cd", "conf", *SWEEP, "model=troubled"]
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
SUBMITIT = ["hydra/launcher=submitit_local"]
REAL = {NO_SHORT_CUTS: "1"}


def statuses(lab):
    with suppress(AttributeError):  # The experiment may not exist yet.
        return {run.data.params.get("model.trouble"): run.info.status for run in tracked(lab)}
    return {}


@pytest.mark.parametrize("launcher", [[], JOBLIB, SUBMITIT], ids=["basic", "joblib", "submitit"])
def test_failures_stop_no_other_job_and_are_all_listed(lab, launcher):
    said = connfit(lab, *TROUBLED, "model.trouble=raise,exit,none", *launcher, code=1)
    assert statuses(lab) == {"raise": "FAILED", "exit": "FAILED", "none": "FINISHED"}
    assert len({run.data.tags["sweep"] for run in tracked(lab)}) == 1
    assert said.count("FAILED job") == 2
    assert "ZeroDivisionError: planted fault" in said
    assert "troubled.py" in next(lab.glob("outputs/sweeps/*/0/traceback.txt")).read_text()
    assert len(list(lab.glob("outputs/artifacts/*/*/artifacts/traceback.txt"))) == 2


@pytest.mark.parametrize(
    "sweeper",
    [["hydra/sweeper=basic"], ["hydra.sweeper.max_batch_size=3"]],
    ids=["hydra's", "batches"],
)
def test_jobs_are_numbered_in_the_order_of_their_combinations(lab, sweeper):
    connfit(lab, *SWEEP, "seed=range(2)", "n_components=1,0", "tracking=none", *sweeper)
    given = [
        path.read_text().split()[-5:-2:2]
        for path in sorted(lab.glob("outputs/sweeps/*/*/.hydra/overrides.yaml"))
    ]
    assert given == [[f"seed={s}", f"n_components={k}"] for s in (0, 1) for k in (1, 0)]


def test_cluster_jobs_that_are_killed_are_listed_once_the_others_end(lab):
    with started(lab, [*COMMAND, *TROUBLED, "model.trouble=die,cancel,hang", *SUBMITIT]) as process:
        wait_for(lambda: (lab / "hanging").exists() and statuses(lab).get("cancel") == "KILLED")
        # The launcher looks at its jobs once a second, and gives up at the first, which is dead.
        with pytest.raises(TimeoutError):
            process.wait(2)
        (lab / "calm").touch()
        assert process.wait(120) == 1
    assert statuses(lab) == {"die": "KILLED", "cancel": "KILLED", "hang": "FINISHED"}
    assert process.said.count("KILLED job") == 2
    assert states(lab) == ["killed", "killed", "finished"]
    (died,) = (run.data.tags for run in tracked(lab) if run.data.params["model.trouble"] == "die")
    assert "SIGKILL" in died["error"]
    assert died["mlflow.note.content"].startswith(f"**Killed:** {died['error']}")


def test_slurm_jobs_of_this_launch_are_awaited(tmp_path, monkeypatch):
    class SlurmLauncher:
        def __init__(self):
            self.params = {"submitit_folder": f"{tmp_path}/%j"}

    monkeypatch.setattr("submitit.SlurmJob.watcher.is_done", lambda *_, **__: False)
    for job in ("1_0", "2_0"):
        (tmp_path / job).mkdir()
        (tmp_path / job / f"{job}_submitted.pkl").touch()
    os.utime(tmp_path / "1_0" / "1_0_submitted.pkl", (0, 0))
    result = tmp_path / "2_0" / "2_0_0_result.pkl"
    threading.Timer(0.3, result.touch).start()
    await_submitted(SlurmLauncher(), since=time.time() - 10)
    assert result.exists()


@pytest.mark.parametrize("trouble", ["requeue", "preempt", "term"])
def test_a_sweep_waits_for_a_job_that_is_requeued(lab, trouble):
    connfit(lab, *TROUBLED, f"model.trouble={trouble}", *SUBMITIT)
    assert states(lab) == ["finished"]
    assert sorted(run.info.status for run in tracked(lab)) == ["FINISHED", "KILLED"]


def test_a_full_disk_gives_one_message_and_every_job_is_counted(lab):
    """From the second job's fit on, the process can write to no file."""
    arguments = [*TROUBLED, "model.trouble=none,full,a,b,c"]
    said = shell(lab, f"set -o pipefail; connfit {' '.join(arguments)} 2>&1 | /bin/cat", code=1)
    assert "1 finished, 1 stopped, 3 not started" in said
    assert said.count("the disk is full") == 1
    assert len(said.partition("#1")[2].splitlines()) < 12, said
    (lab / "calm").touch()
    assert "1 reused, 4 finished" in connfit(lab, *arguments)
    assert sorted(run.info.status for run in tracked(lab)) == [*["FINISHED"] * 5, "KILLED"]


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
    assert "Traceback" not in process.said
    (first,) = lab.glob("outputs/sweeps/*")
    (lab / "calm").touch()
    connfit(lab, *arguments)
    assert states(lab) == ["reused", "finished"]
    assert states(lab, first) == ["finished", "killed"]
    runs = tracked(lab)
    assert sorted(run.info.status for run in runs) == ["FINISHED", "FINISHED", "KILLED"]
    assert len({run.data.tags["sweep"] for run in runs if run.info.status == "FINISHED"}) == 1


def test_workers_end_with_a_command_that_is_killed(lab):
    """These workers are new interpreters, as a user's are. One is busy and the other is idle."""
    arguments = [*TROUBLED, "model.trouble=none,hang", *JOBLIB]
    with started(lab, COMMAND + arguments, **REAL) as process:
        wait_for(lambda: (lab / "hanging").exists() and statuses(lab).get("none") == "FINISHED")
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.wait()
    try:
        assert len(workers) >= 2
        wait_for(lambda: not any(map(kill_sweeps.lives, workers)), 30)
    finally:
        for worker in filter(kill_sweeps.lives, workers):
            worker.kill()
    assert states(lab) == ["finished", "killed"]
    assert statuses(lab) == {"none": "FINISHED", "hang": "KILLED"}


def test_sweeps_killed_at_random_moments_lose_nothing(tmp_path):
    trials = kill_sweeps.kill_sweeps(str(forks()), tmp_path, moments=2, seed=0)
    assert [trial.faults for trial in trials] == [[], []]


def test_eight_commands_starting_together_on_a_new_store(tmp_path):
    command = [*COMMAND, *TINY, "tracking.experiment=ours"]
    with ExitStack() as stack:
        processes = [
            stack.enter_context(started(tmp_path, [*command, f"seed={seed}"], **REAL))
            for seed in range(8)
        ]
        assert [process.wait(600) for process in processes] == [0] * 8
    runs = tracked(tmp_path, "ours")
    assert sorted((run.data.params["seed"], run.info.status) for run in runs) == [
        (str(i), "FINISHED") for i in range(8)
    ]


def test_kills_while_the_store_is_created_leave_it_usable(tmp_path):
    for sent in (signal.SIGKILL, signal.SIGINT):
        earlier = set(tmp_path.glob("outputs/mlflow.db.new-*"))
        with started(tmp_path, [*COMMAND, *TINY], **REAL) as process:
            wait_for(lambda old=earlier: set(tmp_path.glob("outputs/mlflow.db.new-*")) - old)
            process.send_signal(sent)
            assert process.wait(120) != 0
    connfit(tmp_path, *TINY, **REAL)
    assert tracked(tmp_path)[-1].info.status == "FINISHED"
    assert not list(tmp_path.glob("outputs/mlflow.db.new-*"))


def test_a_job_whose_model_the_disk_did_not_take_is_not_done(lab):
    code = """
import errno, pathlib
from connfit.harness.cli import main
write = pathlib.Path.write_bytes
def half(path, content):
    write(path, content[: len(content) // 2] if path.suffix == ".skops" else content)
    if path.suffix == ".skops":
        raise OSError(errno.ENOSPC, "No space left on device")
pathlib.Path.write_bytes = half
main()
"""
    for arguments in (TINY, SWEEP):
        said = python(lab, code, *arguments, code=1)
        assert "No space left on device" in said
        assert "skops" not in said
    assert not list(lab.rglob("model.skops"))
    assert [run.info.status for run in tracked(lab)] == ["FAILED", "FAILED"]
    connfit(lab, *SWEEP)
    assert states(lab) == ["finished"]
    (model,) = lab.glob("outputs/sweeps/*/0/model/model.skops")
    model.write_bytes(model.read_bytes()[:100])
    connfit(lab, *SWEEP)
    assert states(lab) == ["finished"]
