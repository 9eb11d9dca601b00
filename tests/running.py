"""Runs of connfit for tests: in this process, and as the command that a user types."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import psutil
from hydra import compose, initialize_config_module
from mlflow import MlflowClient

from connfit.harness.overrides import as_typed
from connfit.harness.run import run

SMALL = ["data.n_inputs=20", "data.n_stimuli=12"]
QUICK = [
    "lam_grid=coarse",
    "report.figures=false",
    "analysis.boxed=false",
    "uncertainty.bootstrap=200",
]
COMMAND = [sys.executable, "-m", "connfit"]
CONF = Path(str(files("connfit.conf")))
CHOICES = sorted(
    f"{path.parent.relative_to(CONF).as_posix()}={path.stem}".replace("experiment", "+experiment")
    for path in CONF.glob("*/**/*.yaml")
)


def config(*overrides):
    with initialize_config_module("connfit.conf", version_base="1.3"):
        return compose("config", as_typed(list(overrides)))


def quick_run(folder, *overrides, dataset=None):
    return run(config(*QUICK, *overrides), folder, dataset)


def environment(**more):
    # MLflow's server would call docker if it found it.
    return (
        os.environ
        | {"PATH": str(Path(sys.executable).parent)}
        | {k: str(v) for k, v in more.items()}
    )


def connfit(folder, *arguments, code=0, **env):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], cwd=folder, env=environment(**env),
        capture_output=True, text=True, timeout=900,
    )  # fmt: skip
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def started(folder, command, **env):
    """A process in a group of its own, which is ended with all its children."""
    with (folder / f"log-{os.urandom(3).hex()}.txt").open("w") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment(**env),
            stdout=log,
            stderr=log,
            start_new_session=True,
            # A test run in the background would otherwise pass on its deafness to Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        process.log = Path(log.name)
        try:
            yield process
        finally:
            if process.poll() is None:
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
                process.kill()
            process.wait()


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def client(folder):
    return MlflowClient(f"sqlite:///{folder}/outputs/mlflow.db")


def tracked(store, experiment="connfit"):
    store = client(store) if isinstance(store, Path) else store
    found = store.get_experiment_by_name(experiment)
    return store.search_runs([found.experiment_id], order_by=["attributes.start_time"])


def states(folder):
    """The states of the last sweep's jobs."""
    sweep = max((folder / "outputs" / "sweeps").iterdir())
    return [json.loads(path.read_bytes())["state"] for path in sorted(sweep.glob("*/job.json"))]
