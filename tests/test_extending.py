"""A model and a baseline from one file outside the package get an honest report."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator

from connfit import (
    ConnfitWarning,
    Dataset,
    FreeConnectivity,
    InputError,
    PosteriorConnectivity,
    check_model,
    load_run,
    simulate,
)
from tests.lab import Gain, Neighbour, nearest
from tests.problems import quick, verdicts
from tests.running import SMALL, quick_run


def test_a_model_with_two_searched_parameters_and_an_asymmetric_circuit(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(24, 7))
    truth = Neighbour(0.8, 2).fit(X, None)
    trials = [layer + 1e-4 * rng.normal(size=(4, 24, 7)) for layer in (X, truth.transform(X))]
    data = Dataset(*trials, input_channels=list("abcdefg"), output_channels=list("abcdefg"))
    result = quick(data, model=Neighbour(), preprocess="none", shuffles=2)
    assert (result.metrics["fit_inhibition"], result.metrics["fit_reach"]) == (0.8, 2)
    assert len(result.tables["search"]) == 9
    assert result.metrics["r2_test"] == pytest.approx(1)
    names = result.metrics.keys() - {"align_tested"}
    assert not [name for name in names if name.startswith(("lam", "align", "diag_law"))]
    found = verdicts(result)
    assert (found["Held-out fit"], found["Symmetry"]) == ("holds", "fails")
    assert found["High λ"] == found["Modes are leading eigenvectors"] == "not tested"

    result.save(tmp_path)
    assert "Z is not symmetric" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.warns(ConnfitWarning, match="tests.lab.Neighbour"):
        stored = load_run(tmp_path)
    assert stored.model is None
    assert stored.tables["gains"]["gain"].to_numpy() == pytest.approx(
        truth.connectivity_.diagonal()
    )
    W = stored.tables["lateral_weights"].iloc[:, 1:].to_numpy()
    assert (np.eye(7) + W) @ truth.connectivity_ == pytest.approx(np.eye(7))
    assert load_run(tmp_path, [Neighbour]).model.transform(X) == pytest.approx(truth.transform(X))


def test_a_warning_of_one_s_own_source_is_kept_with_the_run(tmp_path):
    result = quick_run(tmp_path, "~data", "+data._target_=tests.lab.doubtful_recordings")
    assert result.warnings[0] == "The lamp flickered."


def test_a_baseline_of_one_s_own(tmp_path):
    result = quick_run(tmp_path, *SMALL, "+baselines.nearest._target_=tests.lab.nearest")
    m = result.metrics
    assert (
        m["r2_nearest"]
        == quick(simulate(20, 12), baselines={"nearest": nearest}).metrics["r2_nearest"]
    )
    assert m["delta_nearest_low"] < m["r2_test"] - m["r2_nearest"] < m["delta_nearest_high"]
    assert "the nearest baseline" in (tmp_path / "report.html").read_text("utf-8")
    copy = quick(simulate(20, 12), baselines={"copy": lambda known: known.X @ known.X.T}).metrics
    assert (copy["r2_copy"], copy["r2_copy_unseen"]) == (m["r2_identity"], m["r2_identity_unseen"])
    with pytest.raises(InputError, match="The baseline small predicted an array of shape"):
        quick(simulate(20, 12), baselines={"small": lambda known: known.C_train})


class Shrunk(FreeConnectivity):
    def fit(self, X, y, blocks=None):
        return super().fit(X, y / 2, blocks)


@pytest.mark.parametrize("model", [Gain(), Shrunk()], ids=["own", "subclass"])
def test_a_model_gets_no_theory_that_it_did_not_state(model):
    result = quick(simulate(10, 10), model=model, lam_grid=[100.0, 10.0], boxed=True)
    names = result.metrics.keys() - {"align_tested"}
    assert not [name for name in names if name.startswith(("align", "boxed", "fixed"))]
    assert verdicts(result)["Symmetry"] == verdicts(result)["Same solution"] == "not tested"


class Normalising(PosteriorConnectivity):
    def fit(self, X, y, blocks=None):
        return super().fit(X / 2, y, blocks)

    def predict_similarity(self, X):
        return super().predict_similarity(X / 2)


def test_a_subclass_is_not_judged_by_its_parent_s_predictions():
    result = quick(simulate(10, 10), model=Normalising())
    assert result.evidence.scope == "pairs"
    assert not {"r2_test_anchored", "r2_responses", "r2_modes_0"} & set(result.metrics)
    with pytest.raises(InputError, match="takes no blocks"):
        quick(simulate(10, 10), model=Gain(), trials="joint")


class Hollow(BaseEstimator):
    def fit(self, X, y):
        return self


class Transposed(Neighbour):
    def search_grid(self, lams):
        return {"inhibition": [0.8]}

    def transform(self, X):
        return X @ self.connectivity_


class Misnamed(Neighbour):
    def search_grid(self, lams):
        return {"lam": lams}


@pytest.mark.parametrize(
    ("model", "parts"),
    [
        (Hollow(), ["lacks predict_similarity", "lacks transform", "gives no circuit"]),
        (Transposed(), ["does not agree with transform"]),
        (Misnamed(), ["search_grid names lam"]),
    ],
)
def test_the_check_names_all_that_is_missing(model, parts):
    with pytest.raises(InputError) as refusal:
        check_model(model)
    assert [part for part in parts if part not in str(refusal.value)] == []


def test_the_check_lists_the_optional_parts():
    assert "theory, for the post's claims about its modes" in check_model(Neighbour())
