"""A scikit-learn pipeline, or a search, as the model of an analysis."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from connfit import (
    ConnectivityCV,
    FreeConnectivity,
    InputError,
    LowRankConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
    Preprocessor,
    load_run,
)
from tests.problems import planted, quick

X, Y, _ = planted(n_stimuli=18, n_channels=6)
FOLDS = {"n_splits": 3}


def without_time(result):
    return result.metrics | {"fit_seconds": 0}


def test_a_pipeline_that_ends_in_a_search_is_the_settings_that_it_stands_for():
    search = ConnectivityCV(LowRankConnectivity(), lams=[100, 1], cv=2, n_components_grid=[1, 2])
    as_pipeline = quick(X, Y, model=make_pipeline(Preprocessor(), search), lam_grid=None, cv=FOLDS)
    as_settings = quick(
        X,
        Y,
        model=LowRankConnectivity(),
        preprocess="rms",
        lam_grid=[100, 1],
        n_components=[1, 2],
        cv=FOLDS | {"n_inner": 2},
    )
    assert without_time(as_pipeline) == without_time(as_settings)
    assert as_pipeline.config == as_settings.config


def test_a_search_s_other_parameters_are_searched():
    search = ConnectivityCV(PosteriorConnectivity(), cv=2, param_grid={"compression": [1.0, 0.0]})
    result = quick(X, Y, model=search, cv=FOLDS)
    assert list(result.tables["search"]["compression"]) == [1, 0]
    assert result.metrics["fit_compression"] == 0


def test_earlier_steps_are_fitted_to_training_stimuli_alone():
    seen = []

    class Watched(StandardScaler):
        def fit(self, X, y=None):
            seen.append(len(X))
            return super().fit(X, y)

    quick(X, Y, model=make_pipeline(Watched(), PosteriorConnectivity()), cv=FOLDS)
    # Before and after the three folds, all 18 stimuli serve fits that score nothing.
    assert "12 12 12" in " ".join(map(str, seen))
    assert set(seen) == {12, 18}


def test_a_function_of_each_value_is_the_same_as_applying_it_first():
    pipeline = make_pipeline(FunctionTransformer(np.tanh), ConnectivityCV())
    inside, before = quick(X, Y, model=pipeline, cv=FOLDS), quick(np.tanh(X), Y, cv=FOLDS)
    assert inside.metrics["r2_test"] == pytest.approx(before.metrics["r2_test"])
    pd.testing.assert_frame_equal(inside.tables["gains"], before.tables["gains"])


def test_the_stored_model_has_the_steps_and_takes_channels_by_name(tmp_path):
    frame = pd.DataFrame(X * np.arange(1, 7), columns=list("abcdef"))
    pipeline = make_pipeline(StandardScaler(with_mean=False), ConnectivityCV())
    result = quick(frame, pd.DataFrame(Y), model=pipeline, cv=FOLDS).save(tmp_path, figures=False)
    assert list(result.tables["gains"]["channel"]) == list("abcdef")
    assert result.config["preprocess"]["steps"] == ["StandardScaler(with_mean=False)"]
    stored = load_run(tmp_path).model
    assert stored.score(frame.iloc[:, ::-1], Y) == pytest.approx(result.metrics["r2_train"])


@pytest.mark.parametrize("n_components", [4, 6])
def test_a_step_that_mixes_channels_leaves_out_what_needs_them(n_components, tmp_path):
    result = quick(X, Y, model=make_pipeline(PCA(n_components), ConnectivityCV()), cv=FOLDS)
    assert not {"gains", "lateral_weights", "modes_over_channels"} & set(result.tables)
    assert "modes_over_stimuli" in result.tables
    assert "mix or drop" in " ".join(result.notes)
    assert result.save(tmp_path, figures=False).model.predict_similarity(X).shape == (18, 18)


@pytest.mark.parametrize(
    ("steps", "settings", "message"),
    [
        ([ConnectivityCV(lams=[1])], {}, "lam_grid is given twice"),
        ([Preprocessor(), FreeConnectivity()], {"preprocess": "none"}, "preprocess is given twice"),
        ([ConnectivityCV(cv=LeaveOneOut())], {}, "cannot use ConnectivityCV's LeaveOneOut"),
        ([Preprocessor(adjust=True), PCA(), FreeConnectivity()], {}, "just before the model"),
        ([PCA(), MatchedConnectivity()], {}, "mix or drop them"),
        ([FunctionTransformer(np.log), FreeConnectivity()], {}, "NaN or infinity"),
        ([StandardScaler(), PCA()], {}, "PCA lacks predict_similarity"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_what_an_analysis_cannot_follow_is_refused(steps, settings, message):
    with pytest.raises(InputError, match=message):
        quick(X, Y, model=make_pipeline(*steps), **settings)
