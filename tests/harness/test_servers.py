"""MLflow servers on loopback: one that is down, one that is old, and one that fails halfway."""

import http.client
import re
import shlex
import socket
import sys
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from mlflow import MlflowClient

from tests.harness.reloading import assert_model_reloads
from tests.running import (
    COMMAND,
    SMALL,
    TINY,
    client,
    connfit,
    free_port,
    started,
    tracked,
    wait_for,
)

RUN = [*TINY, *SMALL]


def listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True


@pytest.fixture(scope="module")
def server(tmp_path_factory, empty_store):
    """The port of a server that allows the hosts which the manual's recipe for Slurm allows."""
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    (folder / "server.db").write_bytes(empty_store.read_bytes())
    manual = (Path(__file__).parents[2] / "docs" / "mlflow.md").read_text("utf-8")
    recipe = shlex.split(re.search("`(mlflow server .*?)`", manual)[1])
    hosts = recipe[recipe.index("--allowed-hosts") + 1]
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", port]
    command += ["--host", "127.0.0.1", "--allowed-hosts", f"{hosts},127.0.0.1:*"]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db"]
    with started(folder, command, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        wait_for(lambda: listening(port))
        yield port


@pytest.fixture(autouse=True)
def direct_and_without_retries(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")


@contextmanager
def relay(server, refused, port=0):
    """Pass requests on to the server, but answer those whose path matches a key of ``refused``
    with that status, in HTML, as a server does for an address that it does not know."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status = next((s for path, s in refused.items() if re.search(path, self.path)), None)
            content = b"<!doctype html><title>Not here</title>"
            if status is None:
                with closing(http.client.HTTPConnection("127.0.0.1", server)) as line:
                    line.request(self.command, self.path, body, dict(self.headers))
                    response = line.getresponse()
                    status, content = response.status, response.read()
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as relaying:
        threading.Thread(target=relaying.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{relaying.server_port}"
        finally:
            relaying.shutdown()


def test_results_wait_for_a_server_that_is_down_and_workers_then_share_it(lab, server):
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    said = connfit(lab, *RUN, "tracking.register=bulb", MLFLOW_TRACKING_URI=address)
    assert "connfit upload" in said
    assert "Nothing is lost" in connfit(lab, "upload", MLFLOW_TRACKING_URI=address, code=1)
    with relay(server, {}, port):
        assert "Uploaded 1 of 1" in connfit(lab, "upload", MLFLOW_TRACKING_URI=address)
        assert "Uploaded 0 of 1" in connfit(lab, "upload", "--uri", address)
        assert_model_reloads(lab, address)
        connfit(lab, "-m", *TINY, "seed=1,2", "hydra/launcher=joblib", MLFLOW_TRACKING_URI=address)
        runs = tracked(MlflowClient(address))
        assert [run.info.status for run in runs] == ["FINISHED"] * 3
        said = connfit(lab, "ui", "--uri", address.replace("//", "//ana:hunter2@"))
        assert f"{address}/#/experiments/{runs[0].info.experiment_id}/runs" in said
    assert client(lab).get_experiment_by_name("connfit") is None


def test_a_server_of_version_2_gets_the_metrics_and_the_model(lab, server):
    with relay(server, {"logged-models|runs/outputs": 404}) as address:
        settings = [f"tracking.uri={address}", "tracking.experiment=old", "tracking.register=old"]
        assert "models:/old/1" in connfit(lab, *TINY, *settings)
        assert "Uploaded 0 of 1" in connfit(lab, "upload", "--uri", address)
    store = MlflowClient(f"http://127.0.0.1:{server}")
    (run,) = tracked(store, "old")
    assert run.info.status == "FINISHED"
    assert "r2_test" in run.data.metrics
    assert "model/model.skops" in [a.path for a in store.list_artifacts(run.info.run_id, "model")]
    assert store.get_model_version("old", "1").source == f"{run.info.artifact_uri}/model"


def test_a_recording_that_fails_halfway_is_taken_up_and_not_doubled(lab, server):
    store, refused = MlflowClient(f"http://127.0.0.1:{server}"), {"report.html": 400}
    with relay(server, refused) as address:
        said = connfit(lab, *TINY, f"tracking.uri={address}", "tracking.experiment=halfway")
        assert "Not in MLflow" in said
        connfit(lab, "upload", "--uri", address, code=1)
        (run,) = tracked(store, "halfway")
        assert run.info.status == "FAILED"
        assert "connfit upload" in run.data.tags["error"]
        refused.clear()
        assert "Uploaded 1 of 1" in connfit(lab, "upload", "--uri", address)
    (run,) = tracked(store, "halfway")
    assert run.info.status == "FINISHED"
    assert "error" not in run.data.tags
    assert len(store.get_metric_history(run.info.run_id, "r2_test")) == 1
    assert len(store.search_logged_models([run.info.experiment_id])) == 1


def test_a_server_that_goes_down_during_a_fit_costs_no_result(lab, server):
    store, port = MlflowClient(f"http://127.0.0.1:{server}"), free_port()
    address = f"http://127.0.0.1:{port}"
    command = [*COMMAND, "-cd", "conf", *TINY, "model=troubled", "model.trouble=hang"]
    with ExitStack() as up, ExitStack() as stack:
        up.enter_context(relay(server, {}, port))
        command += [f"tracking.uri={address}", "tracking.experiment=midway"]
        process = stack.enter_context(started(lab, command))
        wait_for(lambda: (lab / "hanging").exists() or process.poll() is not None)
        assert process.poll() is None, process.log.read_text()
        up.close()
        (lab / "calm").touch()
        assert process.wait(120) == 0
    assert "connfit upload" in process.said and "Traceback" not in process.said
    assert [run.info.status for run in tracked(store, "midway")] == ["RUNNING"]
    with relay(server, {}, port):
        assert "Uploaded 1 of 1" in connfit(lab, "upload", "--uri", address)
    (run,) = tracked(store, "midway")
    assert run.info.status == "FINISHED" and "r2_test" in run.data.metrics
    assert "Killed" not in run.data.tags["mlflow.note.content"]


@pytest.mark.parametrize(("host", "status"), [("your-server:5000", 200), ("another:5000", 403)])
def test_the_recipe_s_server_answers_to_the_name_that_the_nodes_use(server, host, status):
    with closing(http.client.HTTPConnection("127.0.0.1", server)) as line:
        line.request("GET", "/api/2.0/mlflow/experiments/get?experiment_id=0", None, {"Host": host})
        assert line.getresponse().status == status
