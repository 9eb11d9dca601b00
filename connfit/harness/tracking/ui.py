"""``connfit ui``: an MLflow server on loopback, and a link to the runs table."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import psutil
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from connfit._checks import check_choice
from connfit._secrets import redacted
from connfit.errors import InputError
from connfit.harness.tracking.display import VIEW_QUERY
from connfit.harness.tracking.models import update_marks
from connfit.harness.tracking.recorder import Recorder, close_abandoned
from connfit.harness.tracking.store import all_pages, tracking_uri

_HOST = "127.0.0.1"
_USUAL_PORT = 5000
_STARTUP_SECONDS = 300
# How often to look for runs that were killed, and for changes in the registry.
_SECONDS_BETWEEN_CHECKS = 5
_LINES_OF_LOG = 15
_KEEPING_THE_VIEW = (
    'To keep these columns after Back or a reload, press "Override saved view" on that page.\n'
    "After a sweep over other keys, or on another port, open the link and press it again."
)


def serve(output_dir: Path, uri: str | None, port: int | None, experiment: str | None) -> None:
    """Serve a store until interrupted. One that is already a server is only linked to.

    Args:
        port: by default 5000, or any free one.
        experiment: the one to link to; by default that of the last run.
    """
    if not (uri or os.environ.get("MLFLOW_TRACKING_URI") or (output_dir / "mlflow.db").exists()):
        raise InputError(
            f"There is no store at {output_dir / 'mlflow.db'}. Run `connfit` first, or name the "
            "folder with --output-dir; `connfit upload` makes a store from runs' folders."
        )
    uri = tracking_uri(output_dir, uri)
    if uri.startswith(("http://", "https://")):
        # The browser asks for the name and password itself.
        address = redacted(re.sub("://.*@", "://", uri)).rstrip("/")
        print(_link(address, _tidied_experiment(output_dir, uri, experiment)))
        return

    port = _free_port(port)
    recorder = _tidied_experiment(output_dir, uri, experiment)
    print("Starting MLflow…", flush=True)
    with suppress(KeyboardInterrupt), _server(uri, port, output_dir) as server:
        _await_port(server, port)
        print(f"{_link(f'http://{_HOST}:{port}', recorder)}\nStop with Ctrl-C.", flush=True)
        _keep_up_to_date(recorder.client, server)


def _link(address: str, recorder: Recorder) -> str:
    link = f"{address}/#/experiments/{recorder.experiment_id}/runs?{VIEW_QUERY}"
    return f"Runs: {link}\n{_KEEPING_THE_VIEW}"


def _tidied_experiment(output_dir: Path, uri: str, name: str | None) -> Recorder:
    try:
        recorder = Recorder(output_dir, uri, _experiment_name(MlflowClient(uri), name))
        recorder.tidy()
    except MlflowException as error:
        message = f"MLflow at {uri} did not answer as expected: {error.message}"
        raise InputError(redacted(message)) from None
    return recorder


def _experiments(client: MlflowClient) -> dict[str, str]:
    """The name of each experiment, by its id."""
    experiments = all_pages(client.search_experiments)
    return {experiment.experiment_id: experiment.name for experiment in experiments}


def _experiment_name(client: MlflowClient, wanted: str | None) -> str:
    """The one that is wanted, or else that of the last run."""
    names = _experiments(client)
    if wanted is not None:
        check_choice("--experiment", wanted, names.values())
        return wanted
    last = client.search_runs(list(names), "tags.`connfit.format` != ''", max_results=1)
    return names[last[0].info.experiment_id] if last else "connfit"


def _keep_up_to_date(client: MlflowClient, server: "subprocess.Popen[bytes]") -> NoReturn:
    """While the server lives, close killed runs and follow the registry, in all experiments."""
    while server.poll() is None:
        # A store that is busy now is tried again soon.
        with suppress(MlflowException):
            experiment_ids = list(_experiments(client))
            close_abandoned(client, experiment_ids)
            update_marks(client, experiment_ids)
        time.sleep(_SECONDS_BETWEEN_CHECKS)
    raise InputError("MLflow has stopped.")


def _free_port(wanted: int | None) -> int:
    # For port 0 the system picks a free one.
    candidates = [_USUAL_PORT, 0] if wanted is None else [wanted]
    for port in candidates:
        with suppress(OSError, OverflowError), socket.create_server((_HOST, port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"Port {wanted} is not free. Choose another with --port, or leave it out.")


@contextmanager
def _server(uri: str, port: int, folder: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """MLflow's server, which ends with the block. An InputError there gains the end of its log."""
    # One worker and no job runner take a fifth of the memory, and leave no process behind.
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", _HOST, "--port", str(port)]
    environment = os.environ | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        # The address may hold a password, and anyone on the machine can read a command's line.
        "MLFLOW_BACKEND_STORE_URI": uri,
    }
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        server = subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log)
        try:
            yield server
        except InputError as error:
            log.seek(0)
            last_lines = "".join(log.readlines()[-_LINES_OF_LOG:])
            raise InputError(f"{error} Its last words were:\n{redacted(last_lines)}") from None
        finally:
            _stop(server)


def _await_port(server: "subprocess.Popen[bytes]", port: int) -> None:
    deadline = time.monotonic() + _STARTUP_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((_HOST, port), timeout=1):
            return
        time.sleep(0.2)
    raise InputError("MLflow did not start.")


def _stop(server: "subprocess.Popen[bytes]") -> None:
    """End the server and its workers: politely, and after five seconds by force."""
    if server.poll() is not None:
        return
    alive = []
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(server.pid)
        alive = [*root.children(recursive=True), root]
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in alive:
            with suppress(psutil.NoSuchProcess):
                end(process)
        _, alive = psutil.wait_procs(alive, timeout=5)
