"""The model's modes beside the tested modes, and the post's claim of two."""

import numpy as np
import pytest

from connfit import Dataset, PosteriorConnectivity, analyse, simulate
from connfit.post import claims
from tests.problems import THREE_FOLDS, quick


def test_the_model_says_which_channels_carry_each_tested_mode():
    data = simulate(40, 36, noise=0.3)
    result = analyse(data, shuffles=0, boxed=False, bootstrap=0)
    assert result.metrics["n_modes_shown"] == 2
    assert result.metrics["align_tested"] > 0.9
    claim = result.tables["claims"].set_index("name").loc["Two modes"]
    assert (claim["verdict"], claim["post_value"]) == ("holds", "2 modes")

    tested = result.tables["tested_modes_over_stimuli"]
    for pair in result.tables["modes_paired"].itertuples():
        assert pair.correlation > 0.9
        assert pair.gain == pytest.approx(pair.tested_gain, rel=0.25)
        planted = data.planted.modes[0 if pair.gain > 1 else 1]
        loadings = tested.loc[tested["mode"] == pair.tested_mode, "loading"].to_numpy()
        planted = planted * np.sign(loadings @ (data.X @ planted))
        name, sign = pair.channels.split(", ")[0].rsplit(" ", 1)
        loading = planted[data.input.channels.index(name)]
        assert abs(loading) > 0.6 * np.abs(planted).max()
        assert sign == ("(+)" if loading > 0 else "(−)")


def test_a_mode_s_gain_is_the_factor_on_its_response():
    X = np.random.default_rng(0).normal(size=(40, 8))
    y = X * [2, 0.5, 1, 1, 1, 1, 1, 1]
    turned = np.linalg.qr(np.random.default_rng(1).normal(size=(8, 8)))[0]
    modes = quick(X @ turned, y, preprocess="none", cv=THREE_FOLDS).tables["modes"]
    assert list(modes["gain"]) == pytest.approx([2, 0.5], abs=0.05)


def test_without_a_tested_mode_nothing_is_paired():
    noise = Dataset(*np.random.default_rng(0).normal(size=(2, 4, 20, 30)))
    result = quick(noise, model=PosteriorConnectivity())
    assert "align_tested" not in result.metrics
    assert "modes_paired" not in result.tables


@pytest.mark.parametrize(
    ("n_modes", "broad", "verdict"),
    [
        (None, False, "not tested"),
        (0, False, "uninformative"),
        (1, False, "inconclusive"),
        (2, False, "holds"),
        (3, False, "fails"),
        (2, True, "fails"),
    ],
)
def test_the_claim_of_two_modes_follows_the_tested_count(n_modes, broad, verdict):
    grounds = claims.Grounds(True, "better", n_modes, broad)
    claim = claims.count_claim({"mode_share_1": 0.4, "mode_share_2": 0.2}, grounds)
    assert claim.verdict == verdict
    assert ("carry 60%" in claim.measured) == (verdict == "fails")
