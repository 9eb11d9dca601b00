import numpy as np
import pytest
from scipy.linalg import polar

from connfit import Circuit, FreeConnectivity, MatchedConnectivity, simulate
from connfit.circuit.rotation import compare_with_similarity
from connfit.solvers.circuit import polar_split


def random_circuit(base, symmetric, seed=0):
    rng = np.random.default_rng(seed)
    modes, sources = rng.normal(0.2, 0.5, size=(2, 3, len(base)))
    return Circuit(base, rng.normal(size=3), modes, None if symmetric else sources)


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("base", [np.ones(9), np.full(9, -0.6), np.ones(4), np.linspace(0, 2, 9)])
def test_the_split_and_the_metrics_equal_a_dense_calculation(base, symmetric):
    circuit, other = random_circuit(base, symmetric), random_circuit(base + 1, True, seed=1)
    Z, F, identity = circuit.dense(), other.dense(), np.eye(len(base))
    (Q, S), off = polar(Z), identity == 0
    assert np.allclose([part.dense() for part in polar_split(circuit)], [Q, S])
    assert compare_with_similarity(circuit, other) == pytest.approx(
        {
            "rotation_share": 2 * np.trace(S - Z) / np.sum((Z - identity) ** 2),
            "stretch_corr": np.corrcoef(S[off], F[off])[0, 1],
            "circuit_corr": np.corrcoef(Z[off], F[off])[0, 1],
            "stretch_r2": 1 - np.mean((S - F)[off] ** 2) / S[off].var(),
        },
        abs=1e-10,
    )


def test_pure_stretches_and_rotations_are_the_two_ends():
    X, y = np.random.default_rng(0).normal(size=(2, 5, 14))
    other = FreeConnectivity().fit(X, y).circuit()
    psd, orthogonal, diagonal = (
        compare_with_similarity(MatchedConnectivity(s).fit(X, y).circuit(), other)
        for s in ("psd", "orthogonal", "diagonal")
    )
    assert psd["rotation_share"] == pytest.approx(0, abs=1e-10)
    assert orthogonal["rotation_share"] == pytest.approx(1)
    assert orthogonal["stretch_corr"] is orthogonal["stretch_r2"] is None
    assert [name for name, value in diagonal.items() if value is not None] == ["rotation_share"]
    assert set(compare_with_similarity(Circuit.of(np.eye(14)), other).values()) == {None}


@pytest.mark.parametrize(("angle", "least", "most"), [(0, 0, 0.02), (60, 0.4, 0.7)])
def test_similarity_finds_the_stretch_whatever_the_rotation(angle, least, most):
    data = simulate(10, 80, noise=0.05, rotation=angle)
    matched, free = MatchedConnectivity(lam=0.1), FreeConnectivity(lam=1)
    found = compare_with_similarity(*(m.fit(data.X, data.y).circuit() for m in (matched, free)))
    assert least <= found["rotation_share"] < most
    assert found["stretch_r2"] > 0.99
    assert (found["circuit_corr"] > 0.95) == (angle == 0)


def test_large_circuits_are_split_on_their_factors_or_not_at_all():
    ones = np.ones(100_000)
    uniform, uneven = random_circuit(ones, False), random_circuit(np.cumsum(ones), False)
    assert None not in compare_with_similarity(uniform, uneven).values()
    assert compare_with_similarity(uneven, uniform)["rotation_share"] is None
    gains = Circuit(-np.cumsum(ones), np.empty(0), np.empty((0, len(ones))))
    assert np.array_equal(polar_split(gains)[1].diagonal(), np.cumsum(ones))
