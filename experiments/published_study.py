"""The published workflow on simulated data: 50 seeds × 21 λ, each a joint fit of 10 trial pairs.

A seed holds out a random fifth of the 48 odours, and scores every λ on them.
"""

import argparse
import time

import numpy as np
from sklearn.model_selection import ShuffleSplit
from sklearn.utils.parallel import Parallel, delayed

from connfit import FreeConnectivity, simulate
from connfit._arrays import Array
from connfit.estimators.similarity import r2

RELATIVE_LAMS = np.logspace(0, -5, 21)


def one_seed(seed: int) -> tuple[Array, float]:
    """Held-out R² for each λ, and the largest duality gap."""
    data = simulate(n_inputs=148, n_stimuli=48, n_trials=10)
    train, test = next(ShuffleSplit(1, test_size=0.2, random_state=seed).split(data.X))
    X, y = (layer[:, train].reshape(-1, 148) for layer in (data.inputs, data.outputs))
    lams = RELATIVE_LAMS * (np.linalg.norm(X, 2) ** 2 / 10) ** 2
    models = list(FreeConnectivity(tol=1e-9).path(X, y, lams, np.repeat(range(10), len(train))))
    held_out = np.isin(np.arange(48), test)
    scored = np.triu(held_out[:, None] | held_out, 1)
    observed = (data.y @ data.y.T)[scored]
    scores = [r2(observed, model.predict_similarity(data.X)[scored]) for model in models]
    return np.array(scores), max(model.dual_gap_ for model in models)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    seeds = range(parser.parse_args().seeds)
    started = time.perf_counter()
    results = Parallel(-1)(delayed(one_seed)(seed) for seed in seeds)
    seconds = time.perf_counter() - started
    curve = np.mean([scores for scores, _ in results], axis=0)
    print(
        f"{len(seeds) * len(curve):,} fits in {seconds:.0f} s; largest gap "
        f"{max(gap for _, gap in results):.0e}. Best mean R² {curve.max():.3f}, at λ/s₁⁴ = "
        f"{RELATIVE_LAMS[curve.argmax()]:.1e}."
    )
