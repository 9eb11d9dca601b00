"""``connfit ui``: an MLflow server on loopback, and a link to the runs table."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from connfit._checks import check_choice
from connfit.errors import InputError
from connfit.harness.tracking.recorder import Recorder
from connfit.harness.tracking.store import tracking_uri
from connfit.harness.tracking.view import VIEW_QUERY

_HOST = "127.0.0.1"
_STARTUP_SECONDS = 300
_KEEPING_THE_VIEW = (
    'To keep these columns after Back or a reload, press "Override saved view" on that page.\n'
    "After a sweep over other keys, or on another port, open the link and press it again."
)


def serve(output_dir: Path, uri: str | None, port: int | None, experiment: str | None) -> None:
    """Serve until interrupted. A store that is already a server is only linked to."""
    if not (uri or os.environ.get("MLFLOW_TRACKING_URI") or (output_dir / "mlflow.db").exists()):
        raise InputError(
            f"There is no store at {output_dir / 'mlflow.db'}. Run `connfit` first, or name the "
            "folder with --output-dir; `connfit upload` makes a store from runs' folders."
        )
    uri = tracking_uri(output_dir, uri)
    remote = uri.startswith(("http://", "https://"))
    port = None if remote else _free_port(port)
    try:
        recorder = Recorder(output_dir, uri, _experiment(MlflowClient(uri), experiment))
        recorder.tidy()
    except MlflowException as error:
        raise InputError(f"MLflow at {uri} did not answer as expected: {error.message}") from error
    # The browser asks for the name and password itself.
    address = re.sub("://[^/]*@", "://", uri).rstrip("/") if remote else f"http://{_HOST}:{port}"
    link = f"{address}/#/experiments/{recorder.experiment_id}/runs?{VIEW_QUERY}"
    if port is None:
        print(f"Runs: {link}\n{_KEEPING_THE_VIEW}")
        return
    print("Starting MLflow…", flush=True)
    log = output_dir / "ui.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    server = _start(uri, port, log)
    try:
        _await_health(server, port, log)
        print(f"Runs: {link}\n{_KEEPING_THE_VIEW}\nStop with Ctrl-C.", flush=True)
        server.wait()
        raise InputError(f"MLflow has stopped. Its log is {log}.")
    except KeyboardInterrupt:
        pass
    finally:
        _stop(server)


def _experiment(client: MlflowClient, name: str | None) -> str:
    """The one that is named, or else that of the last run."""
    names = {found.experiment_id: found.name for found in client.search_experiments()}
    if name is not None:
        check_choice("--experiment", name, names.values())
        return name
    last = client.search_runs(list(names), "tags.`connfit.format` != ''", max_results=1)
    return names[last[0].info.experiment_id] if last else "connfit"


def _free_port(wanted: int | None) -> int:
    for port in (5000, 0) if wanted is None else (wanted,):
        with suppress(OSError, OverflowError), socket.create_server((_HOST, port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"Port {wanted} is not free. Choose another with --port, or leave it out.")


def _start(uri: str, port: int, log: Path) -> "subprocess.Popen[bytes]":
    # One worker and no job runner take a fifth of the memory, and leave no process behind.
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri]
    with log.open("wb") as output:
        return subprocess.Popen(
            [*command, "--workers", "1", "--host", _HOST, "--port", str(port)],
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            cwd=log.parent,
            stdout=output,
            stderr=subprocess.STDOUT,
        )


def _await_health(server: "subprocess.Popen[bytes]", port: int, log: Path) -> None:
    deadline = time.monotonic() + _STARTUP_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((_HOST, port), timeout=1):
            return
        time.sleep(0.2)
    raise InputError(f"MLflow did not start. Its log is {log}.")


def _stop(server: "subprocess.Popen[bytes]") -> None:
    processes = []
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(server.pid)
        processes = [*root.children(recursive=True), root]
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                end(process)
        processes = psutil.wait_procs(processes, timeout=5)[1]
