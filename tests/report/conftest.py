import numpy as np
import pytest

from connfit import (
    DiagonalConnectivity,
    FreeConnectivity,
    LowRankConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
    analyse,
    simulate,
)

QUICK = {"lam_grid": "fixed", "bootstrap": 200, "shuffles": 1, "boxed": False}
MODELS = {
    "free": FreeConnectivity(),
    "diagonal": DiagonalConnectivity(),
    "lowrank": LowRankConnectivity(),
    "posterior": PosteriorConnectivity(),
    "matched": MatchedConnectivity(),
}


@pytest.fixture(scope="session")
def quick():
    """``analyse``, with the least work that still gives a whole result."""
    return lambda *data, **options: analyse(*data, **QUICK | options)


@pytest.fixture(scope="session")
def results(quick):
    """A result for each model, on the same tiny data."""
    return {name: quick(simulate(6, 12), model=model) for name, model in MODELS.items()}


@pytest.fixture(scope="session")
def changed(quick):
    """A layer that normalises each stimulus, seen in other cells than its input."""
    rng = np.random.default_rng(0)
    cells = rng.lognormal(size=(20, 1)) * rng.normal(size=(20, 4)) @ rng.normal(size=(4, 120))
    X, y = cells[:, :60], cells[:, 60:]
    y = y / y.std(axis=1, keepdims=True) + 0.1 * rng.normal(size=y.shape)
    return quick(X, y, model=PosteriorConnectivity())
