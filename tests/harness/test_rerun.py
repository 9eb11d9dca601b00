"""The command that does a run again, as the folder, the report and MLflow give it."""

import html
import random
import re
import shlex
import subprocess
from types import SimpleNamespace

import pytest

from connfit.harness.folder import read_result
from connfit.harness.passwords import without_passwords
from connfit.harness.tracking.display import description
from connfit.storage.jobs import Job
from tests.running import TINY, connfit, shell, tracked

ROWS = ["odour,a,b,c"] + [f"s{i},{i % 3}.5,{i * i % 5}.25,{i % 2}.1" for i in range(8)]


def assert_reruns(lab, folder):
    """Run a folder's command in a shell that has no PYTHONPATH of its own. Return the command."""
    command = Job.read(folder).command
    record = read_result(folder)
    assert record["command"] == command
    before = set(lab.glob("outputs/runs/*"))
    shell(lab, command, PYTHONPATH="")
    (again,) = set(lab.glob("outputs/runs/*")) - before
    first, second = (
        {name: value for name, value in metrics.items() if "seconds" not in name}
        for metrics in (record["metrics"], read_result(again)["metrics"])
    )
    assert first == second
    assert read_result(again)["config"] == record["config"]
    return command


def test_a_run_on_awkwardly_named_files_with_a_model_of_one_s_own(lab):
    names = ["Ana's in.csv", 'out "$HOME" `x`, é.csv']
    for name, rows in zip(names, (ROWS, [row.replace(".25", ".75") for row in ROWS]), strict=True):
        (lab / name).write_text("\n".join(rows))
    (lab / "conf").rename(lab / "my conf")
    files = ["data=files", f"data.input={names[0]}", f"data.output={names[1]}", "data.name=1.10"]
    connfit(lab, "-cd", "my conf", *TINY[2:], *files, "model=troubled", "seed=3")
    (run,) = tracked(lab)
    command = assert_reruns(lab, next(lab.glob("outputs/runs/*")))
    assert command.startswith("PYTHONPATH=. connfit -cd 'my conf' ")
    assert """ 'data.input=Ana'"'"'s in.csv' """ in command
    assert description(command) in run.data.tags["mlflow.note.content"]


def test_the_report_shows_the_command(lab):
    connfit(lab, *TINY, "tracking=none", "n_components=[1,2]")
    (folder,) = lab.glob("outputs/runs/*")
    assert Job.read(folder).command in html.unescape((folder / "report.html").read_text("utf-8"))


@pytest.mark.parametrize(
    "sweep",
    [
        ["-m", "seed=1,2", "n_components=[1,2]", "hydra/launcher=joblib", *TINY],
        ["+experiment=validity", "data=simulated", "lam_grid.value=1,1e-2", *TINY[:2]],
    ],
    ids=["plain", "study"],
)
def test_a_sweep_s_job_is_rerun_alone(lab, sweep):
    connfit(lab, *sweep, "tracking=none")
    assert_reruns(lab, next(lab.glob("outputs/sweeps/*/1")))
    assert len(list(lab.glob("outputs/sweeps/*"))) == 1


def test_no_password_is_stored_or_printed(lab):
    # MLflow refuses this address, and repeats it in its message, without making a connection.
    address = "unheard-of://ana:hunter2@127.0.0.1/db"
    secrets = ["+note.db_password=hunter2", "+note.key=${oc.env:KEY}"]
    said = connfit(lab, *TINY, f"tracking.uri={address}", *secrets, KEY="hunter2")
    (folder,) = lab.glob("outputs/runs/*")
    assert "Not in MLflow" in said
    assert "hunter2" not in said + connfit(lab, "upload", "--uri", address, code=1)
    assert "tracking.uri" not in Job.read(folder).command
    for path in folder.glob("[!.]*.*"):
        assert b"hunter2" not in path.read_bytes(), path


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("uri=https://ana:p@ss:w@host:5000/x", "uri=https://ana:???@host:5000/x"),
        ("postgresql://h/db?password=x&ssl=1", "postgresql://h/db?password=???&ssl=1"),
        ("+data.api_token='a b'", "+data.api_token=???"),
        ("http://host:5000/a@b data.input=secret.csv", None),
    ],
)
def test_what_counts_as_a_password(text, shown):
    assert without_passwords(text) == (shown or text)


def test_the_description_holds_the_verdict_and_keeps_names_as_text():
    command, sentence = "connfit 'data.input=```.csv'", "[a](http://b) <img src=c> *d* predicts."
    record = {"evidence": {"sentence": sentence}}
    text = description(command, SimpleNamespace(simulated=True, outcome="generic", record=record))
    assert "Simulated data" in text and "generic" in text
    assert sentence in html.unescape(text)
    assert not re.search(r"[<\[]|\*d", text)
    assert f"````\n{command}\n````" in text
    assert description(command).startswith("To run it again")


@pytest.mark.parametrize("seed", range(10))
def test_a_long_command_is_described_in_short_lines_that_a_shell_reads_alike(seed):
    rng = random.Random(seed)
    alphabets = ["abc/=", "abcdefgh '\"\\$é"]
    words = ["".join(rng.choices(rng.choice(alphabets), k=rng.randint(1, 200))) for _ in range(6)]
    block = description(shlex.join(["printf", "%s\\n", *words])).split("```")[1]
    assert max(map(len, block.splitlines())) <= 80
    assert subprocess.check_output(["sh", "-c", block], text=True).splitlines() == words
