import numpy as np
import pytest

from connfit import (
    Circuit,
    ConnfitWarning,
    DiagonalConnectivity,
    FreeConnectivity,
    InputError,
    LowRankConnectivity,
    MatchedConnectivity,
)
from connfit.circuit import readouts
from connfit.circuit.factored import entries
from connfit.circuit.readouts import lateral_weights, read_circuit
from connfit.solvers.matched import STRUCTURES
from tests.problems import planted

MODELS = [
    *(FreeConnectivity(solver=solver) for solver in ("newton", "lbfgs", "linear")),
    DiagonalConnectivity(),
    LowRankConnectivity(),
    *map(MatchedConnectivity, STRUCTURES),
]


def random_circuit(n, symmetric, seed=0):
    rng = np.random.default_rng(seed)
    modes, sources = rng.normal(size=(2, 4, n)) * rng.lognormal(size=(2, 1, n)) / np.sqrt(n)
    return Circuit(
        rng.uniform(0.5, 2, n), rng.normal(size=4), modes, None if symmetric else sources
    )


def names(n):
    return [f"g{i}" for i in range(n)]


def diagonal(*gains):
    return Circuit(np.array(gains, dtype=float), np.empty(0), np.empty((0, len(gains))))


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_every_model_is_the_steady_state_of_its_lateral_weights(model):
    X, y, _ = planted(n_stimuli=5, n_channels=12)
    circuit, identity = model.fit(X, y + 0.1 * X[::-1]).circuit(), np.eye(12)
    Z = model.connectivity_
    assert np.allclose((identity + lateral_weights(circuit).dense()) @ Z, identity, atol=1e-10)
    readout = read_circuit(circuit, names(12), n_pairs=200)
    assert np.allclose(readout.tables["gains"]["gain"], Z.diagonal())
    off = Z[identity == 0]
    assert len(readout.tables.get("strongest_pairs", ())) == np.count_nonzero(off) / (
        1 + np.allclose(Z, Z.T)
    )


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("small", [[], [0], [0, 0, 1e-14, -1e-9], [1e-4] * 6, [-1, 1e3]])
@pytest.mark.parametrize("n", [6, 15])
def test_any_base_is_inverted(n, small, symmetric):
    circuit = random_circuit(n, symmetric)
    circuit.base[: len(small)] = small
    inverse = np.linalg.inv(circuit.dense())
    found = lateral_weights(circuit).dense() + np.eye(n)
    assert np.abs(found - inverse).max() < 1e-8 * np.abs(inverse).max()


def singular_circuits():
    X, y = np.random.default_rng(0).normal(size=(2, 5, 14))
    yield MatchedConnectivity("psd").fit(X, y - X).circuit()
    yield from (diagonal(1, 0, 2), diagonal(1, 1e-13, 2), diagonal(0, 0))
    yield Circuit(np.ones(4), -np.ones(1), np.full((1, 4), 0.5))
    yield Circuit(np.zeros(14), np.ones(5), X, y)
    yield Circuit.of(X.T @ y)


@pytest.mark.parametrize("circuit", list(singular_circuits()))
def test_a_singular_circuit_says_so(circuit):
    assert lateral_weights(circuit) is None
    readout = read_circuit(circuit, names(len(circuit.base)), resamples=[circuit] * 2)
    assert "singular" in readout.arrays["readout_notes"][0]
    assert list(readout.tables) == ["gains"]
    assert (
        readout.tables["gains"]["self_weight"].isna().all()
        and readout.tables["gains"]["gain_low"].notna().all()
    )


def test_inhibition_is_positive_and_runs_from_column_to_row():
    W = np.array([[0.25, 0, 0], [0.5, 0, 0], [0, -0.2, 0]])
    readout = read_circuit(Circuit.of(np.linalg.inv(np.eye(3) + W)), ["a", "to", "c"])
    assert readout.tables["strongest_pairs"].round(9).to_numpy().tolist() == [
        ["inhibitory", "a", "to", 0.5],
        ["excitatory", "to", "c", -0.2],
    ]
    assert readout.tables["gains"].round(9).iloc[0].to_dict() == {
        "channel": "a",
        "gain": 0.8,
        "self_weight": 0.25,
    }
    assert list(readout.tables["lateral_weights"]) == ["to", "a", "to", "c"]
    assert np.allclose(readout.tables["lateral_weights"].iloc[:, 1:], W)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("symmetric", [True, False])
def test_pairs_and_the_capped_table_equal_a_dense_search(symmetric, seed, monkeypatch):
    monkeypatch.setattr(readouts, "_TILE", 7)
    circuit = random_circuit(60, symmetric, seed)
    W = np.linalg.inv(circuit.dense()) - np.eye(60)
    off = W - np.diag(W.diagonal())
    readout = read_circuit(circuit, names(60), max_channels=9, n_pairs=11)
    pairs, ranked = (
        readout.tables["strongest_pairs"],
        np.sort(np.triu(off) if symmetric else off, axis=None),
    )
    assert np.allclose(pairs["weight"], [*ranked[:-12:-1], *ranked[:11]])
    to, source = (pairs[end].str[1:].astype(int) for end in ("to", "from"))
    assert np.allclose(pairs["weight"], W[to, source])
    kept = np.sort(np.argsort(-np.sum(off**2 + off.T**2, axis=1))[:9])
    assert list(readout.tables["lateral_weights"]["to"]) == [f"g{i}" for i in kept]
    assert np.allclose(readout.tables["lateral_weights"].iloc[:, 1:], W[np.ix_(kept, kept)])
    assert "9 of 60" in readout.arrays["readout_notes"][-1]
    assert np.allclose(
        entries(circuit, [0, 3, 5], [4, 3, 2]), circuit.dense()[[0, 3, 5], [4, 3, 2]]
    )


def test_a_circuit_too_large_to_be_dense_is_read():
    readout = read_circuit(random_circuit(100_000, False), names(100_000))
    assert (
        readout.tables["lateral_weights"].shape == (200, 201)
        and len(readout.tables["strongest_pairs"]) == 40
    )


@pytest.mark.parametrize("lam", [1e-3, 1e4])
def test_intervals_cover_the_mean_fit_however_much_it_is_shrunk(lam):
    rng, model, covered = np.random.default_rng(0), MatchedConnectivity("diagonal", lam), []
    gains = np.linspace(0.2, 1.8, 300)
    X, noise = rng.normal(size=(2, 100, 40, 300))
    y = X * gains + 0.3 * noise
    target = np.mean([model.fit(*study).diagonal_ for study in zip(X, y, strict=True)], axis=0)
    for inputs, outputs in zip(X[:2], y[:2], strict=True):
        halves = [rng.permutation(40)[:20] for _ in range(30)]
        refits = [model.fit(inputs[half], outputs[half]).circuit() for half in halves]
        found = read_circuit(model.fit(inputs, outputs).circuit(), names(300), resamples=refits)
        covered += [
            (found.tables["gains"]["gain_low"] < target)
            & (target < found.tables["gains"]["gain_high"])
        ]
    assert 0.9 < np.mean(covered) < 0.985


def test_the_strongest_pairs_of_pure_noise_are_not_declared_real():
    rng, model = np.random.default_rng(0), MatchedConnectivity()
    X, noise = rng.normal(size=(2, 200, 20))
    y = X + 0.3 * noise
    halves = [rng.permutation(200)[:100] for _ in range(40)]
    for link, expected in ((0, 0), (0.5, 1)):
        y[:, 3] -= link * X[:, 8]
        refits = [model.fit(X[half], y[half]).circuit() for half in halves]
        circuit = model.fit(X, y).circuit()
        pairs = read_circuit(circuit, names(20), n_pairs=2, resamples=refits).tables[
            "strongest_pairs"
        ]
        assert (pairs["weight_low"] * pairs["weight_high"] > 0).sum() == expected
    assert (pairs["from"][0], pairs["to"][0]) == ("g8", "g3")


def test_the_weights_intervals_survive_a_few_singular_refits_but_not_many():
    inverse = np.array([[1, 0.5], [-0.3, 1]])
    inverses = inverse + np.random.default_rng(0).normal(0, 0.01, size=(400, 2, 2))
    circuit, *refits = map(Circuit.of, np.linalg.inv([inverse, *inverses]))
    few, many = (
        read_circuit(circuit, names(2), resamples=given)
        for given in (refits + [diagonal(1, 0)] * 4, refits[:7] + [diagonal(1, 0)] * 2)
    )
    assert np.allclose(few.tables["strongest_pairs"]["weight_high"], [0.5196, -0.2804], atol=0.003)
    assert many.tables["strongest_pairs"]["weight_low"].isna().all()
    assert "too many refits are singular" in many.arrays["readout_notes"][0]


@pytest.mark.parametrize(
    "wrong",
    [{"channels": ["a"]}, {"n_pairs": 0}, {"max_channels": 0}, {"resamples": [diagonal(1, 1)]}],
)
def test_bad_arguments_are_refused(wrong):
    with pytest.raises(InputError):
        read_circuit(diagonal(1, 2), **{"channels": ["a", "b"], **wrong})


@pytest.mark.parametrize("symmetric", [True, False])
def test_with_animals_the_pairs_are_the_strongest_within_one(symmetric):
    circuit, animals = random_circuit(30, symmetric), list("abc") * 10
    pairs = read_circuit(circuit, names(30), n_pairs=5, animals=animals).tables["strongest_pairs"]
    W = np.linalg.inv(circuit.dense())
    allowed = np.equal.outer(animals, animals) & ~np.eye(30, dtype=bool)
    weights = np.sort(W[np.triu(allowed) if symmetric else allowed])
    assert list(pairs["weight"]) == pytest.approx([*weights[::-1][:5], *weights[:5]])
    assert all(
        int(a[1:]) % 3 == int(b[1:]) % 3 for a, b in zip(pairs["from"], pairs["to"], strict=True)
    )


def test_a_nearly_singular_circuit_warns_of_its_weights(recwarn):
    mode = np.full((1, 4), 0.5)
    read_circuit(Circuit(np.ones(4), np.array([-0.8]), mode), names(4))
    assert not recwarn
    with pytest.warns(ConnfitWarning, match="nearly singular"):
        readout = read_circuit(Circuit(np.ones(4), np.array([-0.99]), mode), names(4))
    assert readout.tables["strongest_pairs"]["weight"].max() == pytest.approx(99 / 4)
