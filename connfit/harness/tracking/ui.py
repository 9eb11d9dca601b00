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

from connfit.errors import InputError
from connfit.harness.tracking.store import settle, tracking_uri
from connfit.harness.tracking.view import KEEPING_THE_VIEW, runs_link

_HOST = "127.0.0.1"
_STARTUP_SECONDS = 300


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
        client = MlflowClient(uri)
        experiment_id = _experiment(client, experiment)
        settle(client, experiment_id)
        # The browser asks for the name and password itself.
        address = re.sub("://[^/]*@", "://", uri) if remote else f"http://{_HOST}:{port}"
        link = runs_link(client, address, experiment_id)
    except MlflowException as error:
        raise InputError(f"MLflow at {uri} did not answer as expected: {error.message}") from error
    if port is None:
        print(f"Runs: {link}\n{KEEPING_THE_VIEW}")
        return
    print("Starting MLflow…", flush=True)
    log = output_dir / "ui.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    server = _start(uri, port, log)
    try:
        _await_health(server, port, log)
        print(f"Runs: {link}\n{KEEPING_THE_VIEW}\nStop with Ctrl-C.", flush=True)
        server.wait()
        raise InputError(f"MLflow has stopped. Its log is {log}.")
    except KeyboardInterrupt:
        pass
    finally:
        _stop(server)


def _experiment(client: MlflowClient, name: str | None) -> str:
    experiments = {found.name: found.experiment_id for found in client.search_experiments()}
    if name is not None:
        if name not in experiments:
            raise InputError(
                f"There is no experiment {name!r}. Choose from: {', '.join(experiments)}."
            )
        return experiments[name]
    last = client.search_runs(
        list(experiments.values()), "tags.`connfit.format` != ''", max_results=1
    )
    return last[0].info.experiment_id if last else experiments.get("connfit", "0")


def _free_port(wanted: int | None) -> int:
    for port in (5000, 0) if wanted is None else (wanted,):
        with suppress(OSError, OverflowError), socket.create_server((_HOST, port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"Port {wanted} is not free. Choose another with --port, or leave it out.")


def _start(uri: str, port: int, log: Path) -> "subprocess.Popen[bytes]":
    # One worker and no job runner take a fifth of the memory, and leave no process behind.
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--backend-store-uri",
        uri,
        "--workers",
        "1",
    ]
    with log.open("wb") as output:
        return subprocess.Popen(
            [*command, "--host", _HOST, "--port", str(port)],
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
