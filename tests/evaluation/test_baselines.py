import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, RidgeCV

from connfit import Dataset, PosteriorConnectivity, simulate
from connfit.evaluation.baselines import BASELINES, Known
from connfit.evaluation.folds import CrossValidation
from connfit.evaluation.held_out import cross_validate
from connfit.evaluation.scores import Bootstrap
from connfit.evaluation.selection import Search
from connfit.evaluation.splits import LayerArrays
from tests.problems import quick

BY_NAME = {baseline.name: baseline for baseline in BASELINES}
TRAIN = np.arange(20) % 4 > 0


def known(X, y):
    return Known(X, TRAIN, X[TRAIN], y[TRAIN] @ y[TRAIN].T, y[TRAIN])


def test_the_blind_baseline_uses_training_similarities_alone():
    C, X = np.array([[9, 1, 2], [1, 9, 3], [2, 3, 9]], dtype=float), np.ones((5, 1))
    predicted = BY_NAME["blind"].similarity(Known(X, np.arange(5) < 3, X[:3], C))
    assert predicted[3].tolist() == [1.5, 2, 2.5, 2, 2]


@pytest.mark.parametrize("n_inputs", [6, 40])
def test_ridge_is_scikit_learn_s(n_inputs):
    data = simulate(n_inputs, 20, noise=1.5)
    X, y = data.X, data.y
    alphas = np.linalg.norm(X[TRAIN], 2) ** 2 * np.logspace(-6, 1, 29)
    expected = np.where(TRAIN[:, None], y, RidgeCV(alphas).fit(X[TRAIN], y[TRAIN]).predict(X))
    assert BY_NAME["ridge"].responses(known(X, y)) == pytest.approx(expected)
    assert BY_NAME["ridge"].similarity(known(X, y)) == pytest.approx(expected @ expected.T)


def test_the_scaled_input_is_a_line_through_the_training_pairs():
    data = simulate(10, 20)
    fold, pairs = known(data.X, data.y), np.triu_indices(15, 1)
    line = np.polyfit((fold.X_train @ fold.X_train.T)[pairs], fold.C_train[pairs], 1)
    assert BY_NAME["scaled"].similarity(fold) == pytest.approx(np.polyval(line, data.X @ data.X.T))


def test_strength_is_the_leading_component_regressed_on_the_input_s_size():
    data = simulate(10, 20)
    X, y = data.X, data.y
    left, s, right = np.linalg.svd(y[TRAIN], full_matrices=False)
    sizes = np.c_[X.mean(axis=1), np.linalg.norm(X, axis=1)]
    strengths = LinearRegression().fit(sizes[TRAIN], left[:, 0] * s[0]).predict(sizes)
    strengths[TRAIN] = left[:, 0] * s[0]
    baseline = BY_NAME["strength"]
    assert baseline.similarity(known(X, y)) == pytest.approx(np.outer(strengths, strengths))
    assert baseline.responses(known(X, y)) == pytest.approx(np.outer(strengths, right[0]))


@pytest.mark.parametrize("scheme", ["channels", "trials"])
def test_where_no_stimulus_is_held_out_the_blind_baseline_is_shrunk_as_far_as_it_is_noise(scheme):
    rng, model = np.random.default_rng(0), PosteriorConnectivity()
    noise = Dataset(*rng.normal(size=(2, 5, 24, 40)))
    assert quick(noise, model=model, cv=scheme).metrics["r2_blind"] == pytest.approx(0, abs=0.02)
    tuned = rng.normal(size=(24, 2)) @ rng.normal(size=(2, 400)) + 0.01 * rng.normal(
        size=(5, 24, 400)
    )
    assert quick(Dataset(noise.inputs, tuned), model=model, cv=scheme).metrics["r2_blind"] > 0.9


def test_the_shortcuts_for_many_stimuli_keep_every_score(monkeypatch):
    def found():
        held_out = cross_validate(arrays, search, CrossValidation(), by_modes=True)
        pairs, bootstrap = held_out.totals["pairs"], Bootstrap(np.arange(30), 50, 0)
        return held_out.scores()["pairs"] | vars(
            bootstrap.difference(pairs, "model", pairs, "ridge")
        )

    arrays, search = LayerArrays.of(simulate(8, 30)), Search(PosteriorConnectivity())
    expected = found()
    monkeypatch.setattr("connfit.evaluation.baselines._MANY", 0)
    monkeypatch.setattr("connfit.evaluation.scores._LARGE", 0)
    monkeypatch.setattr("connfit.evaluation.scores._BLOCK", 7)
    assert found() == pytest.approx(expected, abs=1e-5)
