"""The real recordings against reference.json, which other solvers produced."""

import numpy as np
import pytest
from sklearn.base import clone

import connfit
from connfit import DiagonalConnectivity, FreeConnectivity, LowRankConnectivity, decompose, explain
from tests.problems import rms_scaled
from tests.running import quick_run

pytestmark = [
    pytest.mark.usefixtures("recordings"),
    pytest.mark.filterwarnings("ignore::connfit.errors.ConnfitWarning"),
]
SETS = ["chae2019", "pashkovski2020"]


def scaled(name):
    data = getattr(connfit, f"load_{name}")()
    return rms_scaled(data.X, data.y)


def printed(value, digits):
    return float(f"{value:.{digits}g}")


@pytest.mark.parametrize("name", SETS)
def test_free_fits(name, reference):
    X, y = scaled(name)
    expected = reference[name]
    assert (*X.shape, y.shape[1]) == tuple(
        expected[k] for k in ("n_stimuli", "n_inputs", "n_outputs")
    )
    assert np.linalg.norm(X, 2) == pytest.approx(expected["top_singular_value"], rel=1e-8)
    for fit in expected["fits"]:
        model = FreeConnectivity(fit["lam"]).fit(X, y)
        assert model.loss_ == pytest.approx(fit["free"]["loss"], rel=1e-8)
        assert model.dual_gap_ <= 1e-9
        assert model.gains_.min() == pytest.approx(fit["free"]["min_gain"], rel=2e-5)
        assert model.gains_.max() == pytest.approx(fit["free"]["max_gain"], rel=2e-5)


@pytest.mark.parametrize("index", range(3))
def test_decompositions(index, reference):
    fit = reference["chae2019"]["fits"][index]
    parts = decompose(FreeConnectivity(fit["lam"]).fit(*scaled("chae2019")), 2)
    assert fit["decomposition_2"] == {
        "weights": [printed(weight, 4) for weight in parts.weights],
        "r2": printed(parts.r2, 6),
        "r2_offdiag": printed(parts.r2_offdiag, 4),
        "diag_min": printed(parts.diagonal.min(), 4),
        "diag_max": printed(parts.diagonal.max(), 4),
    }


@pytest.mark.parametrize("index", range(3))
def test_diagonal_and_low_rank_losses(index, reference):
    X, y = scaled("chae2019")
    fit = reference["chae2019"]["fits"][index]
    diagonal = DiagonalConnectivity(fit["lam"]).fit(X, y)
    assert diagonal.loss_ == pytest.approx(fit["diagonal"]["loss"], rel=1e-6)
    assert diagonal.dual_gap_ <= 1e-9
    template = LowRankConnectivity(fit["lam"])
    for penalty, losses in fit["lowrank_2"].items():
        model = clone(template).set_params(orthogonal=penalty == "orthogonal").fit(X, y)
        for signs, loss in losses.items():
            assert 0.99 * loss < model.sign_losses_[signs] <= loss * (1 + 1e-6)
    metrics = explain(template.fit(X, y), X, y).metrics()
    assert (
        max(metrics[k] for k in ("eigen_residual_1", "eigen_residual_2", "diag_law_residual"))
        < 1e-5
    )


@pytest.mark.parametrize("name", SETS)
def test_cross_validation_curves(name, reference, tmp_path):
    expected = reference[name]["cv"]
    result = quick_run(tmp_path, f"data={name}", "lam_grid=list", "cv.shuffle=false")
    assert list(result.selection.lams) == expected["lams"]
    assert [printed(x, 4) for x in result.selection.scores[0]] == expected["r2_test"]
    assert result.selection.unseen_scores[0] == pytest.approx(expected["r2_test_unseen"], rel=5e-4)
    for baseline in ("r2_identity", "r2_blind"):
        assert printed(result.metrics[baseline], 4) == expected[baseline]


def test_the_report_on_chae_answers_whether_the_input_helps(tmp_path):
    metrics = quick_run(tmp_path, "data=chae2019").metrics
    assert metrics["delta_blind_low"] < 0 < metrics["delta_blind_high"]
    sentence = (
        f"not shown to beat the input-blind baseline: ΔR² = {metrics['delta_blind']:+.3f} (95% "
        "interval"
    )
    assert sentence in (tmp_path / "report.html").read_text("utf-8")
