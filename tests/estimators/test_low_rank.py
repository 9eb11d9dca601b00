import numpy as np
import pytest

from connfit import ConnfitWarning, DiagonalConnectivity, InputError, LowRankConnectivity
from tests.problems import boxed_loss, planted, random_pair, top_unit


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("w", [1.0, 0.25])
@pytest.mark.filterwarnings("ignore::connfit.errors.ConnfitWarning")
def test_the_optimum_obeys_the_eigenvalue_equation_and_the_diagonal_law(seed, w):
    X, y = random_pair(seed)
    model = LowRankConnectivity(mode_penalty=w).fit(X, y)
    d, u, signs, lam = model.diagonal_, model.components_, model.signs_, model.lam_
    E = X @ (np.diag(d**2) + (u.T * signs) @ u) @ X.T - y @ y.T
    assert model.predict_similarity(X) == pytest.approx(E + y @ y.T)
    assert model.loss_ == pytest.approx(boxed_loss(d, u, signs, X, y @ y.T, lam, w))
    assert d == pytest.approx(1 / (1 + 2 * np.diag(X.T @ E @ X) / lam), abs=1e-5)
    for mode, sign in zip(u, signs, strict=True):
        expected = -sign * w * lam * (mode @ mode) * mode
        assert np.linalg.norm(X.T @ E @ X @ mode - expected) < 1e-5 * np.linalg.norm(expected)


def cosine(a, b):
    return abs(a @ b) / np.linalg.norm(a) / np.linalg.norm(b)


def test_components_of_one_sign_collapse_under_the_literal_loss_and_not_by_default():
    X, y, _ = planted(weights=(1.0, 0.2))
    settings = {"lam": top_unit(X), "signs": "++"}
    literal = LowRankConnectivity(orthogonal=False, **settings).fit(X, y)
    default = LowRankConnectivity(**settings).fit(X, y)
    assert cosine(*literal.components_) > 0.999
    assert cosine(*default.components_) < 1e-8
    assert np.linalg.norm(default.components_, axis=1).min() > 0.01
    assert literal.loss_ < default.loss_


@pytest.mark.parametrize(
    ("weights", "best"), [((0.8, 0.5), "++"), ((0.8, -0.5), "+-"), ((-0.6, -0.4), "--")]
)
def test_the_search_finds_the_planted_signs(weights, best):
    model = LowRankConnectivity().fit(*planted(weights=weights)[:2])
    assert set(model.sign_losses_) == {"++", "+-", "--"}
    assert min(model.sign_losses_, key=model.sign_losses_.get) == best
    assert sorted(model.signs_) == sorted(np.sign(weights))


def test_no_components_is_the_diagonal_model_and_more_never_raise_the_loss():
    X, y = random_pair()
    losses = [LowRankConnectivity(n_components=k).fit(X, y).loss_ for k in range(5)]
    assert losses[0] == pytest.approx(DiagonalConnectivity().fit(X, y).loss_)
    assert np.all(np.diff(losses) < 0)


def test_a_gain_with_no_real_root_is_clipped_with_a_warning():
    X, y, modes = planted(weights=(-1.0,))
    C = y @ y.T - 0.5 * np.outer(X @ modes[0], X @ modes[0])
    with pytest.warns(ConnfitWarning, match="no real circuit"):
        model = LowRankConnectivity(1e-4 * top_unit(X), n_components=1, target="precomputed").fit(
            X, C
        )
    assert np.abs(model.transform(modes)).max() < 0.05


def test_signs_must_match_the_components():
    with pytest.raises(InputError, match="one sign for each of the 2"):
        LowRankConnectivity(signs="+").fit(*random_pair())
