"""Kill sweeps at random moments, run them again, and check that no run is lost, doubled or left.

    python -m tests.harness.kill_sweeps [--moments 100] [--seed 0]

Each trial starts a sweep of three tiny jobs in a new folder, serial and parallel by turns. At a
random moment it sends SIGKILL, SIGTERM or SIGINT, to the command alone or to its workers too. The
seed fixes each moment as a fraction of an undisturbed sweep's time. Commands and workers are forked
from a server that has done the imports, so the moments fall in connfit's own work.
"""

import argparse
import json
import os
import random
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from connfit.storage.runs import jobs_in
from tests import forking

SEEDS = ("0", "1", "2")
SWEEP = [
    f"seed={','.join(SEEDS)}", "data.n_inputs=6", "data.n_stimuli=8", "lam_grid=fixed",
    "report.figures=false", "analysis.boxed=false", "uncertainty.bootstrap=100",
    "uncertainty.shuffles=0", "tracking.uri=sqlite:///outputs/mlflow.db",
]  # fmt: skip
LAUNCHERS = {"serial": [], "parallel": ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]}
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


@dataclass(frozen=True)
class Trial:
    launcher: str
    sent: str
    moment: float
    interrupted: bool
    faults: list[str]


def kill_sweeps(server: str, root: Path, moments: int, seed: int) -> Iterator[Trial]:
    rng, seconds = random.Random(seed), {}
    for launcher in LAUNCHERS:
        started = time.monotonic()
        if _start(server, root / launcher, launcher).wait() != 0:
            raise RuntimeError((root / launcher / "log.txt").read_text())
        seconds[launcher] = time.monotonic() - started
    expected = _scores(root / "serial")
    for number in range(moments):
        launcher, folder = list(LAUNCHERS)[number % 2], root / str(number)
        moment, sent, whole_group = rng.random(), rng.choice(SIGNALS), rng.random() < 0.5
        command = _start(server, folder, launcher)
        with suppress(TimeoutError):
            command.wait(moment * seconds[launcher])
        if command.poll() is None:
            with suppress(ProcessLookupError):
                (os.killpg if whole_group else os.kill)(command.pid, sent)
        faults = _survivors(command)
        interrupted = command.wait() != 0
        if _start(server, folder, launcher).wait() != 0:
            faults.append("the second sweep failed")
        faults += check(folder, expected)
        name = sent.name + (" to all" if whole_group else "")
        yield Trial(launcher, name, moment, interrupted, faults)


def check(folder: Path, expected: dict[str, float]) -> list[str]:
    """What is wrong with a folder in which the sweep should now be complete."""
    outputs = folder / "outputs"
    stored = [json.loads(path.read_bytes()) for path in outputs.glob("sweeps/*/*/job.json")]
    finished = sorted(job["overrides"][0] for job in stored if job["state"] == "finished")
    with closing(sqlite3.connect(outputs / "mlflow.db")) as store:
        runs = store.execute(
            "SELECT status, p.value, m.value, run_uuid FROM runs "
            "LEFT JOIN (SELECT * FROM params WHERE key = 'seed') p USING (run_uuid) "
            "LEFT JOIN (SELECT * FROM latest_metrics WHERE key = 'r2_test') m USING (run_uuid)"
        ).fetchall()
        ready = store.execute("SELECT source_run_id FROM logged_models WHERE status = 2").fetchall()
    whole = [run for run in runs if run[0] == "FINISHED"]
    checks = {
        "a result is lost or wrong": _scores(folder) != expected,
        "a job is not finished exactly once": finished != [f"seed={seed}" for seed in SEEDS],
        "a job.json says running": any(job["state"] == "running" for job in stored),
        "MLflow lacks a result, or has one twice":
            sorted(run[1:3] for run in whole) != sorted(expected.items()),
        "an MLflow run is RUNNING": any(run[0] == "RUNNING" for run in runs),
        "an MLflow run lacks its model or report": not all(
            ready.count((run[3],)) == 1
            and any(outputs.glob(f"artifacts/*/{run[3]}/artifacts/report.html"))
            for run in whole
        ),
    }  # fmt: skip
    return [fault for fault, is_present in checks.items() if is_present]


def lives(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _start(server: str, folder: Path, launcher: str) -> forking.Fork:
    folder.mkdir(exist_ok=True)
    arguments = ["-m", "connfit", "-m", *SWEEP, *LAUNCHERS[launcher]]
    with (folder / "log.txt").open("a") as log:
        return forking.Fork(
            f"{server}/socket", arguments, str(folder), os.environ, [log.fileno()] * 2
        )


def _survivors(command: forking.Fork) -> list[str]:
    """Wait for every process of the command's session to end, and kill those that do not."""
    deadline = time.monotonic() + 30
    while True:
        alive = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.NoSuchProcess):
                if os.getsid(pid) == command.pid and lives(process := psutil.Process(pid)):
                    alive.append(process)
        if not alive:
            return []
        if time.monotonic() > deadline:
            for process in alive:
                process.kill()
            return [f"{len(alive)} processes lived on"]
        time.sleep(0.05)


def _scores(folder: Path) -> dict[str, float]:
    """The held-out R² for each seed of the last sweep."""
    scores = {}
    for path, job in jobs_in(max((folder / "outputs" / "sweeps").iterdir())).items():
        if source := job.result_in(path):
            metrics = json.loads((source / "metrics.json").read_bytes())
            scores[job.overrides[0].removeprefix("seed=")] = metrics["r2_test"]
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--moments", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    trials: list[Trial] = []
    with forking.server() as server, tempfile.TemporaryDirectory() as root:
        for trial in kill_sweeps(server, Path(root), options.moments, options.seed):
            if trial.faults:
                print(trial, (Path(root) / str(len(trials)) / "log.txt").read_text(), flush=True)
            trials.append(trial)
    for (launcher, sent), count in sorted(Counter((t.launcher, t.sent) for t in trials).items()):
        print(f"{launcher:9}{sent:15}{count:4}")
    faulty = sum(bool(trial.faults) for trial in trials)
    print(
        f"{len(trials)} moments, of which {sum(trial.interrupted for trial in trials)} cut the "
        f"sweep short. A run was lost, doubled or left running after {faulty}."
    )
    sys.exit(bool(faulty))


if __name__ == "__main__":
    main()
