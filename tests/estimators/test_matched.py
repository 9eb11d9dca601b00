import numpy as np
import pandas as pd
import pytest
from scipy.linalg import solve_sylvester, sqrtm
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from connfit import ConnectivityCV, InputError, MatchedConnectivity, simulate
from connfit.circuit.rotation import compare_with_similarity
from connfit.solvers import matched
from connfit.solvers.matched import STRUCTURES
from tests.problems import rms_scaled

# Stimuli, channels, and the rank of both layers.
SHAPES = [(4, 13, 4), (6, 9, 6), (15, 5, 5), (8, 20, 2), (12, 6, 3), (5, 1, 1)]


def pair(n_stimuli, n_channels, rank, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(2, n_stimuli, rank)) @ rng.normal(size=(2, rank, n_channels))


def loss(Z, X, y, lam):
    return (np.sum((X @ Z.T - y) ** 2) + lam * np.sum((Z - np.eye(len(Z))) ** 2)) / 2


def normal_equations(X, y, lam):
    ridge = lam * np.eye(X.shape[1])
    return X.T @ X + ridge, y.T @ X + ridge


def dense_optimum(structure, X, y, lam):
    A, B = normal_equations(X, y, lam)
    if structure == "free":
        return B @ np.linalg.inv(A)
    if structure == "symmetric":
        return solve_sylvester(A, A, B + B.T)
    if structure == "diagonal":
        return np.diag(B.diagonal() / A.diagonal())
    if structure == "psd":
        Z, step = np.eye(len(A)), 1 / np.linalg.norm(A, 2)
        for _ in range(1500):
            moved = Z - step * (Z @ A - B)
            values, vectors = np.linalg.eigh((moved + moved.T) / 2)
            Z = (vectors * values.clip(0)) @ vectors.T
        return Z
    left, _, right = np.linalg.svd(B)
    if structure == "rotation":
        left[:, -1] *= np.sign(np.linalg.det(B))
    return left @ right


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_each_structure_equals_a_dense_calculation(structure, shape):
    X, y = pair(*shape)
    model = MatchedConnectivity(structure).fit(X, y)
    lam, Z = 0.01 * np.linalg.norm(X, 2) ** 2, model.connectivity_
    expected = dense_optimum(structure, X, y, lam)
    assert (model.lam_, model.lam_relative_) == pytest.approx((lam, 0.01))
    assert model.loss_ == pytest.approx(loss(expected, X, y, lam), rel=1e-10)
    assert model.loss_ == pytest.approx(loss(Z, X, y, lam), rel=1e-10)
    assert np.allclose(Z, expected, rtol=0, atol=1e-5 if structure == "psd" else 1e-9)
    new = pair(*shape, seed=1)[0]
    assert model.predict_responses(new) == pytest.approx(new @ Z.T)
    assert model.diagonal_ == pytest.approx(Z.diagonal())
    Q, S = model.rotation_, model.stretch_
    assert np.allclose(Q @ S, Z) and np.allclose(Q.T @ Q, np.eye(len(Z)))
    assert np.allclose(S, S.T) and np.linalg.eigvalsh(S)[0] > -1e-12
    symmetric = structure in ("symmetric", "psd", "diagonal")
    assert model.circuit().symmetric == symmetric == ("symmetry" in model.theory().imposes)
    assert model.theory().tests_symmetry != symmetric


@pytest.mark.parametrize("n_channels", [3, 4, 6, 7, 20])
def test_a_rotation_undoes_a_reflection_outside_the_span_if_it_can(n_channels):
    X = 3 * np.eye(3, n_channels)
    y = X * np.r_[-1, np.ones(n_channels - 1)]
    mirror, turn = (MatchedConnectivity(s, 0.1).fit(X, y) for s in ("orthogonal", "rotation"))
    assert np.linalg.det(mirror.connectivity_) == pytest.approx(-1)
    assert np.linalg.det(turn.connectivity_) == pytest.approx(1)
    assert turn.loss_ == pytest.approx(loss(dense_optimum("rotation", X, y, 0.1), X, y, 0.1))
    assert np.allclose(turn.transform(X), y) == (n_channels > 3)


@pytest.mark.parametrize("lam", [1, 1e-2, 1e-5])
@pytest.mark.parametrize("shape", SHAPES[:-1])
def test_the_psd_fit_meets_its_optimality_conditions(shape, lam):
    X, y = pair(*shape, seed=2)
    y -= X
    assert MatchedConnectivity("symmetric", lam).fit(X, y).circuit().weights.min() < -1
    model = MatchedConnectivity("psd", lam).fit(X, y)
    Z, (A, B) = model.connectivity_, normal_equations(X, y, lam)
    slope = (Z @ A + A @ Z - B - B.T) / 2
    assert np.linalg.eigvalsh(Z)[0] > -1e-12 * np.linalg.norm(Z)
    assert np.linalg.eigvalsh(slope)[0] > -1e-5 * np.linalg.norm(B)
    assert abs(np.vdot(slope, Z)) < 1e-5 * model.loss_
    assert np.allclose(model.rotation_, np.eye(len(Z)))


def test_the_psd_fit_warns_if_it_stops_short(monkeypatch):
    monkeypatch.setattr(matched, "PSD_MAX_ITER", 2)
    with pytest.warns(ConvergenceWarning, match="stopped after 2 steps"):
        MatchedConnectivity("psd").fit(*pair(6, 9, 6))


def test_a_planted_stretch_and_rotation_are_recovered():
    data = simulate(8, 40, noise=0, rotation=30)
    truth = data.planted
    S = np.diag(truth.diagonal) + (truth.modes.T * truth.weights) @ truth.modes
    model = MatchedConnectivity(lam=1e-9).fit(data.X, data.y)
    assert model.stretch_ == pytest.approx(S, abs=1e-7)
    assert model.stretch_ == pytest.approx(sqrtm(model.connectivity_.T @ model.connectivity_))
    assert truth.plane @ model.rotation_ @ truth.plane[0] == pytest.approx([3**0.5 / 2, 0.5])
    assert np.trace(model.rotation_) == pytest.approx(6 + 3**0.5)


@pytest.fixture
def bhandawat(samples):
    table = pd.read_csv(samples / "bhandawat2007_firing_rates.csv")
    wide = table.pivot_table("firing_rate", "odor", ["cell_type", "glomerulus"])
    return rms_scaled(wide["ORN"].to_numpy(), wide["PN"].to_numpy())


def test_losses_equal_the_reference(bhandawat, reference):
    for row in reference["bhandawat2007"]["matched_loss"]:
        for structure in row.keys() - {"lam"}:
            model = MatchedConnectivity(structure, row["lam"]).fit(*bhandawat)
            assert model.loss_ == pytest.approx(row[structure], rel=1e-7)


def test_similarity_recovers_the_recorded_stretch_and_not_the_circuit(bhandawat):
    on_responses = MatchedConnectivity(lam=1).fit(*bhandawat)
    similarity_only = ConnectivityCV().fit(*bhandawat).best_estimator_
    found = compare_with_similarity(on_responses.circuit(), similarity_only.circuit())
    assert (found["stretch_corr"], found["circuit_corr"]) == pytest.approx((0.97, 0.52), abs=0.005)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_path_over_repeated_trials_in_other_units_equals_single_fits(structure):
    X, y = pair(5, 12, 5)
    twice = 1e4 * np.vstack([X, X]), 1e4 * np.vstack([y, y])
    template = MatchedConnectivity(structure)
    fits = list(template.path(*twice, [3e8, 1e7], blocks=np.repeat(["a", "b"], 5)))
    for lam, found in zip([3, 0.1], fits, strict=True):
        single = MatchedConnectivity(structure, lam).fit(X, y)
        assert found.loss_ == pytest.approx(1e8 * single.loss_)
        assert found.lam_relative_ == pytest.approx(single.lam_relative_)
        assert found.transform(X) == pytest.approx(single.transform(X), abs=1e-4)
    with pytest.raises(NotFittedError):
        template.predict_responses(X)


def test_responses_are_predicted_in_the_units_of_y():
    X = pair(9, 4, 4)[0]
    model = MatchedConnectivity(scale_target=True).fit(X, 50 * X)
    assert model.transform(X) == pytest.approx(X)
    assert model.predict_responses(X) == pytest.approx(50 * X)
    model.target_scale_ /= 4
    assert model.predict_responses(X) == pytest.approx(100 * X)


@pytest.mark.parametrize("names", [list("abcd"), [7, 3, 9, 1]])
def test_named_channels_are_matched_by_name(names):
    X, y = (pd.DataFrame(layer, columns=names) for layer in pair(9, 4, 4))
    expected = MatchedConnectivity().fit(X.to_numpy(), y.to_numpy()).connectivity_
    assert MatchedConnectivity().fit(X, y[names[::-1]]).connectivity_ == pytest.approx(expected)
    unnamed = pd.DataFrame(y.to_numpy())
    assert MatchedConnectivity().fit(X, unnamed).connectivity_ == pytest.approx(expected)


@pytest.mark.parametrize(
    ("params", "columns", "message"),
    [
        ({}, list("abce"), "y lacks 'd'; X lacks 'e'"),
        ({}, list("abc"), "y lacks 'd'. Keep"),
        ({}, list("abcc"), "several channels named 'c'"),
        ({}, range(3), "X has 4 channels and y has 3"),
        ({"structure": "skew"}, range(4), "Choose from: free, symmetric"),
        ({"lam": 0}, range(4), "positive"),
        ({"scale_target": "yes"}, range(4), "true or false"),
    ],
)
def test_bad_input_is_refused(params, columns, message):
    X, y = pair(9, 4, 4)
    frames = (
        pd.DataFrame(X, columns=list("abcd")),
        pd.DataFrame(y[:, : len(columns)], None, columns),
    )
    with pytest.raises(InputError, match=message):
        MatchedConnectivity(**params).fit(*frames)


class Widened(MatchedConnectivity):
    """scikit-learn's checks give y any width. This repeats its columns to the width of X."""

    def fit(self, X, y, blocks=None):
        return super().fit(X, self._widened(X, y), blocks)

    @staticmethod
    def _widened(X, y):
        shape = X.shape if hasattr(X, "shape") else np.asarray(X).shape
        if y is None or len(shape) != 2 or 0 in shape:
            return y
        y = np.asarray(y)
        y = y.reshape(len(y), -1)
        return y[:, np.arange(shape[1]) % y.shape[1]]


@pytest.mark.filterwarnings("ignore::connfit.errors.ConnfitWarning")
@estimator_checks.parametrize_with_checks(
    [Widened(structure, scale_target=True) for structure in STRUCTURES]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
    ],
)
def test_feature_names_and_set_output(check):
    getattr(estimator_checks, check)("Widened", Widened())


def test_grid_search_over_a_pipeline_of_data_frames():
    data = simulate(6, 30, noise=0, rotation=20)
    X, y = (pd.DataFrame(layer, columns=list("abcdef")) for layer in (data.X, data.y))
    pipeline = make_pipeline(StandardScaler(with_mean=False), MatchedConnectivity())
    grid = {"matchedconnectivity__lam": [1e6, 1e-3]}
    search = GridSearchCV(pipeline.set_output(transform="pandas"), grid, cv=3)
    search.fit(X, y[list("fedcba")])
    assert search.best_score_ > 0.999
    assert search.predict(X) == pytest.approx(data.y[:, ::-1], abs=0.01)
