"""A similarity or distance matrix as the input."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from connfit import (
    Dataset,
    DiagonalConnectivity,
    FreeConnectivity,
    InputError,
    MatchedConnectivity,
    PosteriorConnectivity,
    Preprocessor,
    load_run,
    simulate,
)
from tests.problems import THREE_FOLDS, quick

MODELS = [FreeConnectivity(), PosteriorConnectivity()]
DATA = simulate(30, 14)
K, C = DATA.X @ DATA.X.T, DATA.y @ DATA.y.T
MATRICES = Dataset(K, C, input_kind="similarity", output_kind="similarity")


def scores(result):
    kept = ("r2_test", "r2_train", "r2_modes", "delta_", "r2_identity", "r2_blind", "r2_ridge")
    return {
        name: value
        for name, value in result.metrics.items()
        if name.startswith(kept) and "strength" not in name and "responses" not in name
    }


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("n_channels", [8, 30, 300])
@pytest.mark.parametrize("kind", ["similarity", "dissimilarity"])
def test_responses_and_their_own_matrix_score_alike(model, n_channels, kind):
    data = simulate(n_channels, 14)
    X, y, settings = data.X, data.y, {"model": model, "cv": THREE_FOLDS}
    if kind == "similarity":
        matrix, responses = X @ X.T, quick(X, y, **settings)
    else:
        matrix = cdist(X, X, "sqeuclidean")
        responses = quick(X, y, preprocess=Preprocessor("channel", adjust=True), **settings)
    measure = "sqeuclidean" if kind == "dissimilarity" else None
    result = quick(Dataset(matrix, y, input_kind=kind, input_measure=measure), **settings)
    assert scores(result) == pytest.approx(scores(responses), abs=1e-6)
    assert np.corrcoef(
        result.model.predict_similarity(matrix).ravel(),
        responses.model.predict_similarity(X).ravel(),
    )[0, 1] == pytest.approx(1)


def test_modes_over_stimuli_are_those_of_the_responses():
    ours = quick(MATRICES, model=MODELS[1]).tables["modes_over_stimuli"]
    theirs = quick(DATA.X, DATA.y, model=MODELS[1]).tables["modes_over_stimuli"]
    for mode in ("mode_1", "mode_2"):
        assert abs(ours[mode] @ theirs[mode]) == pytest.approx(1)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_what_needs_channels_is_left_out_with_one_note(model, tmp_path):
    quick(MATRICES, model=model, shuffles=1, stability=2).save(tmp_path)
    result = load_run(tmp_path)
    assert sum("needs its channels" in note for note in result.notes) == 1
    assert not {"z_base", "diagonal", "modes"} & set(result.arrays)
    assert not {"gains", "lateral_weights", "modes_over_channels"} & set(result.tables)
    assert not [x for x in result.metrics if x.startswith(("diag", "align", "r2_strength"))]
    assert set(result.tables["claims"]["verdict"][3:]) == {"not tested"}
    assert "modes_over_stimuli" in result.figure_names
    assert "a matrix of similarities" in result.methods
    assert result.model.predict_similarity(K[:3]).shape == (3, 3)


def test_repeats_of_the_matrices_are_the_replicates():
    data = simulate(30, 14, n_trials=8)
    layers = (trials @ trials.mT for trials in (data.inputs, data.outputs))
    result = quick(Dataset(*layers, input_kind="similarity", output_kind="similarity"))
    assert "repeats" in result.texts["replicates"]
    assert set(result.tables["mechanisms"]["mechanism"]) == {"normalisation", "whitening"}


def test_a_matrix_that_no_responses_could_give_says_so():
    spoilt = K - 0.5 * np.mean(K.diagonal()) * np.eye(14)
    assert "spectrum is negative" in " ".join(quick(MATRICES.replace(inputs=spoilt)).notes)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": DiagonalConnectivity()},
        {"model": FreeConnectivity(center_output=True)},
        {"versus": MatchedConnectivity()},
        {"preprocess": "zscore_channel"},
        {"trials": "joint"},
    ],
    ids=str,
)
def test_a_setting_that_needs_channels_is_refused(settings):
    with pytest.raises(InputError, match="needs the input's channels"):
        quick(MATRICES, **settings)
