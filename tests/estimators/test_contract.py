"""What a subclass inherits of its parent's description, and what it must not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.preprocessing import FunctionTransformer

from connfit import (
    ConnectivityCV,
    DiagonalConnectivity,
    FreeConnectivity,
    LowRankConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
    simulate,
)
from connfit.estimators.contract import Capabilities, capabilities_of, fit_copy
from connfit.estimators.pipeline import CircuitPipeline
from connfit.evaluation.baselines import Baseline
from connfit.evaluation.folds import CrossValidation
from connfit.evaluation.held_out import cross_validate
from connfit.evaluation.selection import Search, default_lam_note, given_lam
from connfit.evaluation.splits import LayerArrays
from tests.lab import Gain, nearest
from tests.problems import planted, quick

X, y, _ = planted(0, 14, 6)
CLAIMS = ("theory", "predict_by_modes", "predict_anchored", "predict_responses", "advice")


def offered(model, names=(*CLAIMS, "path", "similarity_path")):
    return {name for name in names if getattr(capabilities_of(model), name)}


def delegating(parent):
    class Delegating(parent):
        def fit(self, X, y, blocks=None):
            self.n_rows_ = len(X)
            return super().fit(X, y, blocks)

        def predict_similarity(self, X, X2=None):
            return super().predict_similarity(X, X2)

    return Delegating


@pytest.mark.parametrize("parent", [FreeConnectivity, PosteriorConnectivity])
def test_a_subclass_that_changes_nothing_gets_its_parent_s_metrics(parent):
    expected, *others = (
        quick(simulate(10, 8), model=cls(), lam_grid=[100.0, 10.0], boxed=True).metrics
        for cls in (parent, type("Renamed", (parent,), {}), delegating(parent))
    )
    for metrics in others:
        assert metrics | {"fit_seconds": 0} == pytest.approx(
            expected | {"fit_seconds": 0}, abs=1e-6
        )


@pytest.mark.parametrize("parent", [DiagonalConnectivity, LowRankConnectivity, MatchedConnectivity])
def test_every_model_passes_on_its_description(parent):
    assert offered(type("Renamed", (parent,), {})()) == offered(parent())
    assert offered(fit_copy(delegating(parent)(), {}, X, X + 0.1)) == offered(parent(), CLAIMS)


class Winsorised(FreeConnectivity):
    def fit(self, X, y, blocks=None):
        return super().fit(X, np.minimum(y, 1000), blocks)


class Capped(FreeConnectivity):
    def fit(self, X, y, blocks=None):
        super().fit(X, y, blocks)
        self.gains_ = np.minimum(self.gains_, 1)
        return self


class Halved(FreeConnectivity):
    def predict_similarity(self, X, X2=None):
        return super().predict_similarity(X, X2) / 2


class Rectified(FreeConnectivity):
    def _apply(self, X):
        return np.maximum(super()._apply(X), 0)


@pytest.mark.parametrize("cls", [Winsorised, Capped, Halved, Rectified])
def test_a_subclass_that_differs_on_these_data_gets_no_claim_of_its_parent(cls):
    assert offered(cls()) == offered(fit_copy(cls(), {}, X, 2000 * y)) == set()
    assert capabilities_of(cls()).needs_channels


def test_a_subclass_that_predicts_otherwise_has_no_mode_curve():
    metrics = quick(simulate(10, 8), model=Halved(), lam_grid=10.0).metrics
    assert not [name for name in metrics if name.startswith("r2_modes")]


def test_a_subclass_keeps_what_it_states_itself():
    class Stating(Capped):
        theory = FreeConnectivity.theory

    class Described(BaseEstimator):
        def capabilities(self):
            return Capabilities(lam_power=2, needs_channels=False)

    assert offered(Stating()) == {"theory"}
    assert capabilities_of(type("Child", (Described,), {})()).lam_power == 2


def test_which_models_need_channels():
    models = [
        FreeConnectivity(), PosteriorConnectivity(), FreeConnectivity(center_output=True),
        DiagonalConnectivity(), LowRankConnectivity(), MatchedConnectivity(), Gain(),
    ]  # fmt: skip
    assert [capabilities_of(m).needs_channels for m in models] == [False] * 2 + [True] * 5


def test_a_given_lam_is_kept_although_it_equals_the_default():
    assert (given_lam(Gain()), given_lam(Gain(lam=1.0)), given_lam(Gain(lam=1))) == (None, 1, 1)
    assert quick(simulate(10, 8), model=Gain(lam=1.0), lam_grid=None).metrics["lam"] == 1
    assert "was searched" in default_lam_note(Gain())
    assert "was kept" in default_lam_note(Gain(lam=1.0))
    assert default_lam_note(Gain(lam=2.0)) is default_lam_note(FreeConnectivity()) is None


def test_a_baseline_s_name_does_not_cost_it_a_score():
    baselines = [Baseline(name, name, nearest) for name in ("nearest", "anchor", "modes_kept")]
    panel, search = LayerArrays.of(simulate(12, 8)), Search(PosteriorConnectivity())
    unseen = cross_validate(panel, search, CrossValidation(), baselines).scores()["unseen"]
    assert unseen["anchor"] == unseen["modes_kept"] == unseen["nearest"]


@pytest.mark.parametrize("step", ["passthrough", None])
def test_a_pipeline_matches_columns_in_fit_transform_and_takes_an_empty_step(step):
    inputs = pd.DataFrame(X, columns=list("abcdef"))
    outputs = (inputs * np.arange(1, 7)).iloc[:, ::-1]
    pipeline = CircuitPipeline([("preprocess", step), ("model", MatchedConnectivity(lam=1e-9))])
    assert pipeline.fit_transform(inputs, outputs) == pytest.approx(X * np.arange(1, 7))
    assert pipeline.score(inputs, outputs) == pytest.approx(1)


def test_a_pipeline_matches_columns_that_its_preprocessing_leaves_unnamed():
    inputs = pd.DataFrame(X, columns=list("abcdef"))
    steps = [("array", FunctionTransformer(np.asarray)), ("model", MatchedConnectivity(lam=1e-9))]
    assert CircuitPipeline(steps).fit_transform(inputs, inputs.iloc[:, ::-1]) == pytest.approx(X)


def test_the_search_is_found_where_stored_models_name_it():
    from connfit.estimators.search import ConnectivityCV as stored

    assert stored is ConnectivityCV
