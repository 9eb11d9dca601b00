"""The comparison of the post's two losses, against dense fits by SciPy and planted circuits."""

import numpy as np
import pytest
from scipy.optimize import minimize

from connfit import decompose
from connfit.post.explanation import compare_losses
from connfit.solvers.free import solve_dense
from tests.problems import boxed_loss, planted, top_unit

SIGNS = {"++": [1, 1], "+-": [1, -1], "--": [-1, -1]}


def by_scipy(X, C, lam, signs, w=1.0, orthogonal=True):
    """The loss, the diagonal and the unit components at the best of two random starts."""
    n, signs = X.shape[1], np.array(signs)

    def objective(x):
        d, u = x[:n], x[n:].reshape(2, n)
        modes = (u.T * signs) @ u
        pull = X.T @ (X @ (np.diag(d**2) + modes) @ X.T - C) @ X / lam
        penalty = signs[:, None] * u @ modes if orthogonal else np.sum(u**2, 1)[:, None] * u
        for_u = 2 * signs[:, None] * u @ pull + 2 * w * penalty
        loss = boxed_loss(d, u, signs, X, C, lam, w, orthogonal) / lam
        return loss, np.r_[2 * d * pull.diagonal() + d - 1, for_u.ravel()]

    starts = np.c_[np.ones((2, n)), 0.3 * np.random.default_rng(0).normal(size=(2, 2 * n))]
    best = min((minimize(objective, x, jac=True, tol=1e-9) for x in starts), key=lambda r: r.fun)
    u = best.x[n:].reshape(2, n)
    if orthogonal:
        values, vectors = np.linalg.eigh((u.T * signs) @ u)
        u = vectors.T[np.argsort(-np.abs(values))[:2]]
    return best.fun * lam, np.abs(best.x[:n]), u / np.linalg.norm(u, axis=1, keepdims=True)


@pytest.mark.parametrize(("seed", "weights"), [(0, (0.8, -0.5)), (1, (0.9, 0.4))])
def test_every_value_is_that_of_dense_fits(seed, weights):
    X, y, _ = planted(seed, 10, 8, weights)
    y = y + 0.3 * np.random.default_rng(seed).normal(size=y.shape)
    lam, C = 0.03 * top_unit(X), y @ y.T
    found = compare_losses(X, y, lam, 2)
    free = decompose(solve_dense([(X, C)], lam, 1e-13, 5000).matrix, 2)
    expected = {}
    for name, w in (("boxed", 1.0), ("boxed_fair", 0.25)):
        fits = {count: by_scipy(X, C, lam, signs, w) for count, signs in SIGNS.items()}
        if w == 1:
            assert found.sign_losses == pytest.approx({c: fit[0] for c, fit in fits.items()})
        _, d, u = min(fits.values(), key=lambda fit: fit[0])
        cosines = np.abs(free.modes @ u.T)
        matched = max(cosines.diagonal(), cosines[:, ::-1].diagonal(), key=sum)
        expected |= {
            f"{name}_cos_1": matched[0],
            f"{name}_cos_2": matched[1],
            f"{name}_cos_mean": matched.mean(),
            f"{name}_subspace": np.linalg.svd(free.modes @ u.T)[1].mean(),
            f"{name}_diag_corr": np.corrcoef(free.diagonal, d)[0, 1],
            f"{name}_diag_ratio": np.linalg.norm(d - 1) / np.linalg.norm(free.diagonal - 1),
        }
    literal = [by_scipy(X, C, lam, signs, orthogonal=False) for signs in SIGNS.values()]
    overlaps = {loss: abs(u[0] @ u[1]) for loss, _, u in literal}
    expected["literal_overlap"] = overlaps[min(overlaps)]
    expected["literal_overlap_worst"] = max(overlaps.values())
    assert found.metrics == pytest.approx(expected, abs=1e-3)


def test_the_losses_agree_on_a_planted_circuit_and_not_on_gains_alone():
    X, y, _ = planted()
    assert compare_losses(X, y, 1e-4 * top_unit(X), 2).metrics["boxed_cos_mean"] > 0.99
    X, y, _ = planted(gains=True)
    assert compare_losses(X, y, 1e-4 * top_unit(X), 2).metrics["boxed_cos_mean"] < 0.6


def test_a_precomputed_target_and_repeated_trials_change_nothing():
    X, y, _ = planted(0, 10, 8)
    lam = 0.03 * top_unit(X)
    plain = pytest.approx(compare_losses(X, y, lam, 2).metrics, abs=1e-4)
    assert compare_losses(X, y @ y.T, lam, 2, "precomputed").metrics == plain
    twice = np.vstack([X, X]), np.vstack([y, y])
    assert compare_losses(*twice, lam, 2, blocks=np.repeat([0, 1], 10)).metrics == plain
