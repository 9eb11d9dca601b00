"""The command that does a run again, as the folder, the report and MLflow give it."""

import html

import pytest

from connfit.harness.folder import read_result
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
