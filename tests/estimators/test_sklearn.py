import doctest

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from connfit import (
    ConnectivityCV,
    DiagonalConnectivity,
    FreeConnectivity,
    LowRankConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
    Preprocessor,
    check_model,
)
from tests.problems import planted

MODELS = [FreeConnectivity(), DiagonalConnectivity(), LowRankConnectivity()]
SEARCH = ConnectivityCV(FreeConnectivity(), cv=2)
OTHER_SOLVERS = [type(m)(solver=solver) for m in MODELS for solver in ("linear", "lbfgs")]
MODELS.append(PosteriorConnectivity())

pytestmark = pytest.mark.filterwarnings("ignore::connfit.errors.ConnfitWarning")


@estimator_checks.parametrize_with_checks([*MODELS, SEARCH, *OTHER_SOLVERS])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", [*MODELS, SEARCH], ids=lambda e: type(e).__name__)
@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
    ],
)
def test_feature_names_and_set_output(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


@pytest.mark.parametrize("model", [FreeConnectivity, DiagonalConnectivity, LowRankConnectivity])
def test_grid_search_over_a_pipeline_of_data_frames(model):
    X, y, _ = planted(n_stimuli=30, n_channels=8, gains=model is DiagonalConnectivity)
    X = pd.DataFrame(X, columns=list("abcdefgh"))
    pipeline = make_pipeline(StandardScaler(with_mean=False), model(scale_target=True))
    key = f"{model.__name__.lower()}__lam"
    search = GridSearchCV(pipeline.set_output(transform="pandas"), {key: [1e9, 10.0]}, cv=3)
    search.fit(X, pd.DataFrame(1e3 * y))
    assert search.best_params_ == {key: 10.0}
    assert search.best_score_ > 0.8
    assert list(search.transform(X).columns) == list(X.columns)


def test_nested_cross_validation_scores_a_planted_circuit_highly():
    X, y, _ = planted(n_stimuli=30, n_channels=8)
    assert np.min(cross_val_score(ConnectivityCV(cv=3), X, y, cv=3)) > 0.99


@pytest.mark.parametrize("model", [*MODELS, SEARCH], ids=lambda e: type(e).__name__)
def test_a_pipeline_scores_alike_under_any_global_setting(model):
    X, y, _ = planted(n_stimuli=18, n_channels=5)
    pipeline = make_pipeline(Preprocessor(rms=False), model)
    plain = cross_val_score(pipeline, X, y, cv=2)
    with config_context(enable_metadata_routing=True, transform_output="pandas"):
        assert cross_val_score(pipeline, X, y, cv=2, error_score="raise") == pytest.approx(plain)


def test_a_stimulus_of_no_weight_is_not_scored():
    X, y, _ = planted()
    model = FreeConnectivity().fit(X, y)
    assert model.score(X, y, np.arange(20) < 9) == pytest.approx(model.score(X[:9], y[:9]))


@pytest.mark.parametrize("model", MODELS, ids=lambda e: type(e).__name__)
def test_the_models_meet_their_own_contract(model):
    assert not [part for part in check_model(model) if part.startswith(("theory", "a target"))]


@pytest.mark.parametrize("cls", [*map(type, MODELS), MatchedConnectivity, ConnectivityCV])
def test_the_docstring_names_every_parameter_and_its_example_runs(cls):
    assert not [name for name in cls().get_params() if f"{name}: " not in cls.__doc__]
    names = {"np": np, cls.__name__: cls, "FreeConnectivity": FreeConnectivity}
    example = doctest.DocTestParser().get_doctest(cls.__doc__, names, cls.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)


def test_row_sliced_similarity_is_refused_and_names_the_way_out():
    X, y, _ = planted()
    with pytest.raises(ValueError, match="ConnectivityCV"):
        cross_val_score(FreeConnectivity(target="precomputed"), X, y @ y.T, error_score="raise")
