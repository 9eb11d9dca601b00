"""Small seeded problems, and the losses written densely, apart from the package."""

import numpy as np

from connfit import analyse

LEAN = {"lam_grid": "coarse", "boxed": False, "bootstrap": 200, "shuffles": 0}
THREE_FOLDS = {"n_splits": 3, "n_inner": 2}


def quick(*data, **settings):
    """``analyse``, without the parts that cost most."""
    return analyse(*data, **(LEAN | settings))


def verdicts(result):
    return result.tables["claims"].set_index("name")["verdict"].to_dict()


def random_pair(seed=0, n_stimuli=9, n_channels=14, n_outputs=11):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_stimuli, n_channels)), rng.normal(size=(n_stimuli, n_outputs))


def planted(seed=0, n_stimuli=20, n_channels=40, weights=(0.8, -0.5), gains=False):
    """X, the noise-free output of a circuit with modes in the span of X, and those modes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_stimuli, n_channels))
    modes = np.linalg.qr(X.T @ rng.normal(size=(n_stimuli, len(weights))))[0].T
    if gains:
        return X, X * rng.uniform(0.3, 1.7, n_channels), modes
    return X, X + (X @ modes.T * weights) @ modes, modes


def dense_loss(Z, X, C, lam):
    return 0.5 * np.sum((X @ Z.T @ Z @ X.T - C) ** 2) + lam / 2 * np.sum((Z - np.eye(len(Z))) ** 2)


def boxed_loss(d, u, signs, X, C, lam, w=1.0, orthogonal=False):
    modes = (u.T * signs) @ u
    penalty = np.sum(modes**2) if orthogonal else np.sum(np.sum(u**2, axis=1) ** 2)
    residual = X @ (np.diag(d**2) + modes) @ X.T - C
    return 0.5 * np.sum(residual**2) + lam / 2 * np.sum((d - 1) ** 2) + w * lam / 2 * penalty


def top_unit(X):
    return np.linalg.norm(X, 2) ** 4


def rms_scaled(X, y):
    X = X / np.sqrt(np.mean(X**2))
    return X, y * np.linalg.norm(X) / np.linalg.norm(y)
