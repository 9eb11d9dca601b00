"""The real recordings against reference.json, which other solvers produced."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import connfit
from connfit import (
    DiagonalConnectivity,
    FreeConnectivity,
    LowRankConnectivity,
    PosteriorConnectivity,
    decompose,
    explain,
)
from connfit.evaluation.folds import CrossValidation
from connfit.evaluation.held_out import outer_fits
from connfit.evaluation.selection import LamGrid, Search
from connfit.evaluation.splits import LayerArrays
from tests.problems import quick, rms_scaled, verdicts

pytestmark = [
    pytest.mark.usefixtures("recordings"),
    pytest.mark.filterwarnings("ignore::connfit.errors.ConnfitWarning"),
]
SETS = ["chae2019", "pashkovski2020"]


@cache
def loaded(name):
    return getattr(connfit, f"load_{name}")()


def scaled(name):
    data = loaded(name)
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
def test_cross_validation_curves(name, reference):
    expected = reference[name]["cv"]
    result = quick(loaded(name), lam_grid=expected["lams"], cv={"shuffle": False}, preprocess="rms")
    assert list(result.tables["search"]["lam"]) == expected["lams"]
    assert [printed(x, 4) for x in result.tables["search"]["cv_r2"]] == expected["r2_test"]
    assert result.arrays["search_unseen_scores"][0] == pytest.approx(
        expected["r2_test_unseen"], rel=5e-4
    )
    for baseline in ("r2_identity", "r2_blind"):
        assert printed(result.metrics[baseline], 4) == expected[baseline]


@pytest.mark.parametrize("name", [*SETS, "bhandawat2007"])
def test_the_posterior_circuit_and_the_baselines(name, reference, samples):
    if name in SETS:
        data = loaded(name)
    else:
        table = pd.read_csv(samples / "bhandawat2007_firing_rates.csv")
        rates = table.pivot(index=["cell_type", "odor"], columns="glomerulus", values="firing_rate")
        data = connfit.Dataset(rates.loc["ORN"].to_numpy(), rates.loc["PN"].to_numpy())
    m = quick(data, model=PosteriorConnectivity(), cv={"shuffle": False}).metrics
    expected = reference[name]["posterior"]
    # The reference is printed to seven digits.
    assert m["loss"] <= expected["criterion"] + 5e-7
    fitted = [m[f"fit_{part}"] for part in ("gain", "offset", "noise", "compression")]
    assert fitted == pytest.approx([expected[k] for k in ("g", "beta", "sigma2", "q")], rel=3e-3)
    scores = {k: x for k, x in expected.items() if k.startswith("r2")}
    for baseline in ("ridge", "strength"):
        scores |= {k.replace("test", baseline): x for k, x in reference[name][baseline].items()}
    assert {k: m[k] for k in scores} == pytest.approx(scores, abs=0.001)
    if name == "chae2019":
        kept = [round(m[f"r2_modes_{k}"], 2) for k in (0, 1, 2, 4, 8)]
        assert kept == [-0.01, -0.01, -0.02, 0.13, 0.19]


def test_the_free_model_on_chae_is_not_said_to_beat_a_blind_guess():
    result = quick(loaded("chae2019"), preprocess="rms")
    metrics = result.metrics
    assert metrics["delta_blind_low"] < 0 < metrics["delta_blind_high"]
    assert verdicts(result)["Held-out fit"] != "holds"


def test_setting_tol_makes_the_low_rank_search_exhaustive():

    search = Search(LowRankConnectivity(tol=1e-3), LamGrid(per_decade=1))
    first = next(outer_fits(LayerArrays.of(loaded("chae2019")), search, CrossValidation()))
    assert first.model.lam == pytest.approx(2317, abs=1)
    full = first.fold.train.fit(LowRankConnectivity(), first.params)
    assert full.loss_ == pytest.approx(5448773.227, rel=1e-8)
