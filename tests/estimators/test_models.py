"""Properties that all three models share."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ortho_group

from connfit import (
    ConnfitWarning,
    DiagonalConnectivity,
    FreeConnectivity,
    InputError,
    LowRankConnectivity,
    decompose,
    explain,
)
from connfit.estimators import free
from tests.problems import planted, random_pair, top_unit

every_model = pytest.mark.parametrize(
    "cls", [FreeConnectivity, DiagonalConnectivity, LowRankConnectivity]
)


pytestmark = pytest.mark.filterwarnings("ignore::connfit.errors.ConnfitWarning")


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


X, y = random_pair()
C = y @ y.T
BAD = {
    "NaN in 1 entries, first at X.2, 3.": (changed(X, (2, 3), np.nan), y, {}),
    "y contains infinity": (X, changed(y, (0, 0), np.inf), {}),
    "X has 9 stimuli .rows. and y has 8": (X, y[:8], {}),
    "target is constant": (X, np.ones_like(y), {}),
    "X is all zeros": (0 * X, y, {}),
    "positive, finite number or 'auto', not 0": (X, y, {"lam": 0}),
    "positive, finite number or 'auto', not -1": (X, y, {"lam": -1.0}),
    "must be the square matrix C": (X, y, {"target": "precomputed"}),
    "not symmetric: row 1, column 2": (X, changed(C, (0, 1), 99), {"target": "precomputed"}),
    "Choose from: newton, lbfgs, linear": (X, y, {"solver": "nweton"}),
    "different orders": (pd.DataFrame(X), pd.DataFrame(y)[::-1], {}),
}
VALID = {
    "fewer channels than stimuli": (X[:, :3], C),
    "one channel": (X[:, :1], C),
    "duplicate stimuli": (changed(X, 1, X[0]), C),
    "silent channels": (changed(X, np.s_[:, :4], 0), C),
    "indefinite C": (X, C - 12 * np.eye(9)),
    "float32": (X.astype("f4"), C.astype("f4")),
    "integers": ((5 * X).astype(int), (25 * C).astype(int)),
}


@every_model
@pytest.mark.parametrize("message", BAD)
def test_bad_input_gets_its_own_error(cls, message):
    inputs, outputs, params = BAD[message]
    with pytest.raises(InputError, match=message):
        cls(**params).fit(inputs, outputs)


@every_model
@pytest.mark.parametrize("case", VALID)
def test_awkward_data_fit_as_the_dense_solver_fits_them(cls, case):
    model = cls(target="precomputed").fit(*VALID[case])
    other = cls(target="precomputed", solver="lbfgs").fit(*VALID[case])
    # The low-rank loss has local minima, in which L-BFGS-B may stop.
    assert (0.99 if cls is LowRankConnectivity else 1 - 1e-7) < model.loss_ / other.loss_ < 1 + 1e-7
    inputs, target = (np.asarray(array, dtype=float) for array in VALID[case])
    metrics, Z = explain(model, *VALID[case]).metrics(), model.connectivity_
    assert metrics["symmetry_error"] == 0
    assert metrics["zdiag_mean"] == pytest.approx(Z.diagonal().mean())
    assert metrics["fixed_point_residual"] < 1e-3
    if cls is not FreeConnectivity:
        pull = inputs.T @ (model.predict_similarity(inputs) - target) @ inputs
        assert model.diagonal_ == pytest.approx(1 / (1 + 2 * pull.diagonal() / model.lam_), 1e-4)
        assert metrics["diag_law_residual"] < 1e-4
    if cls is not DiagonalConnectivity and case != "one channel":
        assert 0 < metrics["decomp_r2_offdiag"] <= 1 + 1e-12
        assert 0 <= metrics["align_u_gain_1"] <= 1 + 1e-12
        assert metrics["mode_sign_1"] == np.sign(metrics["mode_weight_1"]) != 0


@every_model
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_circuit_does_not_depend_on_the_units(cls, unit):
    plain, scaled = cls().fit(X, y), cls().fit(unit * X, unit * y)
    assert scaled.connectivity_ == pytest.approx(plain.connectivity_, abs=1e-6)
    assert scaled.lam_ == pytest.approx(0.01 * unit**4 * top_unit(X))


@every_model
def test_the_order_of_stimuli_and_channels_and_a_rotation_of_the_output_do_not_matter(cls):
    rng = np.random.default_rng(1)
    rows, columns = rng.permutation(9), rng.permutation(14)
    moved = cls().fit(X[rows][:, columns], y[rows] @ ortho_group.rvs(11, random_state=rng))
    assert moved.connectivity_ == pytest.approx(
        cls().fit(X, y).connectivity_[columns][:, columns], abs=1e-5
    )


@pytest.mark.parametrize("cls", [FreeConnectivity, DiagonalConnectivity])
@pytest.mark.parametrize("solver", ["newton", "lbfgs", "linear"])
def test_predictions_are_those_of_the_dense_circuit(cls, solver):
    model, other = cls(solver=solver).fit(X, y), random_pair(3, 4)[0]
    Z = model.connectivity_
    assert model.transform(other) == pytest.approx(other @ Z.T)
    assert model.predict_similarity(X, other) == pytest.approx(X @ Z.T @ Z @ other.T)
    assert model.diagonal_ == pytest.approx(Z.diagonal())
    off = ~np.eye(9, dtype=bool)
    assert model.score(X, y) == pytest.approx(
        1 - np.mean((X @ Z.T @ Z @ X.T - C)[off] ** 2) / C[off].var()
    )


@every_model
def test_a_path_and_a_warm_start_reach_the_cold_fits(cls):
    lams = top_unit(X) * np.array([1, 0.1, 0.01])
    warm = cls(warm_start=True)
    for lam, model in zip(lams, cls().path(X, y, lams), strict=True):
        cold = cls(lam).fit(X, y).loss_
        assert model.loss_ == pytest.approx(cold, rel=1e-5)
        assert warm.set_params(lam=lam).fit(X, y).loss_ == pytest.approx(cold, rel=1e-8)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("cls", [FreeConnectivity, LowRankConnectivity])
def test_planted_modes_come_back(cls, seed):
    inputs, outputs, modes = planted(seed)
    parts = decompose(cls(1e-5 * top_unit(inputs)).fit(inputs, outputs), 2)
    assert np.abs(np.sum(parts.modes * modes, axis=1)).min() >= 0.99
    assert parts.weights == pytest.approx([0.8, -0.5], abs=0.02)


@every_model
def test_no_square_array_of_channels_is_built(cls):
    inputs, outputs = random_pair(0, 8, 20_000)
    tracemalloc.start()
    explain(cls(scale_target=True).fit(inputs, outputs), inputs, outputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.02 * 8 * 20_000**2


@pytest.mark.parametrize("large", [True, False])
def test_a_large_input_is_borrowed_and_a_change_to_it_is_noticed(large, monkeypatch):
    expected, inputs = FreeConnectivity().fit(X, y), X.copy()
    monkeypatch.setattr(free, "_LARGEST_COPY", X.nbytes - large)
    model = FreeConnectivity().fit(inputs, y)
    assert np.shares_memory(model._source, inputs) == large
    assert model.transform(X) == pytest.approx(X @ expected.connectivity_)
    inputs *= 2
    if not large:
        assert model.transform(X) == pytest.approx(X @ expected.connectivity_)
        return
    for use in (
        lambda: model.transform(X),
        lambda: model.predict_similarity(X),
        lambda: next(model.predict_by_modes(X, [1])),
        lambda: model.modes_,
        model.circuit,
    ):
        with pytest.raises(InputError, match="changed in place"):
            use()


def test_scoring_an_output_in_other_units_warns():
    X, y, _ = planted(0, 14, 6)
    model = FreeConnectivity(scale_target=True).fit(X, 50 * y)
    assert model.score(X, 50 * y) > 0.9
    for factor in (1, 500):
        with pytest.warns(ConnfitWarning, match="compare_conditions"):
            model.score(X, factor * y)
