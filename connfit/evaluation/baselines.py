"""The baselines: simpler predictors, scored on the same folds as the circuit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from connfit._arrays import Array, Mask


@dataclass(frozen=True, eq=False)
class Known:
    """All that a baseline may know in one fold. It holds no held-out output.

    Attributes:
        X: the input of every stimulus to predict.
        train: which of those stimuli are in training. All are, if trials or channels are held out.
        X_train: the training input, one row for each of those.
        C_train: their training output's similarity.
        y_train: their training output, if responses are to be predicted.
        matched: whether output channel i is input channel i.
        reliability: the share of the variation in ``C_train`` that should recur in the test data.
            It is learnt from inner folds where trials or channels are held out, and else is 1.
    """

    X: Array
    train: Mask
    X_train: Array
    C_train: Array
    y_train: Array | None = None
    matched: bool = False
    reliability: float = 1.0

    @property
    def y(self) -> Array:
        """``y_train``, which a predictor of responses is always given."""
        assert self.y_train is not None
        return self.y_train

    @cached_property
    def ridge(self) -> Array:
        """H, such that ridge regression predicts the responses H·y_train.

        The regression has an intercept, and its penalty is chosen by leave-one-out error, which
        needs only C. Where stimuli are held out, a training stimulus keeps its recorded output.
        """
        n, mean = len(self.X_train), self.X_train.mean(axis=0)
        centred = self.X_train - mean
        squares, axes = np.linalg.eigh(centred @ centred.T)
        kept = squares > 1e-12 * squares[-1]
        squares, axes = squares[kept], axes[:, kept]
        alphas = np.linalg.eigvalsh(self.X_train @ self.X_train.T)[-1] * np.logspace(-6, 1, 29)
        errors = []
        for alpha in alphas:
            left = np.eye(n) - 1 / n - (axes * (squares / (squares + alpha))) @ axes.T
            errors.append(np.sum(np.sum(left @ self.C_train * left, 1) / left.diagonal() ** 2))
        alpha = alphas[np.argmin(errors)]
        H = ((self.X - mean) @ centred.T @ axes / (squares + alpha)) @ axes.T + 1 / n
        if not self.train.all():
            H[self.train] = np.eye(n)
        return H

    @cached_property
    def strengths(self) -> tuple[Array, Array]:
        """Each stimulus's output strength, as far as it is known; and the training ones.

        A training stimulus's strength is its share in the leading eigenvector of C. That of a
        held-out one is regressed on a constant and its input's mean and norm.
        """
        values, vectors = np.linalg.eigh(self.C_train)
        recorded = vectors[:, -1] * np.sqrt(max(values[-1], 0))
        train, test = (
            np.c_[np.ones(len(X)), X.mean(axis=1), np.linalg.norm(X, axis=1)]
            for X in (self.X_train, self.X)
        )
        strengths = test @ np.linalg.lstsq(train, recorded, rcond=1e-10)[0]
        strengths[self.train] = recorded
        return strengths, recorded


Predictor = Callable[[Known], Array | None]


@dataclass(frozen=True)
class Baseline:
    """
    Attributes:
        name: its name in metrics, as in ``r2_blind``.
        title: its name in a sentence.
        similarity: its prediction for every pair of the stimuli in ``Known.X``.
        responses: its prediction of their responses, if it has one.
    """

    name: str
    title: str
    similarity: Predictor
    responses: Predictor | None = None


def blind(known: Known) -> Array:
    """For a training stimulus, its mean similarity to the other training stimuli; for two
    held-out ones, the grand mean. If none is held out, the training C, shrunk to its mean."""
    C, train = known.C_train, known.train
    means = (C.sum(axis=1) - C.diagonal()) / max(len(C) - 1, 1)
    if train.all():
        return means.mean() + known.reliability * (C - means.mean())
    prediction = np.full((len(train), len(train)), means.mean())
    prediction[np.ix_(train, ~train)] = means[:, None]
    prediction[np.ix_(~train, train)] = means
    return prediction


def _blind_responses(known: Known) -> Array:
    """Each channel's training mean. If no stimulus is held out, its training responses, shrunk."""
    y = known.y
    remembered = known.reliability * (y - y.mean(axis=0)) if known.train.all() else 0
    return np.zeros((len(known.X), 1)) + y.mean(axis=0) + remembered


def _strength_responses(known: Known) -> Array:
    strengths, recorded = known.strengths
    return np.outer(strengths, recorded @ known.y / (recorded @ recorded or 1.0))


BASELINES = (
    Baseline(
        "identity",
        "the identity circuit",
        lambda known: known.X @ known.X.T,
        lambda known: known.X if known.matched else None,
    ),
    Baseline("blind", "the input-blind baseline", blind, _blind_responses),
    Baseline(
        "strength",
        "the strength-only baseline",
        lambda known: np.outer(known.strengths[0], known.strengths[0]),
        _strength_responses,
    ),
    Baseline(
        "ridge",
        "ridge regression",
        lambda known: known.ridge @ known.C_train @ known.ridge.T,
        lambda known: known.ridge @ known.y,
    ),
)
