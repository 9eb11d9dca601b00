"""When a sweep reuses a result, and that it never reuses a stale one or overwrites a good one."""

import shutil
from contextlib import ExitStack

import pandas as pd
import pytest

from connfit.harness.folder import read_result
from connfit.storage.runs import jobs_in
from tests.running import COMMAND, TINY, connfit, started, states, tracked, wait_for

SWEEP = ["-m", *TINY]
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
MY_LAB = """
from connfit import FreeConnectivity, simulate
import at_top

def recordings():
    return simulate(6, 8)

class Scaled(FreeConnectivity):
    def fit(self, X, y, blocks=None):
        from helpers.late import FACTOR
        return super().fit(X, y * FACTOR * at_top.FACTOR, blocks)
"""


def test_finished_work_is_known_by_config_and_data(lab):
    def rerun(*more):
        connfit(lab, "-m", *TINY[2:], "tracking=none", *files, *more)
        return states(lab)

    rows = ["odour,a,b,c"] + [f"s{i},{i % 3}.5,{i * i % 5}.25,{i % 2}.1" for i in range(8)]
    (lab / "a.csv").write_text("\n".join(rows))
    files = ["data=files", "data.input=a.csv", "data.output=a.csv"]
    assert rerun() == ["finished"]
    assert rerun("seed=0,1") == ["reused", "finished"]
    assert rerun("force=true") == ["finished"]
    (lab / "a.csv").write_text("\n".join(rows).replace("s7,1.5", "s7,1.6"))
    assert rerun() == ["finished"]
    shutil.rmtree(lab / "outputs" / "sweeps")
    assert rerun() == ["finished"]


@pytest.fixture
def my_lab(lab):
    (lab / "helpers").mkdir()
    (lab / "mylab.py").write_text(MY_LAB)
    for name in ("at_top.py", "helpers/late.py", "unused.py"):
        (lab / name).write_text("FACTOR = 1\n")
    return lab


def test_a_change_in_any_module_that_a_model_imports_is_noticed(my_lab):
    def rerun(edited=None):
        if edited:
            with (my_lab / edited).open("a") as source:
                source.write("FACTOR = 2.0\n")
        connfit(my_lab, *SWEEP, "model._target_=mylab.Scaled", "tracking=none")
        return states(my_lab)

    assert rerun() == ["finished"]
    assert rerun("unused.py") == ["reused"]
    for name in ("mylab.py", "at_top.py", "helpers/late.py"):
        assert rerun(name) == ["finished"]
    assert rerun() == ["reused"]
    connfit(my_lab, "compare", "outputs")
    table = pd.read_csv(my_lab / "outputs" / "compare.csv")
    assert (table["code"].nunique(), list(table["runs"])) == (4, [1] * 4)
    assert "Uploaded 4 of 6" in connfit(my_lab, "upload")
    assert len({run.data.metrics["r2_test"] for run in tracked(my_lab)}) == 3


def test_so_is_a_change_behind_any_other_target(my_lab):
    (my_lab / "conf" / "data").mkdir()
    (my_lab / "conf" / "data" / "mine.yaml").write_text("_target_: mylab.recordings\n")
    for text in ("FACTOR = 1\n", "FACTOR = 1.5\n"):
        (my_lab / "at_top.py").write_text(text)
        connfit(my_lab, "-cd", "conf", "-m", *TINY[2:], "data=mine", "tracking=none")
        assert states(my_lab) == ["finished"]


def test_a_module_that_is_edited_while_its_job_runs_is_not_taken_for_the_new_one(lab):
    arguments = ["-cd", "conf", *SWEEP, "model=troubled", "model.trouble=hang", "tracking=none"]
    with started(lab, COMMAND + arguments) as process:
        wait_for((lab / "hanging").exists)
        with (lab / "troubled.py").open("a") as source:
            source.write("# edited\n")
        (lab / "calm").touch()
        assert process.wait(120) == 0
    connfit(lab, *arguments)
    assert states(lab) == ["finished"]


@pytest.mark.parametrize("launcher", [[], JOBLIB], ids=["basic", "joblib"])
def test_equal_jobs_of_one_sweep_are_done_once_even_by_force(lab, launcher):
    for done, force in ((1, "false"), (2, "true")):
        connfit(lab, *SWEEP, "threads=1,2,null", f"force={force}", *launcher)
        assert sorted(states(lab)) == ["finished", "reused", "reused"]
        assert [run.info.status for run in tracked(lab)] == ["FINISHED"] * done


def test_a_model_without_lambda_is_fitted_once_for_all_solvers_and_grids(lab):
    varied = ["model=posterior", "solver=newton,linear", "lam_grid=coarse,fine"]
    connfit(lab, *SWEEP, *varied, *JOBLIB)
    assert sorted(states(lab)) == ["finished", "reused", "reused", "reused"]
    (run,) = tracked(lab)
    assert run.info.status == "FINISHED"
    assert not {"lam", "cv_r2"} & set(run.data.metrics)


def test_two_equal_sweeps_at_once_do_each_job_once(lab):
    command = [*COMMAND, "-cd", "conf", *SWEEP, "model=troubled", "model.trouble=hang", "seed=0,1"]
    with ExitStack() as stack:
        both = [stack.enter_context(started(lab, command)) for _ in range(2)]
        wait_for(lambda: any("waiting for another job" in one.log.read_text() for one in both))
        (lab / "calm").touch()
        assert [process.wait(120) for process in both] == [0, 0]
    jobs = jobs_in(lab / "outputs").values()
    assert sorted(job.state for job in jobs) == ["finished", "finished", "reused", "reused"]
    assert [run.info.status for run in tracked(lab)] == ["FINISHED"] * 2


def test_a_sweep_folder_that_is_used_again_holds_the_new_sweep_and_loses_no_result(lab):
    def sweep(*more):
        return connfit(lab, *SWEEP, "tracking=none", *more)

    def seeds(folder):
        return [
            read_result(job.result_in(path))["config"]["seed"]
            for path, job in jobs_in(folder).items()
        ]

    mine = "hydra.sweep.dir=mine"
    sweep("seed=0,1,2,3", mine)
    (lab / "mine" / "notes.txt").write_text("mine")
    sweep("seed=3,1")
    (other,) = lab.glob("outputs/sweeps/*")

    said = sweep("seed=4,1", mine)
    assert "Sweep mine: 1 finished, 1 reused" in said
    assert "now in outputs/replaced/mine_" in said
    assert seeds(lab / "mine") == [4, 1]
    assert seeds(lab / "outputs" / "replaced") == [0, 2, 3]
    assert seeds(other) == [3, 1]
    assert (lab / "mine" / "notes.txt").exists()

    assert "Sweep mine: 3 reused" in sweep("seed=1,0,2", mine)
    assert [read_result(lab / "mine" / job)["config"]["seed"] for job in "012"] == [1, 0, 2]
    assert seeds(other) == [3, 1]


def test_the_same_sweep_resumes_in_its_folder_and_a_forced_one_keeps_the_old_result(lab):
    arguments = [
        *SWEEP,
        "tracking=none",
        "hydra.sweep.dir=mine",
        "force='${oc.decode:${oc.env:F}}'",
    ]
    connfit(lab, *arguments, F="false")
    first = (lab / "mine" / "0" / "job.json").read_bytes()
    assert "Sweep mine: 1 reused" in connfit(lab, *arguments, F="false")
    assert not (lab / "outputs" / "replaced").exists()
    assert "Sweep mine: 1 finished" in connfit(lab, *arguments, F="true")
    assert [path.read_bytes() for path in lab.glob("outputs/replaced/*/0/job.json")] == [first]
    assert (lab / "mine" / "0" / ".hydra" / "config.yaml").exists()


def test_a_mistyped_run_leaves_the_result_in_its_folder_finished(lab):
    connfit(lab, *TINY, "tracking=none", "hydra.run.dir=mine")
    connfit(lab, *TINY, "tracking=none", "hydra.run.dir=mine", "trials=jont", code=1)
    assert [job.state for job in jobs_in(lab / "mine").values()] == ["finished"]
