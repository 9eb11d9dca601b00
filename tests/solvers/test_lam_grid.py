import numpy as np
import pytest

from connfit import InputError
from connfit.evaluation.selection import LamGrid
from tests.problems import random_pair


@pytest.mark.parametrize("power", [2, 4])
def test_a_grid_scales_as_its_power_of_the_data(power):
    X = random_pair()[0]
    relative = LamGrid([0.1, 2.0], relative=True).build(X, power=power)
    assert relative == pytest.approx(np.array([2, 0.1]) * np.linalg.norm(X, 2) ** power)
    grid = LamGrid()
    assert grid.build(7 * X, power=power) == pytest.approx(7**power * grid.build(X, power=power))


def test_the_grid_for_responses_runs_from_no_change_to_no_penalty():
    X = random_pair(0, 20, 8)[0] * np.logspace(0, -2, 8)
    squares, lams = np.linalg.svd(X, compute_uv=False) ** 2, LamGrid().build(X, power=2)
    assert lams[0] == pytest.approx(1000 * squares[0])
    # Ridge regression shrinks a direction by s² / (s² + λ).
    assert 0.99 <= squares[-1] / (squares[-1] + lams[-1]) < 0.9991


@pytest.mark.parametrize("power", [2, 4])
@pytest.mark.parametrize("shape", [(20, 10), (10, 40)])
def test_rounding_does_not_stretch_the_grid(shape, power):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1]))
    clean = LamGrid().build(X, power=power)
    assert clean[-1] / clean[0] > 1e-8
    for rounded in (X.astype("f4").astype(float), X.round(6)):
        assert LamGrid().build(rounded, power=power) == pytest.approx(clean, rel=1e-5)


def test_an_unknown_power_is_refused():
    with pytest.raises(InputError, match="lam_power"):
        LamGrid().build(random_pair()[0], power=3)
