"""The learning curve, on simulated layers whose limit is planted."""

import numpy as np
import pytest

from connfit import Dataset, InputError, PosteriorConnectivity, analyse, simulate
from connfit.comparison.learning_curve import OUTCOMES, _subsample, learning_curve


def layers(n_stimuli, n_channels, seed=0):
    """Both layers are random mixtures of six features, two of which the output rescales."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n_stimuli, 6))
    X, y = (
        (features * gains) @ rng.normal(size=(6, n_channels)) for gains in (1, [2, 0.3, 1, 1, 1, 1])
    )
    return Dataset(*(x + 0.1 * rng.normal(size=x.shape) for x in (X, y)))


def curve(data, draws=12, **settings):
    return learning_curve(data, draws, model=PosteriorConnectivity(), cv=3, **settings)


@pytest.fixture(scope="module")
def few_channels():
    data = layers(48, 24)
    return data, curve(data)


def test_few_stimuli_are_named_as_the_limit():
    findings = curve(layers(14, 2000))
    assert findings.texts["limit"] == "stimuli"
    first = findings.tables["learning_curve"].iloc[0]
    assert (first["size"], first["untested"]) == ("4 stimuli", 1)
    assert np.isnan(first["r2_test"])


def test_few_channels_are_named_as_the_limit_and_more_narrow_the_interval(few_channels):
    _, findings = few_channels
    assert findings.texts["limit"] == "replicates"
    table = findings.tables["learning_curve"].query("subsampled == 'replicates'")
    assert list(table["size"]) == [f"{n} channels" for n in (6, 12, 18, 24)]
    assert table["agreement_width"].iloc[1] > table["agreement_width"].iloc[-1]


def test_the_curve_ends_at_what_a_run_gives(few_channels):
    data, findings = few_channels
    table, run = (
        findings.tables["learning_curve"],
        analyse(data, model=PosteriorConnectivity(), cv=3),
    )
    assert table["kept"].max() == 1
    assert table[list(OUTCOMES)].sum(axis=1).tolist() == pytest.approx([1] * 8)
    width = run.metrics["agreement_high"] - run.metrics["agreement_low"]
    for end in table.query("kept == 1").to_dict("records"):
        assert (end["r2_test"], end["agreement_width"]) == pytest.approx(
            (run.metrics["r2_test"], width)
        )
        assert end[run.evidence.outcome] == 1


def test_too_few_animals_count_as_untested_and_not_as_an_answer_within_them():
    data = simulate(20, 16, 3, n_animals=4)
    table = curve(data, draws=5).tables["learning_curve"].query("subsampled == 'replicates'")
    assert list(table["size"]) == ["2 groups", "3 groups", "4 groups"]
    assert list(table["untested"]) == [1, 0, 0]


def test_noise_has_no_limit_to_name():
    noise = np.random.default_rng(0).normal(size=(2, 12, 10))
    assert curve(Dataset(*noise), draws=5).texts["limit"] == "untested"
    with pytest.raises(InputError, match="draws"):
        curve(Dataset(*noise), draws=1)


def test_an_animal_leaves_both_layers_and_a_missing_trial_is_replaced():
    rng, animals = np.random.default_rng(0), list("aabbccddeeff")
    data = layers(10, 12).replace(input_groups=animals, output_groups=animals[::-1])
    part, _ = _subsample(data, {"input": "groups", "output": "groups"}, 0.5, rng)
    assert len(part.input.groups) == 6 and set(part.input.groups) == set(part.output.groups)

    trials = rng.normal(size=(4, 10, 12))
    trials[1:, 0] = np.nan
    for _ in range(5):
        part, _ = _subsample(Dataset(trials, trials), {"input": "trials"}, 0.5, rng)
        assert (part.X[0] == trials[0, 0]).all()
        assert sum((x[1:] == trials[:, 1:]).all(axis=(1, 2)).sum() for x in part.inputs) == 2
