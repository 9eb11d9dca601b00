import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut

from connfit import (
    ConnectivityCV,
    ConnfitWarning,
    Dataset,
    FreeConnectivity,
    InputError,
    LowRankConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
)
from connfit.evaluation.selection import choose_lam
from connfit.solvers import subspace
from tests.problems import planted, quick, random_pair

pytestmark = pytest.mark.filterwarnings("ignore::connfit.errors.ConnfitWarning")
GROUPS = np.arange(12) // 3


@pytest.mark.parametrize("cv", [KFold(3), LeaveOneOut(), GroupKFold(4)], ids=str)
@pytest.mark.parametrize("target", ["responses", "precomputed"])
def test_the_curve_is_the_pooled_score_of_separate_fits(cv, target):
    X, y = random_pair(1, 12)
    C, groups = y @ y.T, GROUPS if isinstance(cv, GroupKFold) else None
    search = ConnectivityCV(FreeConnectivity(target=target), [1e4, 1e2], cv)
    search.fit(X, y if target == "responses" else C, groups=groups)
    for lam, score in zip(search.cv_results_["lam"], search.cv_results_["r2_test"], strict=True):
        seen = []
        for train, test in cv.split(X, y, groups):
            P = FreeConnectivity(lam).fit(X[train], y[train]).predict_similarity(X)
            seen += [
                (C[i, j], P[i, j]) for i in range(12) for j in range(i) if i in test or j in test
            ]
        observed, predicted = np.transpose(seen)
        assert score == pytest.approx(
            1 - np.mean((observed - predicted) ** 2) / observed.var(), abs=1e-4
        )


def test_an_unrelated_similarity_matrix_scores_nothing():
    X, y = random_pair(2, 30, 60)
    assert ConnectivityCV(FreeConnectivity(target="precomputed")).fit(X, y @ y.T).best_score_ < 0.05


def test_each_fold_is_factorised_once(monkeypatch):
    calls, factorise = [], subspace.factorise
    monkeypatch.setattr(subspace, "factorise", lambda X: calls.append(len(X)) or factorise(X))
    ConnectivityCV(lams=[1e4, 1e3, 1e2], cv=3).fit(*random_pair(0, 12))
    assert calls == [8, 8, 8, 12]


def test_the_number_of_components_is_chosen():
    X, y, _ = planted(n_stimuli=24, n_channels=10)
    search = ConnectivityCV(
        LowRankConnectivity(), [10.0, 1.0], cv=3, n_components_grid=range(4)
    ).fit(X, y)
    assert search.best_estimator_.n_components == 2


def test_a_stimulus_leaves_every_block_at_once():
    X, y = random_pair(3, 12)
    once = ConnectivityCV(lams=[1e3, 1e2], cv=3).fit(X, y)
    twice = ConnectivityCV(lams=[1e3, 1e2], cv=3).fit(
        np.tile(X, (2, 1)), np.tile(y, (2, 1)), blocks=np.repeat([0, 1], 12)
    )
    assert twice.cv_results_["r2_test"] == pytest.approx(once.cv_results_["r2_test"], abs=1e-4)


def test_an_edge_is_told_from_a_plateau():
    lams = 10.0 ** np.arange(4, -1, -1)
    assert choose_lam(lams, np.array([0, 0.3, 0.5, 0.4, 0.1])) == (2, "interior")
    assert choose_lam(lams, np.array([0, 0.3, 0.5, 0.5002, 0.5003])) == (2, "plateau")
    assert choose_lam(lams, np.array([0, 0.1, 0.2, 0.3, 0.4])) == (4, "lower edge")
    with pytest.warns(ConnfitWarning, match="lower edge"):
        ConnectivityCV(lams=[1e6, 1e5]).fit(*planted()[:2])


class Doubled(FreeConnectivity):
    def fit(self, X, y, blocks=None):
        return super().fit(X, 2 * y, blocks)


def test_a_subclass_with_its_own_fit_is_not_scored_by_its_parent_s_path():
    X, y, _ = planted()
    assert ConnectivityCV(FreeConnectivity(), [10.0]).fit(X, y).best_score_ > 0.3
    predictions = []
    for train, test in KFold(2).split(X):
        held = np.isin(np.arange(20), test)
        pairs = np.triu(held[:, None] | held, 1)
        P = FreeConnectivity(10.0).fit(X[train], 2 * y[train]).predict_similarity(X)
        predictions += zip((y @ y.T)[pairs], P[pairs], strict=True)
    observed, predicted = np.transpose(predictions)
    assert ConnectivityCV(Doubled(), [10.0], KFold(2)).fit(X, y).best_score_ == pytest.approx(
        1 - np.mean((observed - predicted) ** 2) / observed.var()
    )


class Brittle(FreeConnectivity):
    def predict_similarity(self, X):
        return super().predict_similarity(X) * (np.nan if self.lam > 500 else 1)


def test_a_score_that_is_not_a_number_never_wins():
    X, y, _ = planted()
    with pytest.warns(ConnfitWarning, match="NaN or infinity at 2 of the 4"):
        search = ConnectivityCV(Brittle(), [1e4, 1e3, 1e2, 10]).fit(X, y)
    assert search.lam_ == ConnectivityCV(lams=[1e2, 10]).fit(X, y).lam_
    with pytest.raises(InputError, match="at every point"):
        ConnectivityCV(Brittle(), [1e4, 1e3]).fit(X, y)


@pytest.mark.parametrize(
    "cv", [KFold(3), [(np.arange(4, 12), np.arange(4))]], ids=["kfold", "list"]
)
def test_folds_that_split_a_group_are_refused(cv):
    with pytest.raises(InputError, match="group 1 on both sides"):
        ConnectivityCV(cv=cv).fit(*random_pair(0, 12), groups=GROUPS)


def test_any_parameter_can_be_searched_and_a_model_needs_no_lambda():
    X, y, _ = planted(n_stimuli=30, n_channels=6)
    strong = X * np.random.default_rng(0).lognormal(size=(30, 1))
    grid = {"compression": [0, 0.5, 1]}
    y /= np.linalg.norm(X, axis=1, keepdims=True)
    search = ConnectivityCV(PosteriorConnectivity(), param_grid=grid).fit(strong, y)
    assert search.best_params_ == {"compression": 1}
    assert list(search.cv_results_["compression"]) == [0, 0.5, 1]
    assert search.predict_responses(strong) == pytest.approx(y, abs=0.01)
    with pytest.raises(InputError, match="Choose from: compression"):
        ConnectivityCV(PosteriorConnectivity(), param_grid={"q": [0]}).fit(X, y)


def test_a_matched_model_is_chosen_by_its_responses_with_channels_taken_by_name():
    X = pd.DataFrame(random_pair(0, 20, 4)[0], columns=list("abcd"))
    y = X.rename(columns={"a": "b", "b": "a"})
    search = ConnectivityCV(MatchedConnectivity()).fit(X, y)
    assert search.best_score_ == pytest.approx(max(search.cv_results_["r2_responses"]), abs=1e-3)
    assert search.predict_responses(X) == pytest.approx(y[list("abcd")].to_numpy(), abs=0.1)


def test_a_search_stored_without_a_later_parameter_still_clones():
    search = ConnectivityCV()
    del search.param_grid
    assert search.get_params()["param_grid"] is None


@pytest.mark.parametrize("groups", [None, np.repeat(list("fbdaec"), 3)], ids=["stimuli", "groups"])
@pytest.mark.parametrize("seed", [0, 3])
def test_a_number_of_folds_gives_the_curve_of_a_run(seed, groups):
    X, y, _ = planted(0, 18, 6)
    y += np.random.default_rng(0).normal(size=y.shape)
    lams = [1e3, 1e2, 1e1]
    cv = {"name": "stimuli" if groups is None else "groups", "n_splits": 4}
    data = Dataset(X, y, stimulus_groups=groups)
    run = quick(data, preprocess="none", lam_grid=lams, cv=cv, seed=seed)
    search = ConnectivityCV(lams=lams, cv=4, random_state=seed).fit(X, y, groups=groups)
    assert search.cv_results_["r2_test"] == pytest.approx(run.tables["search"]["cv_r2"].to_numpy())


@pytest.mark.parametrize("params", [{"cv": 1}, {"cv": True}, {"random_state": None}], ids=str)
def test_bad_folds_are_refused(params):
    with pytest.raises(InputError, match="must be a whole number"):
        ConnectivityCV(**params).fit(*random_pair())


def test_too_few_stimuli_for_the_folds():
    with pytest.raises(InputError, match="too few stimuli for the folds"):
        ConnectivityCV(cv=5).fit(*random_pair(0, 4))
