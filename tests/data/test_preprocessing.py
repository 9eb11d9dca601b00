import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore
from sklearn.utils.estimator_checks import parametrize_with_checks

from connfit import InputError, Preprocessor, simulate
from tests.problems import random_pair

X = 3 + 5 * random_pair()[0]


@parametrize_with_checks(
    [Preprocessor(), Preprocessor("channel", "channel"), Preprocessor(adjust=True)]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("by", "axis"), [("stimulus", 1), ("channel", 0)])
def test_centring_and_z_scoring(by, axis):
    assert Preprocessor(by, by).fit_transform(X) == pytest.approx(zscore(X, axis=axis))
    assert Preprocessor(by, rms=False).fit_transform(X) == pytest.approx(
        X - X.mean(axis, keepdims=True)
    )


def test_named_channels_are_taken_by_name():
    scaler, frame = Preprocessor("channel").fit(X), pd.DataFrame(X).add_prefix("g")
    scaler.channels_ = list(frame.columns)
    assert scaler.transform(frame.iloc[:, ::-1]) == pytest.approx(scaler.transform(X))
    with pytest.raises(InputError, match="such as 'g3'"):
        scaler.transform(frame.drop(columns="g3"))


def test_the_simulator_applies_its_planted_circuit_and_follows_its_seed():
    data = simulate(noise=0)
    truth = data.planted
    assert data.inputs.shape == (5, 48, 148)
    assert data.y == pytest.approx(
        data.X @ (np.diag(truth.diagonal) + (truth.modes.T * truth.weights) @ truth.modes)
    )
    assert simulate().digest() == simulate().digest() != simulate(seed=1).digest()
