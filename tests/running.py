"""Runs of connfit for tests: in this process, and as the command that a user types.

A command is forked from a server that has done the imports (see tests/forking.py). Give
``fresh=True`` where the start of a new interpreter is what is being tested.
"""

import atexit
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

import psutil
from hydra import compose, initialize_config_module

from connfit.config import GROUPS
from connfit.harness.overrides import as_typed
from connfit.harness.run import run
from tests import forking

SMALL = ["data.n_inputs=20", "data.n_stimuli=12"]
QUICK = [
    "lam_grid=coarse",
    "report.figures=false",
    "analysis.boxed=false",
    "uncertainty.bootstrap=200",
]
# The least that is still a whole run, for tests of what surrounds one.
TINY = [
    "data.n_inputs=6",
    "data.n_stimuli=8",
    "lam_grid=fixed",
    *QUICK[1:],
    "uncertainty.shuffles=0",
]
COMMAND = [sys.executable, "-m", "connfit"]
CONF = Path(str(files("connfit.conf")))
CHOICES = sorted(
    f"{path.parent.relative_to(CONF).as_posix()}={path.stem}".replace("experiment", "+experiment")
    for path in CONF.glob("*/**/*.yaml")
    if path.parent.name != "sweeper"
) + [f"{group}={option}" for group in GROUPS for option in GROUPS[group]]


def config(*overrides):
    with initialize_config_module("connfit.conf", version_base="1.3"):
        return compose("config", as_typed(list(overrides)))


@cache
def composed(choice):
    """The config for one of ``CHOICES``, composed once and not to be changed."""
    return config(choice)


def quick_run(folder, *overrides, dataset=None):
    return run(config(*QUICK, *overrides), folder, dataset)


@cache
def forks():
    """The folder of this process's fork server, which starts at first use."""
    stack = ExitStack()
    atexit.register(stack.close)
    return Path(stack.enter_context(forking.server()))


def environment(**more):
    # MLflow's server would call docker if it found it.
    return (
        os.environ
        | {"PATH": str(Path(sys.executable).parent)}
        | {k: str(v) for k, v in more.items()}
    )


@contextmanager
def started(folder, command, fresh=False, **env):
    """A process in a session of its own, which is ended with all its children.

    What it prints is in the file ``process.log``, and afterwards in ``process.said``.
    """
    command, env = list(map(str, command)), environment(**env)
    with tempfile.NamedTemporaryFile("a") as log:
        if fresh or command[0] != sys.executable:
            process = subprocess.Popen(
                command, cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True,
                # A test run in the background would otherwise pass on its deafness to Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )  # fmt: skip
        else:
            address = str(forks() / "socket")
            process = forking.Fork(address, command[1:], str(folder), env, [log.fileno()] * 2)
        process.log = Path(log.name)
        try:
            yield process
        finally:
            if process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    for child in psutil.Process(process.pid).children(recursive=True):
                        with suppress(psutil.NoSuchProcess):
                            child.kill()
                process.kill()
            process.wait()
            process.said = process.log.read_text("utf-8")


def _finished(folder, command, code, fresh, env):
    with started(folder, command, fresh, **env) as process:
        process.wait(900)
    assert process.returncode == code, process.said
    return process.said


def connfit(folder, *arguments, code=0, fresh=False, **env):
    """Run the command in a folder, check its exit code, and return all that it printed."""
    return _finished(folder, [*COMMAND, *arguments], code, fresh, env)


def python(folder, text, *arguments, code=0, fresh=False, **env):
    return _finished(folder, [sys.executable, "-c", text, *arguments], code, fresh, env)


def shell(folder, text, code=0, **env):
    """Run a script in bash, where ``connfit`` and ``python`` are forked."""
    path = os.pathsep.join([str(forks() / "bin"), environment()["PATH"]])
    return _finished(folder, [shutil.which("bash"), "-ec", text], code, True, {"PATH": path} | env)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return outcome


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def client(folder):
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{folder}/outputs/mlflow.db")


def tracked(store, experiment="connfit"):
    store = client(store) if isinstance(store, Path) else store
    experiment_id = store.get_experiment_by_name(experiment).experiment_id
    return store.search_runs([experiment_id], order_by=["attributes.start_time"])


def states(folder, sweep=None):
    """The states, as stored, of the jobs of a sweep: by default, of the last one."""
    sweep = folder / sweep if sweep else max((folder / "outputs" / "sweeps").iterdir())
    return [json.loads(path.read_bytes())["state"] for path in sorted(sweep.glob("*/job.json"))]
