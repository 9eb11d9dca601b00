import numpy as np
import pytest
from scipy.spatial.distance import cdist

from connfit import Dataset, load_chae2019, load_pashkovski2020, read_layer, simulate
from connfit.data.screening import repeated_stimuli, screen

TRIPLES = [[i, i + 1, i + 2] for i in range(0, 48, 3)]
DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "gamma": lambda rng, shape: rng.gamma(1, size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "baseline": lambda rng, shape: 1000 + rng.normal(size=shape),
}


def triples(seed=0, kind="normal", channels=30):
    rng = np.random.default_rng(seed)
    layers = (np.repeat(DRAWS[kind](rng, (16, channels)), 3, axis=0) for _ in range(2))
    return [x + rng.normal(0, 0.1 * x.std(), x.shape) for x in layers]


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("channels", [7, 30, 300])
def test_trials_passed_as_rows_are_found(kind, channels):
    for seed in range(5):
        found = repeated_stimuli(Dataset(*triples(seed, kind, channels)))
        assert all(rows in TRIPLES for rows in found)
        # With few channels, a weak stimulus may pass for a silent one.
        assert len(found) >= (15 if channels == 7 else 16)


def test_copies_in_one_layer_only_are_no_repeats():
    X, y = triples()
    assert screen(Dataset(X, np.random.default_rng(9).normal(size=y.shape))) == []


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_one_duplicated_stimulus_is_named(noise, unit):
    data, rng = simulate(), np.random.default_rng(0)
    X, y = (np.r_[x, x[4:5] + rng.normal(0, noise, x.shape[1])] for x in (data.X, data.y))
    (warning,) = screen(Dataset(unit * X, y, stimuli=[*data.stimuli, "again"]))
    assert "'odour 5' ≈ 'again'" in warning
    assert "cv=groups" in warning


def test_repeats_are_found_in_matrices_and_despite_gaps():
    X, y = triples()
    assert repeated_stimuli(Dataset(X, y @ y.T, output_kind="similarity")) == TRIPLES
    distances = cdist(y, y, "sqeuclidean")
    data = Dataset(X, distances, output_kind="dissimilarity", output_measure="sqeuclidean")
    assert repeated_stimuli(data) == TRIPLES
    data = Dataset(X, y)
    data.inputs[np.random.default_rng(0).random(data.inputs.shape) < 0.2] = np.nan
    assert repeated_stimuli(data) == TRIPLES
    assert len(screen(data)) == 1


def test_repeats_within_a_group_are_harmless_if_groups_are_held_out():
    data = Dataset(*triples(), stimulus_groups=[str(i // 3) for i in range(48)])
    assert "48 stimuli look like repeats" in screen(data)[0]
    assert screen(data, grouped=True) == []
    split = data.replace(stimulus_groups=["other", *data.stimulus_groups[1:]])
    assert "3 stimuli look like repeats" in screen(split, grouped=True)[0]


@pytest.mark.parametrize("rest", [0, 3])
def test_stimuli_that_evoke_nothing_are_no_repeats(rest):
    rng = np.random.default_rng(0)
    X = rng.gamma(2, size=(24, 40)) * (rng.random((24, 40)) < 0.3) * (np.arange(24) > 5)[:, None]
    assert screen(Dataset(*(rest + X + rng.normal(0, 0.05, (2, *X.shape))))) == []


def test_honest_data_get_no_warning(recordings, samples):
    sets = [
        load_chae2019(cells, dose) for cells in ("mitral", "tufted") for dose in ("high", "low")
    ]
    sets += [load_pashkovski2020(2), load_pashkovski2020(3)]
    with np.load(samples / "manning2024_v1_v2.npz") as file:
        sets.append(Dataset(file["v1"], file["v2"]))
    doses = read_layer(
        samples / "si2019_Data S1.csv", stimulus=["Odor", "Concentration"], trial="Exp_ID"
    ).values
    doses = doses[:, ~np.isnan(doses).all(axis=0).any(axis=1)]
    sets += [Dataset(doses, doses), Dataset(doses[..., ::2], doses[..., 1::2])]
    assert [screen(data) for data in sets] == [[]] * len(sets)


def test_simulations_get_no_warning():
    for seed in range(10):
        assert screen(simulate(seed=seed)) == screen(simulate(8, 12, noise=0, seed=seed)) == []


def test_a_large_baseline():
    data = simulate()
    raised = data.replace(outputs=data.outputs + 1000)
    (warning,) = screen(raised)
    assert warning.startswith("The output has a baseline")
    assert screen(raised, centred=True) == []
    assert screen(Dataset(data.X, raised.y @ raised.y.T, output_kind="similarity")) == [warning]


@pytest.mark.parametrize(
    ("value", "gain", "rest"), [(-9999, 1, 0), (65535, 10, 0), (-999, 40, 0), (0, 1, 3000)]
)
def test_a_stray_value_is_named(value, gain, rest):
    data = simulate()
    data = data.replace(inputs=rest + gain * data.inputs)
    data.inputs[2, 6, 10], data.inputs[0, 6, 10] = value, np.nan
    (warning,) = screen(data, centred=True)
    assert f"{value} at trial 3, stimulus 'odour 7', channel '11'" in warning
    data.inputs[4, :30, 0] = value
    assert "has 31 values" in screen(data, centred=True)[0]


def test_a_stray_value_in_a_matrix_is_named_and_its_diagonal_is_none():
    rng = np.random.default_rng(0)
    X, matrix = rng.normal(size=(12, 9)), np.corrcoef(rng.normal(size=(12, 5000)))
    assert screen(Dataset(X, matrix, output_kind="similarity")) == []
    matrix[2, 5] = matrix[5, 2] = 77
    assert (
        "77 at repeat 1, stimuli '3' and '6'"
        in screen(Dataset(X, matrix, output_kind="similarity"))[0]
    )


def test_heavy_tails_and_a_strong_control_are_no_strays():
    rng = np.random.default_rng(0)
    for _ in range(30):
        X, y = rng.lognormal(0, 2, (20, 30)), rng.standard_cauchy((20, 30))
        assert screen(Dataset(X, y)) == []
    X = rng.gamma(1, size=(16, 20))
    X[-1] += 100
    assert screen(Dataset(X, X)) == []
