import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut

from connfit import (
    ConnectivityCV,
    ConnfitWarning,
    FreeConnectivity,
    InputError,
    LowRankConnectivity,
)
from connfit.evaluation.lam_grid import choose
from connfit.solvers import subspace
from tests.problems import planted, random_pair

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
    assert choose(lams, np.array([0, 0.3, 0.5, 0.4, 0.1])) == (2, "interior")
    assert choose(lams, np.array([0, 0.3, 0.5, 0.5002, 0.5003])) == (2, "plateau")
    assert choose(lams, np.array([0, 0.1, 0.2, 0.3, 0.4])) == (4, "lower edge")
    with pytest.warns(ConnfitWarning, match="lower edge"):
        ConnectivityCV(lams=[1e6, 1e5]).fit(*planted()[:2])


def test_too_few_stimuli_for_the_folds():
    with pytest.raises(InputError, match="too few stimuli for the folds"):
        ConnectivityCV(cv=5).fit(*random_pair(0, 4))
