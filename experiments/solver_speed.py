"""The free model's fit against dense L-BFGS-B, and against one product of X with itself; and the
posterior model's against scikit-learn's ridge regression.

Every connfit time is for the public estimator, input checks and certificate included.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.optimize import minimize
from sklearn.linear_model import RidgeCV
from threadpoolctl import threadpool_limits

from connfit import FreeConnectivity, PosteriorConnectivity, Preprocessor, load_chae2019
from connfit._arrays import Array
from connfit.solvers.free import loss_and_gradient
from experiments.timing import peak_bytes, timed

GAP = 1e-9


def dense_losses(X: Array, y: Array, lams: Sequence[float]) -> list[float]:
    """L-BFGS-B on all of Z from the identity, at SciPy's default tolerances."""
    n, pairs = X.shape[1], [(X, y @ y.T)]

    def objective(flat: Array, lam: float) -> tuple[float, Array]:
        loss, gradient = loss_and_gradient(flat.reshape(n, n), pairs, lam)
        return loss, gradient.ravel()

    return [
        minimize(objective, np.eye(n).ravel(), (lam,), "L-BFGS-B", jac=True).fun for lam in lams
    ]


def against_dense(work: str, X: Array, y: Array, lams: Sequence[float]) -> None:
    y = y * np.linalg.norm(X) / np.linalg.norm(y)
    slow, losses = timed(lambda: dense_losses(X, y, lams))
    model = FreeConnectivity(lams[0], tol=GAP)
    fast, models = timed(
        lambda: list(model.path(X, y, lams)) if lams[1:] else [model.fit(X, y)], 20
    )
    gap = max(model.dual_gap_ for model in models)
    excess = max(model.loss_ / loss - 1 for model, loss in zip(models, losses, strict=True))
    measured = (
        f"{slow / fast:,.0f}× faster ({1e3 * fast:.1f} ms against {slow:.1f} s), "
        f"gap {gap:.0e}, loss relative to the baseline's at most {excess:+.0e}"
    )
    print(f"{work}: {measured}.")


def chae() -> None:
    data = load_chae2019()
    against_dense("Chae, λ = 1e6", Preprocessor().fit_transform(data.X), data.y, [1e6])


def path() -> None:
    data = load_chae2019()
    X = Preprocessor().fit_transform(
        data.X[:, np.random.default_rng(0).choice(871, 148, replace=False)]
    )
    lams = np.linalg.norm(X, 2) ** 4 * np.logspace(0, -5, 6)
    against_dense("148 of its channels, six λ", X, data.y, list(lams))


def against_product(n_channels: int, n_stimuli: int) -> None:
    """Simulated: both layers mix twenty shared sources of falling strength with their own noise."""
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(n_stimuli, 20)) / np.sqrt(np.arange(1, 21))
    X, y = (rng.standard_normal((n_stimuli, n)) for n in (n_channels, 1000))
    for layer in (X, y):
        layer += (sources * rng.uniform(0.5, 1.5, 20)) @ rng.normal(size=(20, layer.shape[1]))
    y *= np.linalg.norm(X) / np.linalg.norm(y)
    product, gram = timed(lambda: X @ X.T, 3)
    fit = partial(FreeConnectivity(1e-3 * np.linalg.eigvalsh(gram)[-1] ** 2, tol=GAP).fit, X, y)
    seconds, model = timed(fit, 3)
    memory = peak_bytes(fit) / X.nbytes
    measured = (
        f"{seconds / product:.1f}× one product ({seconds:.2f} s against {product:.2f} s), "
        f"gap {model.dual_gap_:.0e}, {model.n_iter_} steps, extra memory {memory:.2g}× X"
    )
    print(f"{n_channels:,} × {n_stimuli:,}: {measured}.")


def against_ridge() -> None:
    """Both choose their own regularisation, and predict the responses."""
    data = load_chae2019()
    X, y = data.X, data.y
    ridge = RidgeCV(np.linalg.norm(X, 2) ** 2 * np.logspace(-6, 1, 29))
    slow = timed(lambda: ridge.fit(X, y).predict(X), 20)[0]
    fast = timed(lambda: PosteriorConnectivity().fit(X, y).predict(X), 20)[0]
    print(f"Chae, posterior: {slow / fast:.1f}× faster than RidgeCV's {1e3 * slow:.1f} ms.")


CASES: dict[str, Callable[[], None]] = {
    "chae": chae,
    "path": path,
    "ridge": against_ridge,
    "wide": partial(against_product, 1_000_000, 100),
    "large": partial(against_product, 20_000, 1000),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES, nargs="+", default=list(CASES))
    with threadpool_limits(1):
        for name in parser.parse_args().only:
            CASES[name]()
