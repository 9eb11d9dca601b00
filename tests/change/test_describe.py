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
    one, two = (describe_change(x, replicates=replicates) for x in (data, other))
    assert "p_circuit" in one.metrics and two.metrics == pytest.approx(one.metrics, abs=1e-4)
    shuffled = one.arrays["input_similarity"][np.ix_(rows, rows)]
    assert two.arrays["input_similarity"] == pytest.approx(shuffled, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: controls.simultaneous(0.3, 0, 3, (2.5,), rng).data,
        lambda rng: controls.same_cells(1, (0.8, -0.5), rng).data,
        lambda rng: controls.animals_with_shuffled_output((0.8, -0.5), rng),
        lambda rng: controls.animals(3, (0.8, -0.5), rng).data,
        lambda rng: Dataset(*rng.poisson(controls.two_gains(20, 1, rng).X + 3, (2, 20, 60))),
    ],
)
def test_the_order_of_channels_changes_no_number(draw, seed):
    rng = np.random.default_rng(seed)
    data = shuffled = draw(rng)
    for role, layer in data.layers.items():
        order = rng.permutation(layer.values.shape[2]).tolist()
        shuffled = shuffled.with_layer(role, layer.with_channels(order))
    one, two = describe_change(data), describe_change(shuffled)
    assert two.metrics == pytest.approx(one.metrics, abs=1e-4) and one.outcome == two.outcome


def test_an_output_in_reverse_order_is_still_a_circuit():
    data = simulate()
    reversed_output = data.replace(outputs=data.outputs[..., ::-1])
    one, two = describe_change(data), describe_change(reversed_output)
    assert two.outcome == "circuit" and two.metrics == pytest.approx(one.metrics, abs=1e-4)
    unnamed = describe_change(data.inputs, reversed_output.outputs)
    assert unnamed.metrics["p_change"] <= 0.05 and "very cells" in unnamed.notes[0]


def test_the_interval_tells_the_same_story_as_the_p_value():
    stories = set()
    for seed in range(25):
        change = describe_change(controls.two_gains(14, 1, np.random.default_rng(seed)))
        metrics = change.metrics
        assert metrics["agreement_low"] <= metrics["agreement"] <= metrics["agreement_high"] <= 1
        story = metrics["p_change"] <= 0.05, metrics["agreement_high"] < 1
        assert ("interval reaches 1" in change.sentence) == (story == (True, False))
        stories.add(story)
    assert {(True, True), (False, False)} <= stories and (False, True) not in stories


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


def test_a_large_baseline_is_removed_and_a_small_one_only_if_asked():
    rng = np.random.default_rng(0)
    same = controls.fresh_noise(20, (0.3, 0.3), 4, rng)
    baseline = rng.normal(size=60)
    small, large = (same.replace(outputs=same.outputs + size * baseline) for size in (1, 200))
    assert describe_change(small).metrics["p_change"] <= 0.05
    asked, automatic = describe_change(small, center="channel"), describe_change(large)
    assert asked.outcome == automatic.outcome == "unchanged"
    assert automatic.metrics["p_change"] == pytest.approx(asked.metrics["p_change"], abs=1e-3)
    assert "baseline in the output" in automatic.notes[0] and not asked.notes


def test_the_replicates_follow_the_data(data):
    def scope(dataset, **options):
        return describe_change(dataset, **options).texts["replicates"]

    assert "4 trials" in scope(data) and "these channels only" in scope(data)
    assert "60 channels" in scope(Dataset(data.inputs, data.outputs))
    assert "input's 5 animals and the output's 6 animals" in scope(animals(5, 6))
    assert "the same animals only" in scope(animals(5, 6), replicates="channels")
    assert "recording only in the input" in scope(animals(5, 6).replace(input_groups=None))
    assert "the 6 animals of both layers" in scope(simulate(30, 12, 1, n_animals=6))


def test_three_animals_get_both_answers():
    data = simulate(40, 24, 4, n_animals=3)
    across, within = describe_change(data), describe_change(data, replicates="trials")
    for name in ("p_change", "agreement"):
        assert across.metrics[f"{name}_within"] == pytest.approx(within.metrics[name])
    assert across.outcome != "untested" and across.texts["outcome_within"] == within.outcome
    first, second = across.sentence.split("). ")[:2]
    assert "across animals" in first and second.startswith("Within these animals, a change is")
    assert across.texts["replicates"].endswith("other animals like these.")
    assert f"agreement is {within.metrics['agreement']:.2f}" in across.texts["verdict_within"]
    assert list(across.tables["change_tests"]["p_within"]) == pytest.approx(
        list(within.tables["change_tests"]["p"])
    )


def test_animals_too_unlike_for_an_answer_across_them_still_get_the_one_within():
    rng = np.random.default_rng(0)
    signal = simulate(90, 24, 1, noise=0).X
    changed = controls.rescaled_directions(signal, (3, 0.3))[0]
    # One animal responds so strongly that the pooled geometry is its own.
    strengths = np.repeat([30, 1, 1], 30)
    X, y = (strengths * (x + rng.normal(0, 0.2, (4, *x.shape))) for x in (signal, changed))
    mice, names = [f"mouse {i // 30}" for i in range(90)], [f"cell {i}" for i in range(90)]
    labels = {"input_groups": mice, "input_channels": names, "output_channels": names}
    change = describe_change(Dataset(X, y, output_groups=mice, **labels))
    assert change.texts["outcome_within"] in ("changed", "circuit")
    assert not change.sentence.startswith("The layer changes")
    assert "Within these animals, a change is shown" in change.sentence


def test_partly_paired_animals_are_not_said_to_be_in_both_layers():
    change = describe_change(controls.partly_paired_animals(3, (), np.random.default_rng(0)))
    assert "the input's 4 animals and the output's 4 animals" in change.texts["replicates"]


def test_a_change_within_unpaired_animals_is_not_put_down_to_the_layer(recordings):
    mitral_cells = controls.public_layers()[2]
    change = describe_change(controls.group_halves(*mitral_cells, np.random.default_rng(2)))
    assert change.metrics["p_change_within"] <= 0.05 and change.outcome in ("untested", "unchanged")
    assert "not between the layers" in change.texts["verdict_within"]


def test_two_animals_a_layer_may_differ_as_animals_unless_they_are_the_same_ones():
    data = simulate(30, 20, 4, n_animals=4)
    first, last = list(range(60)), list(range(60, 120))
    data = data.with_layer("input", data.input.with_channels(first))
    same, other = (
        describe_change(data.with_layer("output", data.output.with_channels(columns)))
        for columns in (first, last)
    )
    assert same.metrics["p_change"] <= 0.05 and "between the layers" not in same.texts["replicates"]
    assert "not between the layers" in other.texts["replicates"]


def test_plain_distances_must_be_declared_and_then_equal_squared_ones():
    data = animals(4, 4)
    plain = [matrices(values, lambda x: cdist(x, x)) for values in (data.X, data.y)]
    kinds = {"input_kind": "dissimilarity", "output_kind": "dissimilarity"}
    with pytest.raises(InputError, match="whether they are squared"):
        Dataset(*plain, **kinds)
    one, two = (
        describe_change(Dataset(*values, input_measure=name, output_measure=name, **kinds))
        for name, values in (("euclidean", plain), ("sqeuclidean", np.square(plain)))
    )
    assert "p_change" in one.metrics and one.metrics == pytest.approx(two.metrics, abs=1e-6)


def test_two_animals_get_the_answer_within_them_and_are_told_so():
    change = describe_change(simulate(40, 24, 4, n_animals=2))
    assert change.metrics["p_change"] <= 0.05 and "p_change_within" not in change.metrics
    assert "across animals needs 3 of them" in change.texts["replicates"]


@pytest.mark.parametrize(("name", "noun"), [("FOV", "fields of view"), ("plane", "groups")])
def test_only_animals_are_called_animals(name, noun):
    data = animals(4, 4)
    labels = [f"{name} {i // 30}" for i in range(240)]
    change = describe_change(data.replace(input_groups=labels[:120], output_groups=labels[120:]))
    assert noun in change.texts["replicates"] and "animal" not in " ".join(change.texts.values())


@pytest.mark.parametrize(
    ("largest", "n_cells", "noise", "animal_spread"),
    [("cells", 15, 0.1, 0), ("trials", 100, 4, 0), ("animals", 300, 0.1, 0.6)],
)
def test_the_largest_source_of_error_is_the_planted_one(largest, n_cells, noise, animal_spread):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20, 5))

    def animal():
        own = features + animal_spread * rng.normal(size=features.shape)
        return own @ rng.normal(size=(5, n_cells)) + rng.normal(0, noise, (3, 20, n_cells))

    X, y = (np.concatenate([animal() for _ in range(6)], axis=2) for _ in range(2))
    names = [f"mouse {i // n_cells}" for i in range(12 * n_cells)]
    half = len(names) // 2
    change = describe_change(Dataset(X, y, input_groups=names[:half], output_groups=names[half:]))
    table = change.tables["error_sources"]
    assert table["source"][0] == largest and table["share"].sum() == pytest.approx(1)
    assert f"more {largest} would help most" in change.texts["error_sources"]


def test_the_sentence_names_the_first_mechanism_of_the_table():
    X = np.random.default_rng(0).gamma(2, size=(20, 4)) @ np.random.default_rng(1).gamma(
        1, size=(4, 200)
    )
    change = describe_change(X[:, :100], X[:, 100:] / X.std(axis=1, keepdims=True) ** 0.7)
    table = change.tables["mechanisms"]
    assert table["agreement"].is_monotonic_decreasing and table["mechanism"][0] == "normalisation"
    assert f"normalisation raises it most, to {table['agreement'][0]:.2f}" in change.sentence


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda d: d.with_stimuli(range(7)), "7 distinct stimuli"),
        (lambda d: Dataset(d.X[:, :3], d.y), "input has fewer than 4 channels"),
        (lambda d: Dataset(np.eye(20), d.y), "equally similar in the input"),
        (lambda d: Dataset(d.X, np.random.default_rng(0).normal(size=(20, 50))), "reliab"),
        (lambda d: Dataset(d.X, d.y @ d.y.T, output_kind="similarity"), "fewer than 3 repeats"),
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
    assert "inner products" in one.texts["change_methods"]
    assert "inner products" not in two.texts["change_methods"]


def test_responses_are_centred_to_meet_distances():
    data = animals(6, 6)
    distances = matrices(data.y, lambda x: cdist(x, x, "sqeuclidean"))
    kind = {"output_kind": "dissimilarity", "output_measure": "sqeuclidean"}
    mixed = Dataset(data.X, distances, input_groups=data.input.groups, **kind)
    change, expected = describe_change(mixed), describe_change(data, center="channel")
    name = "similarity_correlation"
    assert change.metrics[name] == pytest.approx(expected.metrics[name])


def test_correlations_are_compared_with_responses_but_not_with_distances():
    data = animals(6, 6)
    correlations = matrices(data.y, np.corrcoef)
    mixed = Dataset(data.X, correlations, input_groups=data.input.groups, output_kind="similarity")
    assert describe_change(mixed).outcome == "unchanged"
    distances = matrices(data.X, lambda x: cdist(x, x, "sqeuclidean"))
    kinds = {"input_kind": "dissimilarity", "output_kind": "similarity"}
    change = describe_change(Dataset(distances, correlations, input_measure="sqeuclidean", **kinds))
    assert change.outcome == "untested" and "holds correlations" in change.sentence


def test_a_stimulus_that_one_animal_alone_has_is_left_out():
    data = animals(4, 6)
    data.inputs[:, 3, 30:] = np.nan
    change = describe_change(data.replace())
    assert list(change.arrays["tested_rows"]) == [row for row in range(20) if row != 3]
    assert change.outcome != "untested" and "left out 1 of the stimuli" in " ".join(change.notes)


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
