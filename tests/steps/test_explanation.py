"""decompose and explain against the same quantities written densely."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.pipeline import make_pipeline

from connfit import (
    ConnectivityCV,
    DiagonalConnectivity,
    FreeConnectivity,
    LowRankConnectivity,
    Preprocessor,
    decompose,
    explain,
)
from connfit.post.alignment import align, chance_cosine
from tests.problems import planted, random_pair, top_unit

norm = np.linalg.norm


@pytest.mark.parametrize("n", [20, 90])
def test_a_diagonal_plus_two_terms_is_taken_apart_exactly(n):
    rng = np.random.default_rng(n)
    modes, d = np.linalg.qr(rng.normal(size=(n, 2)))[0].T, rng.uniform(0.5, 1.5, n)
    parts = decompose(np.diag(d) + (modes.T * [-0.9, 0.4]) @ modes, 2)
    assert parts.diagonal == pytest.approx(d, abs=1e-6)
    assert parts.weights == pytest.approx([-0.9, 0.4], abs=1e-6)
    assert np.abs(parts.modes @ modes.T) == pytest.approx(np.eye(2), abs=1e-5)
    assert np.all(parts.modes.max(axis=1) > -parts.modes.min(axis=1))


@pytest.mark.parametrize("asymmetry", [0, 0.01])
def test_both_r2_are_those_of_the_dense_matrices(asymmetry):
    model = FreeConnectivity().fit(*random_pair(0, 9, 70))
    Z = model.connectivity_ + asymmetry * np.random.default_rng(0).normal(size=(70, 70))
    parts = decompose(Z if asymmetry else model, 2)
    errors = Z - np.diag(parts.diagonal) - (parts.modes.T * parts.weights) @ parts.modes
    off = ~np.eye(70, dtype=bool)
    assert parts.r2 == pytest.approx(1 - np.mean(errors**2) / Z.var())
    assert parts.r2_offdiag == pytest.approx(1 - np.mean(errors[off] ** 2) / Z[off].var())


def matched(fitted, matrix, rank=np.abs):
    values, vectors = np.linalg.eig(matrix)
    leading = vectors.real[:, np.argsort(-rank(values.real))[: len(fitted)]]
    cosines = np.abs(fitted @ leading) / norm(fitted, axis=1)[:, None]
    return cosines[linear_sum_assignment(-cosines)]


@pytest.mark.parametrize("cls", [FreeConnectivity, LowRankConnectivity])
@pytest.mark.parametrize("seed", [0, 1])
def test_alignments_match_dense_eigenvectors(cls, seed):
    X, y = random_pair(seed, 9, 30, 40)
    model = cls().fit(X, y)
    logic = explain(model, X, y)
    u, lam, K, C = logic.modes, model.lam_, X @ X.T, y @ y.T
    E = model.predict_similarity(X) - C
    expected = {
        "u": matched(u, X.T @ E @ X),
        "u_gain": matched(u, X.T @ E @ X, lambda mu: np.abs(1 / (1 + 2 * mu / lam) - 1)),
        "v": matched(u @ X.T, K @ E),
        "approx": matched(u @ X.T, K @ (C - K)),
        "input": matched(u, X.T @ X),
    }
    metrics = logic.metrics()
    for name, cosines in expected.items():
        assert [metrics[f"align_{name}_{i}"] for i in (1, 2)] == pytest.approx(cosines, abs=1e-6), (
            name
        )
        assert metrics[f"align_{name}_mean"] == pytest.approx(cosines.mean(), abs=1e-6)


def test_dropped_terms_and_the_diagonal_law_match_their_dense_forms():
    X, y = random_pair(2, 9, 30, 40)
    model = LowRankConnectivity().fit(X, y)
    logic = explain(model, X, y)
    m, u, signs = logic.metrics(), model.components_, model.signs_
    shift, L, W = (
        np.diag(logic.diagonal - 1),
        (logic.modes.T * logic.weights) @ logic.modes,
        (u.T * signs) @ u,
    )
    assert m["dropped_cross"] == pytest.approx(norm(shift @ L + L @ shift) / norm(W))
    assert m["dropped_trace"] == pytest.approx(
        2 * abs(np.trace(shift @ W)) / (norm(shift) ** 2 + norm(W) ** 2)
    )
    K, v = X @ X.T, u @ X.T
    kept = model.lam_ * norm(u[0]) ** 2 * norm(v[0])
    assert m["dropped_coupling_1"] == pytest.approx(norm(K @ v[1]) * abs(v[1] @ v[0]) / kept)
    assert m["notquite_residual_1"] < 1e-5
    assert m["diag_law_r2"] == pytest.approx(1)
    assert logic.diagonal_law.first_order == pytest.approx(
        1 - 2 * np.diag(X.T @ (K - y @ y.T) @ X) / model.lam_
    )


def test_the_post_s_picture_is_exact_at_large_lambda_and_not_at_small():
    X, y = random_pair(1, 12, 300, 400)
    high, low = (
        explain(FreeConnectivity(lam * top_unit(X)).fit(X, y), X, y).metrics()
        for lam in (1e4, 1e-3)
    )
    for name in ("align_u_mean", "align_approx_mean", "align_linear_mean", "diag_first_order_r2"):
        assert high[name] > 0.99
    assert low["align_u_gain_mean"] > 0.99
    assert low["diag_first_order_r2"] < 0
    assert max(high["fixed_point_residual"], low["fixed_point_residual"]) < 1e-3


def test_tied_eigenvalues_are_compared_as_a_subspace():
    turned = np.array([[0.6, 0.8, 0], [-0.8, 0.6, 0]])
    assert align(turned, np.eye(3), np.array([1, 0.999, 0.1])).cosines == pytest.approx([1, 1])
    assert align(turned, np.eye(3), np.array([1, 0.5, 0.1])).cosines == pytest.approx([0.8, 0.8])


def test_chance_is_what_random_directions_score():
    draws = np.random.default_rng(0).normal(size=(100_000, 12))
    assert chance_cosine(12) == pytest.approx(
        np.mean(np.abs(draws[:, 0]) / norm(draws, axis=1)), rel=0.01
    )


def test_what_does_not_apply_is_left_out():
    X, y = random_pair()
    metrics = explain(DiagonalConnectivity().fit(X, y), X, y).metrics()
    assert metrics["diag_law_r2"] == pytest.approx(1)
    assert not [name for name in metrics if name.startswith(("align", "mode", "decomp"))]


def test_a_pipeline_that_ends_in_a_search_is_explained_on_raw_data():
    X, y, modes = planted()
    pipeline = make_pipeline(
        Preprocessor(), ConnectivityCV(FreeConnectivity(scale_target=True))
    ).fit(7 * X, y)
    logic = explain(pipeline, 7 * X, y)
    assert logic.metrics()["fixed_point_residual"] < 1e-3
    assert abs(logic.modes[0] @ modes[0]) > 0.95
