"""The baselines: simpler predictors, scored on the same folds as the circuit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import eigsh

from connfit._arrays import Array, Mask
from connfit.errors import InputError
from connfit.solvers.subspace import factorise, leading_singular_values

# Above so many stimuli, one eigenvector is found much sooner than all.
_MANY = 200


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
        inner: where trials or channels are held out, the inner folds of the training data: what
            each knows, and the similarity that it holds out, with NaN where that is not scored.
    """

    X: Array
    train: Mask
    X_train: Array
    C_train: Array
    y_train: Array | None = None
    matched: bool = False
    inner: Sequence[tuple["Known", Array]] = ()

    @property
    def y(self) -> Array:
        """``y_train``, which a predictor of responses is always given."""
        if self.y_train is None:
            raise InputError("This fold has no responses to predict. Use known.C_train.")
        return self.y_train

    @cached_property
    def ridge(self) -> Array:
        """H, such that ridge regression predicts the responses H·y_train.

        The regression has an intercept, and its penalty is chosen by leave-one-out error, which
        needs only C. Where stimuli are held out, a training stimulus keeps its recorded output.
        """
        n, mean = len(self.X_train), self.X_train.mean(axis=0)
        centred = self.X_train - mean
        # Rounding in the mean would otherwise pass for one more direction.
        axes, s, basis = factorise(centred - centred.mean(axis=0))
        # A large baseline that all stimuli share must not put every penalty above what varies.
        top = min(leading_singular_values(self.X_train)[0] ** 2, 1e3 * s.max(initial=0) ** 2)
        alpha = min(top * np.logspace(-6, 1, 29), key=_leave_one_out(axes, s**2, self.C_train))
        H = (basis.coordinates(self.X - mean) * (s / (s**2 + alpha))) @ axes.T + 1 / n
        if not self.train.all():
            H[self.train] = np.eye(n)
        return H

    @cached_property
    def strengths(self) -> tuple[Array, Array]:
        """Each stimulus's output strength, as far as it is known; and the training ones.

        A training stimulus's strength is its share in the leading eigenvector of C. That of a
        held-out one is regressed on a constant and its input's mean and norm. If none is held out,
        they are all regressed so.
        """
        C = self.C_train
        if len(C) > _MANY and C.any():
            values, vectors = eigsh(C, 1, which="LA", v0=np.random.default_rng(0).random(len(C)))
        else:
            values, vectors = np.linalg.eigh(C)
        recorded = vectors[:, -1] * np.sqrt(max(values[-1], 0))
        slopes = np.linalg.lstsq(_size_features(self.X_train), recorded, rcond=1e-10)[0]
        strengths = _size_features(self.X) @ slopes
        if not self.train.all():
            strengths[self.train] = recorded
        return strengths, recorded


def _size_features(X: Array) -> Array:
    """For each stimulus: a constant, and its input's mean and norm."""
    return np.column_stack([np.ones(len(X)), X.mean(axis=1), np.linalg.norm(X, axis=1)])


def _leave_one_out(axes: Array, squares: Array, C: Array) -> Callable[[float], float]:
    """Ridge regression's leave-one-out error, as a function of its penalty.

    A residual has a part along the centred input's ``axes``, which the penalty scales, and a
    fixed part outside them and the intercept.
    """
    n, means = len(C), C.mean(axis=0)
    images = (C - means) @ axes
    images -= images.mean(axis=0)
    turned = axes.T @ images
    outside_squares, outside_share = np.zeros(n), np.zeros(n)
    cross = images - axes @ turned
    if len(squares) < n - 1:
        centred_squares = C.diagonal() - 2 * means + means.mean()
        outside_squares = centred_squares - np.sum(axes * (images + cross), axis=1)
        outside_share = 1 - 1 / n - np.sum(axes**2, axis=1)
    else:
        cross[:] = 0

    def error(alpha: float) -> float:
        left = axes * (alpha / (squares + alpha))
        residuals = outside_squares + np.sum(left * (left @ turned + 2 * cross), axis=1)
        return float(np.sum(residuals / (outside_share + np.sum(left * axes, axis=1)) ** 2))

    return error


Predictor = Callable[[Known], Array | None]


@dataclass(frozen=True)
class Baseline:
    """A simple predictor, which a circuit should beat.

    Attributes:
        name: its name in metrics, as in ``r2_blind``.
        title: its name in a sentence.
        similarity: its prediction for every pair of the stimuli in ``Known.X``.
        responses: its prediction of their responses, if it has one.
        anchored: whether it uses a training stimulus's recorded output in that one's pairs.
    """

    name: str
    title: str
    similarity: Predictor
    responses: Predictor | None = None
    anchored: bool = True


def _recall(known: Known, guess: Callable[[Known], Array]) -> float:
    """The share of the training similarity's departure from a guess that recurs in new data.

    It is the slope of held-out on training departures in the inner folds, between 0 and 1, and is
    0 where stimuli are held out, since nothing of them can be remembered.
    """
    products = squares = 0.0
    for inner, observed in known.inner:
        scored, guessed = ~np.isnan(observed), guess(inner)
        trained = (inner.C_train - guessed)[scored]
        products += float(trained @ (observed - guessed)[scored])
        squares += float(trained @ trained)
    if not squares:
        return 0.0
    slope = float(np.clip(products / squares, 0, 1))
    # The outer fold trains on more data than an inner one; this is the Spearman-Brown correction.
    more = len(known.inner) / (len(known.inner) - 1)
    return more * slope / (1 + (more - 1) * slope)


def _remembered(
    known: Known, guess: Callable[[Known], Array], guessed: Array, seen: Array
) -> Array:
    """A circuit can remember the stimuli that it has seen, so a baseline may too."""
    recall = _recall(known, guess)
    return guessed + recall * (seen - guessed) if recall else guessed


def _with_memory(guess: Callable[[Known], Array]) -> Predictor:
    return lambda known: _remembered(known, guess, guess(known), known.C_train)


def _mean_similarity(known: Known) -> Array:
    """For a training stimulus paired with a held-out one, its mean similarity to the other
    training stimuli. For any other pair, the grand mean."""
    C, train = known.C_train, known.train
    means = (C.sum(axis=1) - C.diagonal()) / max(len(C) - 1, 1)
    prediction = np.full((len(train), len(train)), means.mean())
    prediction[np.ix_(train, ~train)] = means[:, None]
    prediction[np.ix_(~train, train)] = means
    return prediction


def _product_of_strengths(known: Known) -> Array:
    strengths, _ = known.strengths
    return np.outer(strengths, strengths)


def _scaled_input(known: Known) -> Array:
    """The input's similarity, times a factor and plus a constant that fit the training pairs."""
    pairs = np.triu_indices(len(known.C_train), 1)
    given, observed = (known.X_train @ known.X_train.T)[pairs], known.C_train[pairs]
    centred = given - given.mean()
    factor = max(centred @ observed, 0) / (centred @ centred or 1.0)
    return factor * (known.X @ known.X.T - given.mean()) + observed.mean()


def _ridge_similarity(known: Known) -> Array:
    """H C Hᵀ, without multiplying by the rows of H that only pick a training stimulus."""
    held, H = ~known.train, known.ridge
    if not held.any():
        return H @ known.C_train @ H.T
    predicted = np.empty((len(H), len(H)))
    predicted[np.ix_(~held, ~held)] = known.C_train
    predicted[held] = H[held] @ known.C_train @ H.T
    predicted[:, held] = predicted[held].T
    return predicted


def _scaled_responses(known: Known) -> Array | None:
    if not known.matched:
        return None
    guessed = known.X * np.vdot(known.X_train, known.y) / np.vdot(known.X_train, known.X_train)
    return _remembered(known, _scaled_input, guessed, known.y)


def _blind_responses(known: Known) -> Array:
    guessed = np.zeros((len(known.X), 1)) + known.y.mean(axis=0)
    return _remembered(known, _mean_similarity, guessed, known.y)


def _strength_responses(known: Known) -> Array:
    strengths, recorded = known.strengths
    guessed = np.outer(strengths, recorded @ known.y / (recorded @ recorded or 1.0))
    return _remembered(known, _product_of_strengths, guessed, known.y)


BASELINES = (
    Baseline(
        "identity",
        "the identity circuit",
        lambda known: known.X @ known.X.T,
        lambda known: known.X if known.matched else None,
        anchored=False,
    ),
    Baseline(
        "scaled",
        "the input with one overall gain",
        _with_memory(_scaled_input),
        _scaled_responses,
        anchored=False,
    ),
    Baseline("blind", "the input-blind baseline", _with_memory(_mean_similarity), _blind_responses),
    Baseline(
        "strength",
        "the strength-only baseline",
        _with_memory(_product_of_strengths),
        _strength_responses,
    ),
    Baseline(
        "ridge",
        "ridge regression",
        _ridge_similarity,
        lambda known: known.ridge @ known.y,
    ),
)


def title_of(opponent: str) -> str:
    """What a sentence calls the baseline of this name, or the second model (``versus``)."""
    if opponent == "versus":
        return "the second model"
    titles = {baseline.name: baseline.title for baseline in BASELINES}
    return titles.get(opponent, f"the {opponent} baseline")
