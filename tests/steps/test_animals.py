"""Matched channels and animals in whole runs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from connfit import (
    Dataset,
    InputError,
    MatchedConnectivity,
    PosteriorConnectivity,
    load_run,
    simulate,
)
from tests.problems import THREE_FOLDS, planted, quick

MATCHED, POSTERIOR = MatchedConnectivity(), PosteriorConnectivity()
FLIES = simulate(6, 16, n_trials=2, noise=0.2, n_animals=4)


def frames():
    X, y, _ = planted(n_stimuli=20, n_channels=5)
    return pd.DataFrame(X, columns=list("abcde")), pd.DataFrame(y, columns=list("abcde"))


def only(data, keep):
    """The data with just the channels that ``keep`` accepts by layer, animal and name."""
    for layer in data.layers:
        labels = zip(data.layers[layer].groups, data.layers[layer].matching_names, strict=True)
        columns = [i for i, label in enumerate(labels) if keep(layer, *label)]
        data = data.with_layer(layer, data.layers[layer].with_channels(columns))
    return data


def test_channels_are_matched_by_name_and_those_of_one_layer_are_listed():
    X, y = frames()
    plain = quick(X, y, model=MATCHED)
    moved = quick(X.assign(f=X["a"] ** 2), y.iloc[:, ::-1].assign(g=y["b"] ** 2), model=MATCHED)
    assert moved.metrics["r2_responses"] == pytest.approx(plain.metrics["r2_responses"])
    assert moved.metrics["r2_responses"] > 0.99 > moved.metrics["r2_responses_identity"]
    assert moved.notes[:2] == [
        "Dropped 1 channel that only the input has: 'f'.",
        "Dropped 1 channel that only the output has: 'g'.",
    ]
    assert list(moved.tables["predicted_responses"])[1:] == list("abcde")
    assert "matched by position" in quick(X.to_numpy(), y, model=MATCHED).notes[0]


def test_serial_numbers_are_not_silently_taken_for_counterparts():
    X, y = (frame.set_axis(range(1, 6), axis=1).add_prefix("neuron_") for frame in frames())
    assert "serial numbers" in quick(X, y.iloc[:, :4], model=MATCHED).warnings[0]


def test_each_stimulus_s_gain_is_the_size_of_its_output_over_its_input():
    X, y = frames()
    gains = quick(X, y, model=MATCHED, preprocess="none").tables["stimulus_gains"]["gain"]
    expected = np.linalg.norm(y, axis=1) / np.linalg.norm(X, axis=1)
    assert gains.to_numpy() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda X, y: (X, y.to_numpy()[:, 1:]), {}, "5 channels and the output has 4"),
        (lambda X, y: (X, y.add_prefix("PN ")), {}, "share no channel name"),
        (lambda X, y: (X, y.set_axis(list("aacde"), axis=1)), {}, "several channels named 'a'"),
        (lambda X, y: (X, y), {"cv": "channels"}, "cannot predict channels that were held out"),
        (lambda X, y: (X, y), {"trials": "joint"}, "need not correspond"),
        (lambda X, y: [Dataset(X, y @ y.T, output_kind="similarity")], {}, "similarity matrix"),
    ],
)
def test_what_cannot_be_matched_is_refused_with_the_reason(change, settings, message):
    with pytest.raises(InputError, match=message):
        quick(*change(*frames()), model=MATCHED, **settings)


def test_a_rotation_is_found_by_the_responses_and_is_hidden_from_similarity():
    still, turned = (
        quick(simulate(8, 40, noise=0.02, rotation=angle), model=MATCHED, cv=THREE_FOLDS).metrics
        for angle in (0, 60)
    )
    assert still["rotation_share"] < 0.02 < 0.5 < turned["rotation_share"]
    assert turned["stretch_corr"] > 0.95 > 0.8 > turned["circuit_corr"]
    assert turned["r2_responses"] > 0.99


def test_averaging_over_animals_takes_each_name_s_mean():
    partial = only(FLIES, lambda layer, animal, name: (animal, name) != ("animal 2", "channel 1"))
    result = quick(partial, model=POSTERIOR, animals="average")
    mean = result.dataset
    by_animal = FLIES.X.reshape(16, 4, 6)
    assert mean.input.channels == tuple(f"channel {i}" for i in range(1, 7))
    assert mean.X[:, 1:] == pytest.approx(by_animal.mean(axis=1)[:, 1:])
    assert mean.X[:, 0] == pytest.approx(by_animal[:, [0, 2, 3], 0].mean(axis=1))
    assert len(result.tables["gains"]) == 6
    assert "links channels of different animals" in quick(partial, model=POSTERIOR).notes[0]


def test_a_held_out_animal_leaves_both_layers(monkeypatch):
    fits, fit = [], PosteriorConnectivity.fit
    monkeypatch.setattr(
        PosteriorConnectivity, "fit", lambda self, X, y: fits.append((X, y)) or fit(self, X, y)
    )
    result = quick(
        FLIES, model=POSTERIOR, cv={"name": "channel_groups", "shuffle": False}, preprocess="none"
    )
    for layer, trained in zip((FLIES.X, FLIES.y), fits[0], strict=True):
        assert trained == pytest.approx(layer.reshape(16, 4, 6)[:, 1:].mean(axis=1))
    own_X, own_y = FLIES.X[:, :6], FLIES.y[:, :6]
    scores = result.tables["animal_scores"]
    assert scores["model"][0] == pytest.approx(
        PosteriorConnectivity().fit(*fits[0]).score(own_X, own_y)
    )
    gains = scores["model"] - scores["identity"]
    expected = stats.t.interval(0.95, 3, gains.mean(), gains.std() * np.sqrt(1 / 4 + 1 / 3))
    ends = [result.metrics[f"animals_delta_identity_{end}"] for end in ("low", "high")]
    assert ends == pytest.approx(expected)
    assert (result.texts["animals"], result.metrics["n_animals"]) == ("held out", 4)


def test_animals_may_lack_channels_and_layers():
    def keep(layer, animal, name):
        rare = {"channel 1": ("animal 1",), "channel 2": ("animal 1", "animal 2")}
        return animal in rare.get(name, (animal,)) and (layer, animal) != ("input", "animal 4")

    result = quick(only(FLIES, keep), model=MATCHED, cv="channel_groups")
    assert list(result.tables["gains"]["channel"]) == [f"channel {i}" for i in range(2, 7)]
    assert "only one animal has" in " ".join(result.notes)
    assert "animal 3, animal 4: some or all input channels" in " ".join(result.notes)
    assert result.metrics["n_animals"] == 4
    assert result.metrics["animals_r2"] > 0.5


def test_an_input_that_is_not_by_animal_is_shared_by_all():
    data = FLIES.replace(
        inputs=FLIES.X[:, :6],
        input_channels=FLIES.input.identities[:6],
        input_groups=None,
        input_identities=None,
    )
    assert quick(data, model=MATCHED, cv="channel_groups").metrics["n_animals"] == 4
    pooled = quick(FLIES, model=POSTERIOR, cv="channel_groups", animals="pool")
    assert "input stayed in training" in " ".join(pooled.notes)
    assert list(pooled.tables["animal_scores"]["animal"]) == [f"animal {i}" for i in range(1, 5)]


def test_each_animal_can_have_a_circuit_of_its_own(tmp_path):
    result = quick(FLIES, model=MATCHED, animals="separate", cv=THREE_FOLDS)
    X, y = FLIES.X[:, 12:18], FLIES.y[:, 12:18]
    alone = quick(X, y, model=MATCHED, cv=THREE_FOLDS)
    tables = result.tables
    assert tables["animal_scores"]["model"][2] == pytest.approx(alone.metrics["r2_responses"])
    Z = alone.model[-1].connectivity_
    assert tables["animal_gains"]["animal 3"].to_numpy() == pytest.approx(Z.diagonal())
    W, pair = np.linalg.inv(Z), tables["animal_pairs"].iloc[0]
    to, source = (int(pair[end].split()[1]) - 1 for end in ("to", "from"))
    assert pair["animal 3"] == pytest.approx(W[to, source])
    result.save(tmp_path, figures=False)
    stored = load_run(tmp_path).animal_models["animal 3"]
    assert stored.predict_responses(X) == pytest.approx(alone.model.predict_responses(X))


def test_too_few_animals_get_no_interval():
    two = only(FLIES, lambda layer, animal, name: animal < "animal 3")
    result = quick(two, model=POSTERIOR, animals="separate")
    assert result.metrics["n_animals"] == 2
    assert "animals_delta_blind" in result.metrics
    assert "animals_delta_blind_low" not in result.metrics
