"""Input and output from different animals, some of which lack some stimuli."""

import numpy as np
import pytest

from connfit import Dataset, InputError, MatchedConnectivity, PosteriorConnectivity, load_run
from tests.problems import THREE_FOLDS, planted, quick

X, Y, _ = planted(n_stimuli=18, n_channels=6)
ODOURS = [f"odour {i}" for i in range(18)]


def flies(lacking=2, named=True):
    """Nine flies' inputs and seven others' outputs. The first few of each lack two odours."""
    rng, fields = np.random.default_rng(0), {}
    for layer, truth, count in (("input", X, 9), ("output", Y, 7)):
        values = np.tile(truth, count) + 0.1 * rng.normal(size=(18, 6 * count))
        values[:2, : 6 * lacking] = np.nan
        groups = np.repeat([f"{layer} fly {i}" for i in range(count)], 6)
        names = [f"DM{i % 6 if named else i}" for i in range(6 * count)]
        fields |= {f"{layer}s": values, f"{layer}_groups": groups, f"{layer}_identities": names}
        fields[f"{layer}_channels"] = [f"{a}/{b}" for a, b in zip(groups, names, strict=True)]
    return Dataset(**fields, stimuli=ODOURS)


def mean_of(values):
    return np.nanmean(values.reshape(18, -1, 6), axis=1)


def test_each_channel_is_averaged_over_the_animals_that_have_the_stimulus():
    data = flies()
    result = quick(data, model=PosteriorConnectivity())
    assert pytest.approx(mean_of(data.X)) == result.dataset.X
    assert result.dataset.y == pytest.approx(mean_of(data.y))
    assert "over 9 animals. Only 7 of them had 'odour 0', 'odour 1'." in " ".join(result.notes)
    assert result.evidence.shows_change


def test_each_output_animal_is_fitted_against_the_mean_input(tmp_path):
    data, settings = flies(), {"model": MatchedConnectivity(), "cv": THREE_FOLDS}
    result = quick(data, animals="separate", **settings)
    scores = result.tables["animal_scores"].set_index("animal")["model"]
    assert list(scores.index) == [f"output fly {i}" for i in range(7)]
    for fly, rows in ((0, slice(2, None)), (6, slice(None))):
        own = data.y[rows, 6 * fly : 6 * fly + 6]
        alone = quick(mean_of(data.X)[rows], own, **settings)
        assert scores.iloc[fly] == pytest.approx(alone.metrics["r2_responses"])
    assert "output fly 0 was fitted and scored on the 16 stimuli" in " ".join(result.notes)
    assert result.tables["animal_gains"]["n_animals"].eq(7).all()
    assert result.figure("animal_scores").axes
    result.save(tmp_path, figures=False)
    assert len(load_run(tmp_path).animal_models) == 7


@pytest.mark.parametrize("model", [MatchedConnectivity(), PosteriorConnectivity()], ids=str)
def test_output_animals_with_gaps_can_be_held_out(model):
    result = quick(flies(), model=model, cv="channel_groups")
    assert result.metrics["n_animals"] == 7
    assert result.metrics["animals_r2"] > 0.9


def test_pooled_channels_with_gaps_are_left_out_of_the_fit_alone():
    data = flies(named=False)
    result = quick(data, model=PosteriorConnectivity())
    assert pytest.approx(data.X[:, 12:]) == result.dataset.X
    assert "without the 12 input channels" in " ".join(result.notes)
    assert result.evidence.shows_change


def test_what_cannot_be_fitted_names_its_remedy():
    data = flies(lacking=0, named=False)
    inputs = data.inputs.copy()
    inputs[0, np.arange(54) // 6, np.arange(54)] = np.nan
    with pytest.raises(InputError, match="No input channel has every stimulus"):
        quick(data.replace(inputs=inputs))
    with pytest.raises(InputError, match="Name each output channel's animal"):
        quick(X, Y, animals="separate")
