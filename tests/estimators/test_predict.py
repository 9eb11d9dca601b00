"""Predicting the output's responses: by each model, by a search, and by a stored pipeline."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ortho_group
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.preprocessing import FunctionTransformer

from connfit import (
    ConnectivityCV,
    ConnfitWarning,
    Dataset,
    DiagonalConnectivity,
    FreeConnectivity,
    InputError,
    LowRankConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
    load_model,
)
from connfit.estimators import similarity_loss
from connfit.estimators.pipeline import CircuitPipeline
from tests.lab import Gain
from tests.problems import planted, quick, random_pair

pytestmark = pytest.mark.filterwarnings("ignore:The best λ", "ignore:A component has")
STORED = Path(__file__).parents[1] / "stored"
ROTATING = [
    FreeConnectivity(),
    FreeConnectivity(solver="lbfgs"),
    FreeConnectivity(center_output=True),
    DiagonalConnectivity(),
    LowRankConnectivity(),
]


def recorded(n_stimuli=40):
    """A planted circuit's output, as 11 other channels would record it in other units."""
    X, outputs, _ = planted(0, n_stimuli, 6)
    return X, 50 * outputs @ ortho_group.rvs(11, random_state=0)[:6]


@pytest.mark.parametrize("shape", [(9, 14, 11), (20, 5, 8), (20, 8, 3), (4, 30, 40)])
@pytest.mark.parametrize("model", ROTATING, ids=str)
def test_the_prediction_is_the_dense_procrustes_rotation_of_the_circuit(model, shape):
    X, y = random_pair(0, *shape)
    new = random_pair(1, *shape)[0]
    model = clone(model).set_params(scale_target=True).fit(X, 7 * y)
    left, s, right = np.linalg.svd(model.transform(X).T @ y, full_matrices=False)
    rotation = left[:, s > 1e-9 * s[0]] @ right[s > 1e-9 * s[0]]
    units = np.linalg.norm(7 * y) / np.linalg.norm(X)
    assert model.predict(new) == pytest.approx(units * model.transform(new) @ rotation, abs=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        FreeConnectivity(1.0, scale_target=True),
        LowRankConnectivity(1.0, scale_target=True),
        PosteriorConnectivity(),
        ConnectivityCV(FreeConnectivity(scale_target=True), cv=3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_planted_output_is_predicted_for_new_stimuli_and_noise_is_not(model):
    X, y = recorded()
    assert r2_score(y, cross_val_predict(model, X, y, cv=3)) > 0.99
    noise = np.random.default_rng(1).permutation(y)
    assert cross_val_score(model, X, noise, cv=3, scoring="r2").max() < 0


def test_each_fit_of_a_path_predicts_and_only_a_prediction_costs_a_rotation(monkeypatch):
    X, y = random_pair()
    for fit in DiagonalConnectivity().path(X, y, [100.0, 10.0]):
        single = DiagonalConnectivity(fit.lam).fit(X, y)
        assert fit.predict(X) == pytest.approx(single.predict(X), abs=1e-4)
    sizes, solve = [], similarity_loss.solve_read_out
    monkeypatch.setattr(
        similarity_loss, "solve_read_out", lambda T, Y: sizes.append(len(T)) or solve(T, Y)
    )
    search = ConnectivityCV(cv=3).fit(X, y)
    assert sizes == []
    assert np.array_equal(search.predict(X), search.predict(X))
    assert sizes == [len(X)]


def test_a_model_neither_follows_a_change_to_y_nor_stores_it():
    X, y = random_pair(0, 300, 3, 4)
    expected, model = FreeConnectivity().fit(X, y).predict(X), FreeConnectivity().fit(X, y)
    y[:] = 0
    stored = pickle.dumps(model)
    assert len(stored) < y.nbytes / 4
    assert np.array_equal(pickle.loads(stored).predict(X), expected)


def test_the_rotation_is_fitted_to_the_rows_of_all_blocks():
    X, y = random_pair(0, 12, 20, 15)
    model = FreeConnectivity().fit(X, y, blocks=[0, 1, 1] * 4)
    left, _, right = np.linalg.svd(model.transform(X).T @ y)
    assert model.predict(X) == pytest.approx(model.transform(X) @ left[:, :12] @ right[:12])


def test_the_free_model_stores_no_second_array_as_wide_as_its_input():
    X, y = random_pair(0, 8, 5000, 20)
    assert len(pickle.dumps(FreeConnectivity(scale_target=True).fit(X, y))) < 1.05 * X.nbytes


def test_a_vector_is_predicted_as_a_vector():
    X, y = random_pair(0, 12, 3)
    as_column = FreeConnectivity().fit(X, y[:, :1]).predict(X)
    assert FreeConnectivity().fit(X, y[:, 0]).predict(X).tolist() == as_column[:, 0].tolist()


@pytest.mark.parametrize(
    "model",
    [
        MatchedConnectivity(lam=1e-9),
        ConnectivityCV(MatchedConnectivity(), [1e-9], KFold(2)),
        CircuitPipeline(
            [("array", FunctionTransformer(np.asarray)), ("model", MatchedConnectivity(lam=1e-9))]
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_matched_channels_are_predicted_in_the_order_of_y(model):
    X = pd.DataFrame(random_pair(0, 12, 4)[0], columns=list("abcd"))
    y = (X * [1, 2, 3, 4])[list("cabd")]
    assert model.fit(X, y).predict(X) == pytest.approx(y.to_numpy())


def test_only_a_model_of_responses_offers_to_predict():
    for model in (FreeConnectivity(target="precomputed"), Gain()):
        for wrapped in (model, ConnectivityCV(model), CircuitPipeline([("model", model)])):
            assert not hasattr(wrapped, "predict")
    with pytest.raises(NotFittedError):
        ConnectivityCV().predict(np.ones((2, 2)))


@pytest.mark.parametrize("preprocess", ["rms", {"center": "channel"}], ids=["rms", "centred"])
def test_a_run_s_model_predicts_in_the_recorded_units_also_when_stored(preprocess, tmp_path):
    X, y = recorded(24)
    y += 300 * (preprocess != "rms")
    result = quick(Dataset(X[:20] / 9, y[:20]), preprocess=preprocess, lam_grid=0.01)
    assert result.model.predict(X[20:] / 9) == pytest.approx(y[20:], abs=0.5)
    result.save(tmp_path, figures=False)
    assert load_model(tmp_path).predict(X / 9) == pytest.approx(result.model.predict(X / 9))


def test_a_model_of_an_earlier_release_says_what_it_cannot_do():
    X = np.load(STORED / "format1" / "inputs.npy")
    stored = load_model(STORED / "format1" / "free")
    for pipeline in (stored, pickle.loads(pickle.dumps(stored))):
        with pytest.warns(ConnfitWarning, match="stored before connfit 0.4"):
            assert np.array_equal(pipeline.predict(X), pipeline.transform(X))
        with pytest.raises(InputError, match="Fit it again"):
            pipeline[-1].predict(X)
    assert stored.fit(X, X[:, :3] ** 2).predict(X).shape == (len(X), 3)
