"""Whole runs, called from Python."""

import json
import tracemalloc

import numpy as np
import pytest

from connfit import Dataset, explain, simulate
from tests.problems import planted, random_pair
from tests.running import SMALL, quick_run

ALWAYS = """lam lam_relative loss n_iter fit_seconds r2_train r2_test r2_test_unseen r2_identity
r2_blind r2_ceiling diag_mean diag_std diag_min diag_max diag_frac_near_one""".split()  # noqa: SIM905


def verdicts(result):
    return {claim.name: claim.verdict for claim in result.claims}


@pytest.mark.parametrize("solver", ["newton", "lbfgs", "linear"])
@pytest.mark.parametrize("model", ["free", "diagonal", "lowrank"])
@pytest.mark.parametrize("k", [0, 2])
def test_every_model_runs_with_every_solver(model, solver, k, tmp_path):
    grid = ["lam_grid=list", "lam_grid.relative=true", "lam_grid.values=[0.1,0.01]"]
    result = quick_run(
        tmp_path,
        *SMALL,
        *grid,
        f"model={model}",
        f"solver={solver}",
        f"n_components={k}",
        "cv.n_splits=3",
        "cv.n_inner=2",
    )
    metrics = json.loads((tmp_path / "metrics.json").read_bytes())
    assert set(ALWAYS) <= set(metrics)
    assert ("align_approx_2" in metrics) == (k == 2 and model != "diagonal")
    assert ("dual_gap" in metrics) == (model != "lowrank")
    assert verdicts(result)["Symmetry"] == (
        "holds" if (model, solver) == ("free", "lbfgs") else "imposed"
    )


def test_claims_hold_for_a_planted_circuit_and_fail_for_unrelated_layers(tmp_path):
    X, y, _ = planted(n_stimuli=40, n_channels=25)
    true = verdicts(
        quick_run(tmp_path, "preprocess=none", "analysis.boxed=true", dataset=Dataset(X, y))
    )
    false = verdicts(quick_run(tmp_path, dataset=Dataset(X, random_pair(9, 40)[1])))
    for claim in ("Held-out fit", "Two terms, off-diagonal"):
        assert (true[claim], false[claim]) == ("holds", "fails")
    assert (true["Same solution"] != "not tested", false["Same solution"]) == (True, "not tested")
    assert true["Orthogonal modes"] == "imposed"


@pytest.mark.parametrize("model", ["free", "lowrank"])
def test_the_number_of_components_is_cross_validated(model, tmp_path):
    X, y, _ = planted(n_stimuli=30, n_channels=12)
    overrides = [
        "preprocess=none",
        "lam_grid=fixed",
        "lam_grid.value=1",
        "cv.n_splits=3",
        "cv.n_inner=2",
    ]
    result = quick_run(
        tmp_path, *overrides, f"model={model}", "n_components=[0,1,2,3]", dataset=Dataset(X, y)
    )
    assert result.metrics["n_modes"] == 2


def test_the_stored_factors_and_pipeline_reproduce_the_circuit(tmp_path):
    result = quick_run(tmp_path, *SMALL)
    data, factors = result.dataset, np.load(tmp_path / "factors.npz")
    Z = (
        np.diag(factors["z_base"])
        + (factors["z_modes"].T * factors["z_weights"]) @ factors["z_modes"]
    )
    assert result.model.predict(data.X) == pytest.approx(data.X @ Z.T / np.sqrt(np.mean(data.X**2)))
    assert tuple(factors["channels"]) == data.input_channels
    assert result.model.score(data.X, data.y) == pytest.approx(result.metrics["r2_train"])
    assert explain(result.model, data.X, data.y).metrics()["align_v_1"] == pytest.approx(
        result.metrics["align_v_1"]
    )


def test_the_output_may_be_responses_a_similarity_or_distances(tmp_path):
    data = simulate(20, 12)
    C = data.y @ data.y.T
    distances = C.diagonal()[:, None] + C.diagonal() - 2 * C

    def score(outputs, kind, *overrides):
        return quick_run(
            tmp_path, *overrides, dataset=Dataset(data.X, outputs, output_kind=kind)
        ).metrics["r2_test"]

    assert score(C, "similarity") == pytest.approx(score(data.y, "responses"), abs=1e-5)
    centred = score(data.y, "responses", "preprocess=center_channel")
    assert score(distances, "dissimilarity") == pytest.approx(centred, abs=1e-5)


@pytest.mark.parametrize("model", ["free", "lowrank"])
def test_a_run_with_its_figures_builds_no_square_array_of_channels(model, tmp_path):
    data = simulate(12_000, 8, n_trials=1)
    tracemalloc.start()
    quick_run(
        tmp_path,
        f"model={model}",
        "lam_grid=fixed",
        "report.figures=true",
        "analysis.boxed=true",
        dataset=data,
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Not even one of single bytes.
    assert peak < 12_000**2
    assert "200 of 12,000 channels" in (tmp_path / "report.html").read_text("utf-8")
