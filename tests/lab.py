"""A lab's own models, baseline and data source, which inherit nothing from connfit."""

import warnings

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from connfit import ConnfitWarning, simulate


class Neighbour(TransformerMixin, BaseEstimator):
    """Each channel is inhibited by the one ``reach`` places before it, and not the reverse."""

    def __init__(self, inhibition=0.0, reach=1):
        self.inhibition = inhibition
        self.reach = reach

    def search_grid(self, lams):
        return {"inhibition": [0.0, 0.4, 0.8], "reach": [1, 2, 3]}

    def fit(self, X, y):
        identity = np.eye(X.shape[1])
        self.connectivity_ = identity - self.inhibition * np.roll(identity, self.reach, axis=0)
        return self

    def transform(self, X):
        return X @ self.connectivity_.T

    def predict_similarity(self, X):
        return self.transform(X) @ self.transform(X).T


class Gain(TransformerMixin, BaseEstimator):
    def __init__(self, lam=1.0):
        self.lam = lam

    def fit(self, X, y):
        self.connectivity_ = np.eye(X.shape[1]) + np.ones(X.shape[1]) / (1 + self.lam)
        return self

    def transform(self, X):
        return X @ self.connectivity_

    def predict_similarity(self, X):
        return self.transform(X) @ self.transform(X).T


def doubtful_recordings():
    warnings.warn("The lamp flickered.", ConnfitWarning, stacklevel=1)
    return simulate(6, 8)


def nearest(known):
    """Each stimulus gets the output of the training stimulus with the nearest input."""
    closest = np.linalg.norm(known.X[:, None] - known.X_train, axis=2).argmin(axis=1)
    return known.C_train[np.ix_(closest, closest)]
