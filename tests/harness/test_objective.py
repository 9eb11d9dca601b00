"""The number that a job returns, as a sweeper that optimises receives it."""

import pytest
import yaml

from connfit.harness.folder import read_result
from tests.running import TINY, connfit, states

pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")

OPTUNA = [
    "-m",
    *TINY,
    "tracking=none",
    "hydra/sweeper=optuna",
    "hydra.sweeper.n_trials=3",
    "hydra.sweeper.n_jobs=1",
    "hydra.sweeper.sampler.seed=0",
]
LAMBDAS = "lam_grid.value=tag(log,interval(1e-3,1e3))"


def best(sweep):
    return yaml.safe_load((sweep / "optimization_results.yaml").read_text())


def metric(sweep, name):
    return [read_result(path.parent)["metrics"][name] for path in sweep.glob("*/result.json")]


def test_the_optimiser_finds_the_highest_score_of_new_jobs_and_of_reused_ones(tmp_path):
    connfit(tmp_path, *OPTUNA, LAMBDAS, "hydra.sweep.dir=first")
    scores = metric(tmp_path / "first", "r2_test")
    assert len(set(scores)) == 3
    assert best(tmp_path / "first")["best_value"] == max(scores)

    for folder in ("second", "first"):
        connfit(tmp_path, *OPTUNA, LAMBDAS, f"hydra.sweep.dir={folder}")
        assert states(tmp_path, folder) == ["reused"] * 3
        assert best(tmp_path / folder)["best_value"] == max(scores)


def test_another_metric_can_be_minimised(tmp_path):
    said = connfit(tmp_path, *OPTUNA, LAMBDAS, "objective=lam", "hydra.sweep.dir=mine")
    assert "will minimize lam" in said
    assert best(tmp_path / "mine")["best_value"] == min(metric(tmp_path / "mine", "lam"))


def test_a_failed_job_does_not_stop_the_search(lab):
    troubles = ["-cd", "conf", "model=troubled", "model.trouble=raise,none"]
    connfit(lab, *troubles[:2], *OPTUNA, *troubles[2:], "hydra.sweep.dir=mine", code=1)
    assert {"failed", "finished"} <= set(states(lab, "mine"))
    assert best(lab / "mine")["best_params"] == {"model.trouble": "none"}


def test_a_metric_that_the_run_lacks_is_named(tmp_path):
    said = connfit(tmp_path, *TINY, "tracking=none", "objective=r2_tset")
    assert "no metric r2_tset" in said
    assert "such as r2_test" in said
