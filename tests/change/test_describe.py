import numpy as np
import pytest
from scipy.spatial.distance import cdist

from connfit import ConnfitWarning, Dataset, InputError, describe_change, simulate
from connfit.change import layers
from experiments import controls

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def data():
    return controls.two_gains(20, 1, np.random.default_rng(0))


def animals(n_input, n_output):
    return controls.regrouped_halves((n_input, n_output), np.random.default_rng(0))


def matrices(values, similarity=lambda x: x @ x.T):
    return np.array([similarity(x) for x in np.hsplit(values, values.shape[1] // 30)])


@pytest.mark.parametrize("replicates", ["trials", "channels"])
def test_units_and_order_do_not_matter(data, replicates):
    rng = np.random.default_rng(1)
    rows, columns = rng.permutation(20), rng.permutation(60)
    other = data.replace(
        inputs=1e-80 * data.inputs[:, rows][:, :, columns],
        outputs=7e50 * data.outputs[:, rows],
        input_channels=[data.input.channels[i] for i in columns],
    )
    one, two = (describe_change(each, replicates=replicates) for each in (data, other))
    assert "p_circuit" in one.metrics and two.metrics == pytest.approx(one.metrics, abs=1e-4)
    shuffled = one.arrays["input_similarity"][np.ix_(rows, rows)]
    assert two.arrays["input_similarity"] == pytest.approx(shuffled, abs=1e-6)


def test_the_data_are_left_as_they_were(data):
    before = data.digest()
    describe_change(data, center="both")
    assert data.digest() == before


def test_the_verdict_quotes_its_numbers(data):
    change = describe_change(data)
    ends = (change.metrics[f"agreement{end}"] for end in ("", "_low", "_high"))
    assert "is {:.2f} (95% interval {:.2f} to {:.2f})".format(*ends) in change.sentence
    assert change.sentence in repr(change) and change.outcome in repr(change)
    assert "20 stimuli" in change.texts["change_methods"]
    tests = change.tables["change_tests"]
    assert len(tests) == 5 and [change.metrics[f"p_{x}"] for x in tests["test"]] == list(tests["p"])
    assert set(change.tables["plain_numbers"]["noise_removed_from"]) == {"both"}


@pytest.mark.parametrize("noise", [0, 1])
def test_a_scaled_copy_is_unchanged(data, noise):
    X = np.random.default_rng(0).normal(size=(12, 9)) if noise else data.X
    for y in (3 * X, (3 * X).astype(np.float32)):
        change = describe_change(X, y)
        assert (change.outcome, change.metrics["agreement"]) == ("unchanged", pytest.approx(1))


def test_centring_removes_a_baseline_that_is_otherwise_a_change():
    rng = np.random.default_rng(0)
    same = controls.fresh_noise(20, (0.3, 0.3), 4, rng)
    shifted = same.replace(outputs=same.outputs + rng.normal(0, 2, 60))
    assert describe_change(shifted).metrics["p_change"] <= 0.05
    assert describe_change(shifted, center="channel").outcome == "unchanged"


def test_the_replicates_follow_the_data(data):
    def halved(each, **options):
        return describe_change(each, **options).texts["replicates"]

    assert "4 trials" in halved(data) and "these channels only" in halved(data)
    assert "60 channels" in halved(Dataset(data.inputs, data.outputs))
    assert "input's 5 animals or fields and the output's 6" in halved(animals(5, 6))
    assert "these animals only" in halved(animals(5, 6), replicates="channels")
    assert "the input for these animals only" in halved(animals(5, 6).replace(input_groups=None))
    assert "keeping together" in halved(simulate(12, 12, 1, n_animals=6))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda d: d.with_stimuli(range(7)), "7 distinct stimuli"),
        (lambda d: Dataset(d.X[:, :3], d.y), "input has fewer than 4 channels"),
        (lambda d: Dataset(np.eye(20), d.y), "equally similar in the input"),
        (lambda d: Dataset(d.X, np.random.default_rng(0).normal(size=(20, 50))), "reliab"),
        (lambda d: Dataset(d.X, d.y @ d.y.T, output_kind="similarity"), "fewer than 3 repeats"),
        (lambda d: animals(2, 6), "only 2 animals"),
        (lambda d: simulate(20, 12, 1, n_animals=5), "only 15 ways"),
    ],
)
def test_what_cannot_be_tested_says_why(data, make, reason):
    change = describe_change(make(data))
    assert change.outcome == "untested" and reason in change.sentence
    assert "p_change" not in change.metrics


def test_animals_with_panels_of_their_own_cannot_be_tested():
    data = animals(4, 6)
    for animal in range(4):
        data.inputs[:, np.arange(20) % 4 != animal, 30 * animal : 30 * animal + 30] = np.nan
    change = describe_change(data.replace())
    assert change.outcome == "untested" and "gaps" in change.sentence


def test_a_few_gaps_change_little():
    whole, gapped = animals(9, 7), controls.animals_with_gaps(np.random.default_rng(0))
    one, two = describe_change(whole), describe_change(gapped)
    assert two.metrics["agreement"] == pytest.approx(one.metrics["agreement"], abs=0.1)
    assert "channels that have both" in two.notes[0] and not one.notes


def test_matrices_give_what_their_animals_responses_give():
    data = animals(5, 7)
    data = data.replace(outputs=data.y / np.linalg.norm(data.y, axis=1, keepdims=True) ** 0.8)
    kinds = {"input_kind": "similarity", "output_kind": "similarity"}
    one = describe_change(data)
    two = describe_change(Dataset(matrices(data.X), matrices(data.y), **kinds))
    for name in ("p_pattern", "mechanism_normalisation", "agreement", "dimensionality_output"):
        assert two.metrics[name] == pytest.approx(one.metrics[name], abs=0.03)
    assert list(two.tables["mechanisms"]["mechanism"]) == ["normalisation", "whitening"]
    assert two.outcome == one.outcome != "untested"


def test_responses_are_centred_to_meet_distances():
    data = animals(6, 6)
    distances = matrices(data.y, lambda x: cdist(x, x, "sqeuclidean"))
    mixed = Dataset(data.X, distances, input_groups=data.input.groups, output_kind="dissimilarity")
    found, expected = describe_change(mixed), describe_change(data, center="channel")
    name = "similarity_correlation"
    assert found.metrics[name] == pytest.approx(expected.metrics[name])


def test_repeated_rows_count_once():
    change = describe_change(controls.repeated_rows(np.random.default_rng(0)))
    assert len(change.arrays["similarity_stimuli"]) == 16 and "32 stimuli" in change.notes[0]


def test_a_huge_panel_is_sampled(data, monkeypatch):
    monkeypatch.setattr(layers, "MOST_STIMULI", 12)
    change = describe_change(data)
    assert change.arrays["output_similarity"].shape == (12, 12) and "12 of 20" in change.notes[0]


def test_rescaled_stimuli_and_the_sources_doubts_are_pointed_out(data):
    scaled = Dataset(data.X, data.y / np.linalg.norm(data.y, axis=1)[:, None], warnings=["Odd."])
    with pytest.warns(ConnfitWarning, match="Odd"):
        notes = describe_change(scaled).notes
    assert notes[0] == "Odd." and "equally strong in the output" in notes[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicates": "groups"}, "impossible"),
        ({"replicates": "trials"}, "only one trial"),
        ({"replicates": "mice"}, "Choose from"),
        ({"center": "zscore"}, "Choose from"),
        ({"y": None}, "Dataset alone"),
    ],
)
def test_impossible_requests_are_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        describe_change(**{"X": data.X, "y": data.y} | options)
