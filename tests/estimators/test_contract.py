"""What a subclass inherits of its parent's description, and what it must not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.preprocessing import FunctionTransformer

from connfit import (
    Capabilities,
    ConnectivityCV,
    DiagonalConnectivity,
    FreeConnectivity,
    LowRankConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
    simulate,
)
from connfit.estimators.contract import capabilities_of
from connfit.estimators.pipeline import CircuitPipeline
from tests.lab import Gain, nearest
from tests.problems import planted, quick

pytestmark = pytest.mark.filterwarnings("ignore::connfit.errors.ConnfitWarning")
X, y, _ = planted(0, 14, 6)
CLAIMS = (
    "theory",
    "predict_by_modes",
    "predict_anchored",
    "predict_responses",
    "advice",
    "description",
)


def offered(model, names=(*CLAIMS, "path", "similarity_path")):
    return {name for name in names if getattr(capabilities_of(model), name)}


def delegating(parent):
    class Delegating(parent):
        fits_like_parent = True

        def fit(self, X, y, blocks=None):
            self.n_rows_ = len(X)
            return super().fit(X, y, blocks)

        def predict_similarity(self, X, X2=None):
            return super().predict_similarity(X, X2)

    return Delegating


@pytest.mark.parametrize("parent", [FreeConnectivity, PosteriorConnectivity])
def test_a_subclass_that_declares_no_change_gets_its_parent_s_metrics(parent):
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
    assert offered(delegating(parent)()) == offered(parent(), CLAIMS)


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


class Undeclared(delegating(FreeConnectivity)):
    def fit(self, X, y, blocks=None):
        return super().fit(X, y / 2, blocks)


@pytest.mark.parametrize("cls", [Winsorised, Capped, Halved, Rectified, Undeclared])
def test_a_subclass_with_other_behaviour_gets_no_claim_of_its_parent(cls):
    assert offered(cls()) == set()
    assert capabilities_of(cls()).needs_channels


@pytest.mark.parametrize("parent", [FreeConnectivity, LowRankConnectivity, MatchedConnectivity])
def test_no_declaration_lets_a_search_bypass_a_subclass_s_fit(parent):
    fitted_lams = []

    class Logging(parent):
        fits_like_parent = True

        def fit(self, X, y, blocks=None):
            fitted_lams.append(self.lam)
            return super().fit(X, y, blocks)

        def capabilities(self):
            return super().capabilities()

    search = ConnectivityCV(Logging(), [1e3, 1e1, 1e-1], cv=2).fit(X, y)
    assert fitted_lams == [1e3, 1e1, 1e-1] * 2 + [search.lam_]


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


def test_a_lam_is_kept_unless_it_equals_the_class_s_default():
    kept = quick(simulate(10, 8), model=Gain(lam=2.0), lam_grid=None)
    assert kept.metrics["lam"] == 2
    assert "search" not in kept.tables
    for model in (Gain(), Gain(lam=1)):
        searched = quick(simulate(10, 8), model=model, lam_grid=None)
        assert len(searched.tables["search"]) > 1
        assert [note for note in searched.notes if "pass lam_grid=1" in note]


def test_a_baseline_s_name_does_not_cost_it_a_score():
    baselines = {"nearest": nearest, "anchor": nearest}
    metrics = quick(simulate(12, 8), model=PosteriorConnectivity(), baselines=baselines).metrics
    assert metrics["r2_anchor_unseen"] == metrics["r2_nearest_unseen"]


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
