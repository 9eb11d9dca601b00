"""The models after scikit-learn's scalers, which change X and not y, and before its classifiers."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from connfit import (
    ConnectivityCV,
    ConnfitWarning,
    DiagonalConnectivity,
    FreeConnectivity,
    InputError,
    LowRankConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
)
from tests.problems import dense_loss, planted

pytestmark = pytest.mark.filterwarnings("ignore:The best λ", "ignore:A component has")
PENALISED = [
    FreeConnectivity(),
    DiagonalConnectivity(),
    LowRankConnectivity(),
    MatchedConnectivity(),
    ConnectivityCV(cv=3),
]
X, Y, _ = planted(0, 45, 6, gains=True)


def name(model):
    return type(model).__name__


@pytest.mark.parametrize("model", PENALISED, ids=name)
def test_after_a_standard_scaler_the_units_and_baseline_of_y_do_not_matter(model):
    pipeline = make_pipeline(StandardScaler(), model)
    for scoring in (None, "r2"):
        plain = cross_val_score(pipeline, X, Y, cv=3, scoring=scoring)
        assert plain.min() > 0.9
        for y in (Y / 1000, 1000 * (Y + np.arange(6))):
            scores = cross_val_score(pipeline, 20 * X + 5, y, cv=3, scoring=scoring)
            assert scores == pytest.approx(plain, abs=1e-4)


def test_the_folds_of_a_search_treat_y_as_its_final_fit_does():
    inputs = StandardScaler().fit_transform(X)
    by_default = ConnectivityCV(cv=3).fit(inputs, Y / 1000 + 1)
    by_hand = ConnectivityCV(FreeConnectivity(scale_target=True), cv=3).fit(inputs, Y - Y.mean(0))
    assert by_default.cv_results_["r2_test"] == pytest.approx(by_hand.cv_results_["r2_test"])
    assert by_default.best_score_ > 0.9


@pytest.mark.parametrize("model", [MatchedConnectivity(), ConnectivityCV(MatchedConnectivity())])
def test_each_named_channel_loses_its_own_mean(model):
    inputs = pd.DataFrame(X, columns=list("abcdef"))
    y = pd.DataFrame(Y + 10 * np.arange(6), columns=inputs.columns)[list("cabfde")]
    pipeline = make_pipeline(StandardScaler(), model).set_output(transform="pandas").fit(inputs, y)
    assert pipeline.score(inputs, y) > 0.99
    assert pipeline.predict(inputs) == pytest.approx(y.to_numpy(), abs=0.1)
    with pytest.raises(InputError, match="y has 5 channels"):
        pipeline.score(inputs, y.iloc[:, :5])


@pytest.mark.parametrize("model", PENALISED, ids=name)
def test_after_another_scaler_a_small_output_is_refused_with_a_remedy_that_works(model):
    pipeline = make_pipeline(MinMaxScaler((-1, 1)), clone(model))
    with pytest.raises(InputError, match="give the model scale_target=True"):
        pipeline.fit(X, Y / 1000)
    with pytest.warns(ConnfitWarning, match="only 0.2 times as large"):
        clone(model).fit(X, Y / 5)
    if isinstance(model, ConnectivityCV):
        pipeline[-1].set_params(estimator=FreeConnectivity(scale_target=True))
    else:
        pipeline[-1].set_params(scale_target=True)
    assert pipeline.fit(X, Y / 1000).score(X, Y / 1000) > 0.7


@pytest.mark.parametrize(
    ("inputs", "y", "setting"),
    [
        (X, Y / 2, "auto"),
        (X, 50 * Y, "auto"),
        (X, Y / 1000, False),
        (StandardScaler().fit_transform(X), Y / 1000 + 1, False),
    ],
)
def test_otherwise_y_is_fitted_as_it_is(inputs, y, setting):
    model = FreeConnectivity(scale_target=setting).fit(inputs, y)
    assert (model.target_scale_, model.target_mean_) == (1, 0)
    assert model.loss_ == pytest.approx(
        dense_loss(model.connectivity_, inputs, y @ y.T, model.lam_)
    )


def test_a_grid_search_over_stimuli_of_uneven_strength_gives_no_warning():
    rng = np.random.default_rng(0)
    y = Y * rng.lognormal(0, 0.7, size=(len(Y), 1))
    pipeline = make_pipeline(StandardScaler(), FreeConnectivity(scale_target=True))
    search = GridSearchCV(pipeline, {"freeconnectivity__lam": [1e5, 1e3, 1e1]})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        search.fit(X, y)
    assert not caught


CLASSES = np.arange(len(X)) % 3


@pytest.mark.parametrize("model", [*PENALISED, PosteriorConnectivity()], ids=name)
@pytest.mark.parametrize(
    "labels",
    [
        CLASSES,
        CLASSES * 1.0,
        CLASSES > 0,
        np.where(CLASSES > 0, 1, -1),
        np.array(list("abc"))[CLASSES],
        pd.Series(np.array(["acid", "ester"])[CLASSES % 2], dtype="category"),
    ],
    ids=["integers", "floats", "flags", "signs", "text", "categories"],
)
def test_a_pipeline_that_ends_in_a_classifier_is_refused(model, labels):
    with pytest.raises(InputError, match="FrozenEstimator"):
        make_pipeline(model, LogisticRegression()).fit(X, labels)


def test_the_labels_that_scikit_learn_requires_get_a_warning_and_counts_are_fitted():
    with pytest.warns(ConnfitWarning, match="FrozenEstimator"):
        make_pipeline(FreeConnectivity(), LogisticRegression()).fit(X, CLASSES % 2)
    assert FreeConnectivity().fit(X, CLASSES[:, None]).predict(X).shape == (len(X), 1)


def test_a_frozen_circuit_is_not_refitted_to_the_labels():
    circuit = FreeConnectivity().fit(X, Y)
    Z, labels = circuit.connectivity_, Y[:, 0] > 0
    pipeline = make_pipeline(FrozenEstimator(circuit), LogisticRegression())
    expected = cross_val_score(LogisticRegression(), X @ Z.T, labels, cv=3)
    assert cross_val_score(pipeline, X, labels, cv=3) == pytest.approx(expected)
    assert np.array_equal(circuit.connectivity_, Z)
