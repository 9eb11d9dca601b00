import numpy as np
import pytest

from connfit import (
    Dataset,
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
def planted(quick):
    """A layer with one amplified and one suppressed mode, which the tests find."""
    return quick(simulate(30, 24, noise=0.2))


@pytest.fixture(scope="session")
def broad(quick):
    """A layer that rescales every direction, recorded in fields of view that differ much."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(24, 16))
    fields = [features * rng.lognormal(0, 0.9, 16) for _ in range(3)]
    y = np.hstack([field @ rng.normal(size=(16, 300)) for field in fields])
    data = Dataset(
        features @ rng.normal(size=(16, 900)),
        y,
        input_groups=np.repeat(["mouse a", "mouse b", "mouse c"], 300).tolist(),
        output_groups=np.repeat(["field 1", "field 2", "field 3"], 300).tolist(),
    )
    return quick(data, model=PosteriorConnectivity(), shuffles=0)


@pytest.fixture(scope="session")
def changed(quick):
    """A layer that normalises each stimulus, seen in other cells than its input."""
    rng = np.random.default_rng(0)
    cells = rng.lognormal(size=(20, 1)) * rng.normal(size=(20, 4)) @ rng.normal(size=(4, 120))
    X, y = cells[:, :60], cells[:, 60:]
    y = y / y.std(axis=1, keepdims=True) + 0.1 * rng.normal(size=y.shape)
    return quick(X, y, model=PosteriorConnectivity())
