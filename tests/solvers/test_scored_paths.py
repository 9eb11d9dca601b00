"""The shortcut by which a search gets a model's predictions, against separate fits."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score

from connfit import ConnectivityCV, DiagonalConnectivity, FreeConnectivity, LowRankConnectivity
from connfit.estimators import free
from connfit.solvers import free_primal
from tests.problems import dense_loss, planted, top_unit

pytestmark = pytest.mark.filterwarnings("ignore::connfit.errors.ConnfitWarning")
X, y, _ = planted(0, 14, 20)
y = y + 0.5 * np.random.default_rng(0).normal(size=y.shape)
LAMS = top_unit(X) * np.logspace(0, -4, 6)
SPLIT = [(np.arange(10), np.arange(10, 14))]


def curve(model, y=y):
    return ConnectivityCV(model, list(LAMS), SPLIT).fit(X, y).cv_results_["r2_test"]


def by_separate_fits(model, y=y):
    C, train = (y, y[:10, :10]) if model.target == "precomputed" else (y @ y.T, y[:10])
    pairs, scores = np.triu(np.ones((14, 14), dtype=bool), 1) & (np.arange(14) >= 10), []
    for lam in LAMS:
        fit = clone(model).set_params(lam=lam).fit(X[:10], train)
        observed = fit.target_scale_ * C[pairs]
        error = np.mean((fit.predict_similarity(X)[pairs] - observed) ** 2)
        scores.append(1 - error / observed.var())
    return scores


@pytest.mark.parametrize(
    ("model", "accuracy"),
    [
        (FreeConnectivity(), 1e-5),
        (FreeConnectivity(scale_target=True), 1e-5),
        (FreeConnectivity(solver="linear"), 1e-9),
        (FreeConnectivity(center_output=True), 1e-5),
        (DiagonalConnectivity(), 5e-4),
        (DiagonalConnectivity(inhibition_only=True), 5e-4),
        (LowRankConnectivity(tol=1e-7), 1e-6),
        (LowRankConnectivity(), 0.02),
    ],
)
def test_a_search_scores_as_separate_fits_do(model, accuracy):
    assert curve(model) == pytest.approx(by_separate_fits(model), abs=accuracy)


def test_the_early_stop_for_large_free_fits_keeps_the_scores(monkeypatch):
    monkeypatch.setattr(free, "LARGE_RANK", 0)
    assert curve(FreeConnectivity()) == pytest.approx(
        by_separate_fits(FreeConnectivity()), abs=5e-4
    )


def trials(n_trials=4, n_stimuli=26):
    """So many trials that their inputs together have a large rank."""
    rng = np.random.default_rng(0)
    inputs, outputs, _ = planted(0, n_stimuli + 6, 120)
    noisy = [
        np.vstack(
            [layer[:n_stimuli] + 0.4 * rng.normal(size=(n_stimuli, 120)) for _ in range(n_trials)]
        )
        for layer in (inputs, outputs)
    ]
    return *noisy, np.repeat(np.arange(n_trials), n_stimuli), (inputs, outputs)


@pytest.mark.parametrize("gives_up", [False, True])
def test_the_quick_path_over_many_trials_scores_as_certified_fits_do(gives_up, monkeypatch):
    inputs, outputs, blocks, (new, truth) = trials()
    lams = top_unit(inputs) / 16 * np.logspace(0, -3, 5)
    if gives_up:
        monkeypatch.setattr(free_primal, "_SMALLEST_FLOAT32_LAM", 0.02)
    held_out = np.triu(np.ones((32, 32), dtype=bool), 1) & (np.arange(32) >= 26)

    def score(predicted):
        return r2_score((truth @ truth.T)[held_out], predicted[held_out])

    path = FreeConnectivity().capabilities().similarity_path(inputs, outputs, lams, blocks, new)
    for lam, predicted in zip(lams, path, strict=True):
        fit = FreeConnectivity(lam).fit(inputs, outputs, blocks)
        assert fit.dual_gap_ <= 1e-10
        assert score(predicted) == pytest.approx(score(fit.predict_similarity(new)), abs=1e-3)


def test_a_large_fit_on_a_path_is_looser_unless_tol_is_set():
    inputs, outputs, blocks, _ = trials()
    for tol, gap in ((None, 1e-6), (1e-11, 1e-11)):
        (fit,) = FreeConnectivity(tol=tol).path(inputs, outputs, [1e4], blocks)
        losses = [
            dense_loss(fit.connectivity_, inputs[rows], outputs[rows] @ outputs[rows].T, 1e4)
            for rows in (blocks == block for block in range(4))
        ]
        assert fit.dual_gap_ <= gap
        assert fit.loss_ == pytest.approx(np.mean(losses))


def test_a_path_goes_on_where_the_dual_solver_gives_up(monkeypatch):
    solve_dual = free.solve_dual

    def giving_up(problem, lam, *arguments):
        return solve_dual(problem, lam, *arguments) if lam > 0.1 else None

    monkeypatch.setattr(free, "solve_dual", giving_up)
    model, C = FreeConnectivity(target="precomputed"), y @ y.T - 30 * np.eye(14)
    assert curve(model, C) == pytest.approx(by_separate_fits(model, C), abs=1e-4)


def test_a_subclass_that_predicts_otherwise_is_scored_by_its_own_predictions():
    class Halved(FreeConnectivity):
        def predict_similarity(self, X, X2=None):
            return super().predict_similarity(X, X2) / 2

    assert curve(Halved()) == pytest.approx(by_separate_fits(Halved()), abs=1e-4)


def test_a_fold_that_runs_out_of_steps_says_so():
    model = DiagonalConnectivity(max_iter=1)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        list(model.capabilities().similarity_path(X, y, LAMS, None, X))
