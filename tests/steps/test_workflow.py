"""Whole runs, called from Python."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from connfit import (
    Dataset,
    DiagonalConnectivity,
    FreeConnectivity,
    InputError,
    LowRankConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
    Preprocessor,
    explain,
    simulate,
)
from connfit.config import PREPROCESSING
from connfit.evaluation.scores import Totals
from tests.problems import THREE_FOLDS, planted, quick, verdicts

MODELS = {
    "free": FreeConnectivity,
    "diagonal": DiagonalConnectivity,
    "lowrank": LowRankConnectivity,
}
ALWAYS = """lam lam_relative loss n_iter fit_seconds r2_train r2_test r2_test_unseen r2_identity
r2_blind r2_ceiling diag_mean diag_std diag_min diag_max diag_frac_near_one""".split()  # noqa: SIM905


@pytest.mark.parametrize("solver", ["newton", "lbfgs", "linear"])
@pytest.mark.parametrize("model", ["free", "diagonal", "lowrank"])
@pytest.mark.parametrize("k", [0, 2])
def test_every_model_runs_with_every_solver(model, solver, k):
    grid = {"values": [0.1, 0.01], "relative": True}
    fitted = MODELS[model](solver=solver)
    result = quick(simulate(12, 9), model=fitted, lam_grid=grid, n_components=k, cv=THREE_FOLDS)
    metrics = result.metrics
    assert set(ALWAYS) <= set(metrics)
    assert ("align_approx_2" in metrics) == (k == 2 and model != "diagonal")
    assert ("dual_gap" in metrics) == (model != "lowrank")
    assert (verdicts(result)["Symmetry"] == "imposed") == ((model, solver) != ("free", "lbfgs"))
    assert metrics["symmetry_error"] < 1e-3 if "symmetry_error" in metrics else k == 0


@pytest.mark.parametrize("model", [FreeConnectivity, LowRankConnectivity, PosteriorConnectivity])
def test_the_number_of_components_is_cross_validated(model):
    X, y, _ = planted(n_stimuli=24, n_channels=8)
    settings = {"preprocess": "none", "lam_grid": 1, "cv": THREE_FOLDS}
    assert quick(X, y, model=model(), n_components=[1, 2, 3], **settings).metrics["n_modes"] == 2


def test_held_out_data_score_each_number_of_modes():
    X, y, _ = planted(n_stimuli=60, n_channels=10, weights=(1.5, 1.2, 0.9))
    y = y + 0.2 * np.random.default_rng(1).normal(size=y.shape)
    result = quick(X, y, preprocess="none")
    m = result.metrics
    assert Totals.from_arrays(result.arrays, "pairs").r2("cut") == pytest.approx(m["r2_modes_2"])
    assert m["r2_modes_0"] == pytest.approx(m["r2_identity"])
    assert m["r2_modes_0"] < m["r2_modes_1"] < m["r2_modes_2"] < m["r2_modes_3"]
    assert m["r2_modes_3"] == pytest.approx(m["r2_test"], abs=0.01)


def test_a_lambda_given_to_the_model_is_used_unless_a_grid_is():
    data = simulate(10, 8)
    result = quick(data, model=FreeConnectivity(lam=123.0), lam_grid=None)
    assert (result.metrics["lam"], verdicts(result)["High λ"]) == (123, "not tested")
    assert quick(data, model=FreeConnectivity(lam=123.0), lam_grid=[5.0]).metrics["lam"] == 5


@pytest.mark.parametrize("model", [FreeConnectivity(), PosteriorConnectivity()], ids=str)
def test_the_pipeline_reproduces_the_run_on_raw_data(model):
    data = simulate(20, 12)
    result = quick(data, model=model)
    assert result.model.score(data.X, data.y) == pytest.approx(result.metrics["r2_train"])
    assert explain(result.model, data.X, data.y).metrics()["align_v_1"] == pytest.approx(
        result.metrics["align_v_1"]
    )


@pytest.mark.parametrize("model", [FreeConnectivity(), PosteriorConnectivity()], ids=str)
def test_the_output_may_be_responses_a_similarity_or_distances(model):
    data = simulate(20, 12)
    C = data.y @ data.y.T
    distances = C.diagonal()[:, None] + C.diagonal() - 2 * C

    def scores(outputs, kind, **settings):
        measure = "sqeuclidean" if kind == "dissimilarity" else None
        given = Dataset(data.X, outputs, output_kind=kind, output_measure=measure)
        m = quick(given, model=model, cv=THREE_FOLDS, **settings).metrics
        return [
            m.get(name, 0) for name in ("r2_test", "r2_test_anchored", "r2_ridge", "r2_strength")
        ]

    assert scores(C, "similarity") == pytest.approx(scores(data.y, "responses"), abs=1e-5)
    centred = scores(data.y, "responses", preprocess=Preprocessor("channel", adjust=True))
    assert scores(distances, "dissimilarity") == pytest.approx(centred, abs=1e-5)


@pytest.mark.parametrize("preprocess", PREPROCESSING)
@pytest.mark.parametrize("model", [PosteriorConnectivity(), MatchedConnectivity()], ids=str)
def test_responses_are_predicted_in_the_recorded_units(model, preprocess):
    X, y, _ = planted(n_stimuli=40, n_channels=6)
    y = y if preprocess == "none" else 50 * y + 200 * ("channel" in preprocess)
    result = quick(X, y, model=model, preprocess=preprocess)
    if "stimulus" in preprocess:
        assert "not in the recorded units" in " ".join(result.notes)
        assert result.metrics["r2_responses"] > 0.5
        return
    assert result.metrics["r2_responses"] > 0.99
    held_out = result.tables["predicted_responses"].iloc[:, 1:].to_numpy()
    for predicted in (held_out, result.model.predict_responses(X)):
        assert np.std(predicted - y) < 0.05 * np.std(y)
    assert result.tables["observed_responses"].iloc[:, 1:].to_numpy() == pytest.approx(y)


@pytest.mark.parametrize(
    "model", [FreeConnectivity, LowRankConnectivity, PosteriorConnectivity, MatchedConnectivity]
)
def test_a_run_builds_no_square_array_of_channels(model):
    data, free = simulate(6000, 6, n_trials=1), model is FreeConnectivity
    tracemalloc.start()
    result = quick(data, model=model(), lam_grid="fixed", cv=2, boxed=free, shuffles=int(not free))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Not even one of single bytes.
    assert peak < 6000**2
    assert result.tables["lateral_weights"].shape == (200, 201)
    assert "200 of 6,000 channels" in " ".join(result.arrays["readout_notes"])


def test_nor_do_its_figures():
    result = quick(simulate(6000, 6, n_trials=1), lam_grid="fixed", cv=2)
    result.figure("heldout_similarity")
    tracemalloc.start()
    figures = [result.figure(name) for name in result.figure_names]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(figures) > 5
    assert peak < 6000**2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cv": "odours"}, "Choose from: stimuli, groups"),
        ({"cv": {"folds": 3}}, "Choose from: name, n_splits"),
        ({"preprocess": "zscore"}, "Choose from: auto, rms, none"),
        ({"lam_grid": "wide"}, "Choose from: auto, coarse"),
        ({"n_components": 99}, "exceeds the 10 input channels"),
        ({"model": FreeConnectivity}, "Give an instance"),
        ({"model": "posterior"}, "Give an instance"),
        ({"model": FreeConnectivity(scale_target=True), "preprocess": "none"}, "scales itself"),
        ({"baselines": {"ridge": print}}, "cannot be named 'ridge'"),
        ({"animals": "average"}, "nothing to average"),
        ({"replicates": "mice"}, "uncertainty.replicates cannot be 'mice'"),
    ],
)
def test_a_bad_setting_names_its_remedy(settings, message):
    with pytest.raises(InputError, match=message):
        quick(simulate(10, 8), **settings)


def test_too_many_stimuli_or_rows_are_refused_before_any_square_array_is_built():
    X, y = np.random.default_rng(0).normal(size=(2, 5001, 3))
    tracemalloc.start()
    with pytest.raises(InputError, match="5,001 stimuli, and the limit is 5,000"):
        quick(X, y)
    with pytest.raises(InputError, match="3 trials of 1,667 stimuli make 5,001 rows"):
        quick(X.reshape(3, -1, 3), y.reshape(3, -1, 3), trials="joint")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1667**2


def test_stimuli_that_were_dropped_are_named_in_the_first_lines():
    X, y, _ = planted(n_stimuli=14, n_channels=5)
    names = [f"odour {i}" for i in range(14)]
    result = quick(pd.DataFrame(X, names), pd.DataFrame(y, names)[:-1], lam_grid="fixed")
    assert "'odour 13'" in " ".join(str(result).splitlines()[:6])


@pytest.mark.parametrize("preprocess", ["auto", "rms", "zscore_channel"])
def test_a_subclass_need_not_expose_its_parent_s_parameters(preprocess):
    class OnlyLam(FreeConnectivity):
        def __init__(self, lam="auto"):
            super().__init__(lam)

    data, settings = simulate(10, 9), {"lam_grid": "fixed", "preprocess": preprocess}
    expected = quick(data, **settings).metrics["r2_test"]
    assert quick(data, model=OnlyLam(), **settings).metrics["r2_test"] == pytest.approx(expected)
