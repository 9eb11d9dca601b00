"""preprocess=auto: the input with its compression, gain and constant fitted to the output."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from connfit import (
    ConnectivityCV,
    Dataset,
    DiagonalConnectivity,
    FreeConnectivity,
    LowRankConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
    Preprocessor,
    decompose,
    explain,
    load_pashkovski2020,
    load_run,
)
from connfit.circuit.factored import stored_circuit
from tests.lab import Gain
from tests.problems import THREE_FOLDS, quick

ADJUSTED_MODELS = [FreeConnectivity(), DiagonalConnectivity(), LowRankConnectivity()]
N_CHANNELS = 8


def compressed_layers(n_stimuli=24, seed=0):
    """An output that compresses strong stimuli, has one mode, and adds a shared response."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_stimuli, N_CHANNELS)) * rng.lognormal(0, 0.8, (n_stimuli, 1))
    compressed = X / np.linalg.norm(X, axis=1, keepdims=True) ** 0.7
    compressed[:, 0] *= 2
    y = np.column_stack([compressed, np.full(n_stimuli, 1.5)])
    return 3 * X, 40 * (y + 0.02 * rng.normal(size=y.shape))


X, Y = compressed_layers()


def test_the_adjustment_finds_a_planted_compression_gain_and_constant():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(40, 10)) * rng.lognormal(0, 0.7, (40, 1))
    inputs /= np.sqrt(np.mean(inputs**2))
    sizes = np.linalg.norm(inputs, axis=1, keepdims=True) / np.sqrt(10)
    features = np.column_stack([3 * inputs * sizes**-0.6, np.full(40, 5.0)])
    outputs = (features @ rng.normal(size=(11, 4000)) + rng.normal(size=(40, 4000))) / np.sqrt(4000)
    step = Preprocessor(adjust=True).fit(7 * inputs, outputs)
    assert (step.gain_, step.compression_, step.constant_) == pytest.approx((3, 0.6, 5), rel=0.05)
    assert step.transform(7 * inputs) == pytest.approx(features, rel=0.1)
    from_matrix = Preprocessor(adjust=True, target="precomputed").fit(inputs, outputs @ outputs.T)
    assert from_matrix.transform(inputs) == pytest.approx(step.transform(7 * inputs), rel=1e-4)


def test_it_works_as_a_step_of_a_pipeline_in_any_units():
    new_X, new_y = compressed_layers(seed=1)
    pipeline = make_pipeline(Preprocessor(adjust=True), ConnectivityCV())
    scores = [clone(pipeline).fit(X, unit * Y).score(new_X, unit * new_y) for unit in (1, 1e-4)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
    assert scores[0] > 0.95
    assert decompose(pipeline.fit(X, Y)).modes.shape == (2, N_CHANNELS)


def test_it_is_the_default_and_changes_neither_the_target_nor_the_baselines():
    auto, rms = quick(X, Y, cv=THREE_FOLDS), quick(X, Y, cv=THREE_FOLDS, preprocess="rms")
    assert (auto.config["preprocess"]["name"], rms.config["preprocess"]["name"]) == ("auto", "rms")
    assert auto.metrics["r2_test"] > 0.9 > 0.5 > rms.metrics["r2_test"]
    assert auto.metrics["adjust_compression"] == pytest.approx(0.7, abs=0.1)
    assert "adjust_gain" not in rms.metrics
    np.testing.assert_array_equal(auto.arrays["observed"], rms.arrays["observed"])
    for baseline in ("identity", "scaled", "blind", "strength", "ridge"):
        assert auto.metrics[f"r2_{baseline}"] == rms.metrics[f"r2_{baseline}"]


@pytest.mark.parametrize(
    "model",
    [PosteriorConnectivity(), MatchedConnectivity(), FreeConnectivity(center_output=True), Gain()],
    ids=str,
)
def test_for_other_models_it_is_rms(model):
    settings = {"model": model, "lam_grid": "fixed", "cv": THREE_FOLDS}
    auto = quick(X, Y[:, :-1], **settings).metrics
    rms = quick(X, Y[:, :-1], preprocess="rms", **settings).metrics
    assert auto | {"fit_seconds": 0} == rms | {"fit_seconds": 0}


def test_a_second_model_gets_the_input_that_it_would_get_alone():
    free, posterior = FreeConnectivity(), PosteriorConnectivity()
    first = quick(X, Y, model=free, versus=posterior, cv=THREE_FOLDS).metrics
    second = quick(X, Y, model=posterior, versus=free, cv=THREE_FOLDS).metrics
    assert (first["r2_test"], first["r2_versus"]) == pytest.approx(
        (second["r2_versus"], second["r2_test"])
    )


@pytest.mark.parametrize("model", ADJUSTED_MODELS, ids=str)
def test_the_constant_is_never_a_channel(model):
    result = quick(X, Y, model=model, lam_grid="fixed", cv=THREE_FOLDS, stability=2)
    assert result.metrics["adjust_constant"] > 0
    # The output has as many channels as the input and the constant, and Z as many terms.
    for name in result.arrays.keys() - {"output_channels", "z_weights"}:
        assert result.arrays[name].shape[-1:] != (N_CHANNELS + 1,), name
    assert len(result.tables["gains"]) == N_CHANNELS
    assert result.model.transform(X).shape == X.shape
    between_channels = result.model[-1].connectivity_[:-1, :-1]
    assert stored_circuit(result.arrays).dense() == pytest.approx(between_channels)
    W = np.linalg.inv(between_channels) - np.eye(N_CHANNELS)
    assert result.tables["lateral_weights"].iloc[:, 1:].to_numpy() == pytest.approx(W, abs=1e-9)


def test_the_two_terms_are_scored_on_the_channels_alone():
    result = quick(X, Y, cv=THREE_FOLDS)
    parts, off = decompose(result.model), ~np.eye(N_CHANNELS, dtype=bool)
    Z = result.model[-1].connectivity_[:-1, :-1]
    r2 = 1 - np.mean((Z - parts.circuit.dense())[off] ** 2) / Z[off].var()
    assert result.metrics["decomp_r2_offdiag"] == pytest.approx(r2)
    assert result.arrays["rank_r2"][1] == pytest.approx(r2)
    assert np.linalg.norm(parts.modes, axis=1) == pytest.approx(1)
    explained = explain(result.model, X, Y).metrics()
    assert explained["align_v_1"] == pytest.approx(result.metrics["align_v_1"])
    assert explained["diag_max"] == pytest.approx(result.metrics["diag_max"])


@pytest.mark.parametrize("model", ADJUSTED_MODELS, ids=str)
def test_the_stored_model_takes_raw_inputs_and_predicts_raw_outputs(model, tmp_path):
    frame = pd.DataFrame(X).add_prefix("g")
    result = quick(frame, pd.DataFrame(Y), model=model, cv=THREE_FOLDS)
    result.save(tmp_path, figures=False)
    stored = load_run(tmp_path).model
    assert stored.score(frame, Y) == pytest.approx(result.metrics["r2_train"])
    new_X, new_y = compressed_layers(seed=1)
    predicted = stored.predict(pd.DataFrame(new_X).add_prefix("g").iloc[:, ::-1])
    assert np.std(predicted - new_y) < 0.15 * np.std(new_y)


@pytest.mark.parametrize("preprocess", ["auto", "rms"])
def test_a_refit_of_the_stored_pipeline_finds_the_same_circuit(preprocess):
    model = quick(X, Y, lam_grid="fixed", cv=THREE_FOLDS, preprocess=preprocess).model
    refit = clone(model).fit(X, Y)
    assert refit[-1].connectivity_ == pytest.approx(model[-1].connectivity_, abs=1e-4)


@pytest.mark.parametrize("cv", ["stimuli", "trials"])
@pytest.mark.parametrize("trials", ["average", "joint"])
def test_it_serves_trials(trials, cv):
    rng = np.random.default_rng(0)
    inputs = X + 0.02 * rng.normal(size=(3, *X.shape))
    outputs = Y + rng.normal(size=(4, *Y.shape))
    result = quick(inputs, outputs, trials=trials, cv={"name": cv, **THREE_FOLDS})
    assert result.metrics["r2_test"] > 0.9


def test_a_matrix_is_adjusted_as_its_responses_would_be():
    matrices = Dataset(X @ X.T, Y @ Y.T, input_kind="similarity", output_kind="similarity")
    from_matrices, from_responses = quick(matrices, cv=THREE_FOLDS), quick(X, Y, cv=THREE_FOLDS)
    for name in ("r2_test", "adjust_compression", "adjust_gain"):
        assert from_matrices.metrics[name] == pytest.approx(from_responses.metrics[name], abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_unrelated_layers_gain_nothing_over_a_guess_that_ignores_the_input(seed):
    inputs, outputs = 1 + np.random.default_rng(seed).normal(size=(2, 24, 30))
    metrics = quick(inputs, outputs, cv=THREE_FOLDS).metrics
    assert metrics["r2_test"] < 0.1
    assert metrics["delta_blind_low"] < 0


def test_an_input_that_explains_nothing_is_not_scaled_away():
    rng = np.random.default_rng(0)
    patterns = np.linalg.qr(rng.normal(size=(20, 20)))[0]
    inputs, outputs = patterns[:, :5], patterns[:, 5:]
    adjusted = Preprocessor(adjust=True).fit_transform(inputs, outputs)
    assert adjusted.var(axis=0).sum() / outputs.var(axis=0).sum() == pytest.approx(0.01, rel=0.3)


def test_keeping_fewer_modes_does_not_spoil_the_shared_response(recordings):
    """Here the leading modes carry parts of the shared response, which later ones cancel."""
    metrics = quick(load_pashkovski2020(3), cv=THREE_FOLDS).metrics
    assert min(metrics[f"r2_modes_{k}"] for k in range(5)) > metrics["r2_blind"]
    assert metrics["r2_modes_16"] == pytest.approx(metrics["r2_test"])
