"""The low-rank model's quick search over λ against an exhaustive one, on the public sets."""

import argparse
import warnings
from functools import partial

import numpy as np

from connfit import LowRankConnectivity
from connfit.solvers.threads import threads_for
from experiments.adjusted_input import held_out
from experiments.public_sets import SETS
from experiments.timing import timed

# Setting a tolerance makes every fit of the search reach it.
SEARCHES = {"quick": LowRankConnectivity(), "exhaustive": LowRankConnectivity(tol=1e-3)}


def compare_searches(name: str, n_deals: int) -> None:
    data = SETS[name]()
    for search, model in SEARCHES.items():
        deals = [
            timed(partial(held_out, data, False, model=model, seed=seed)) for seed in range(n_deals)
        ]
        seconds = np.mean([seconds for seconds, _ in deals])
        score = np.mean([run.scores()["pairs"]["model"] for _, run in deals])
        print(f"{name}, {search}: R² {score:.3f} in {seconds:.0f} s a deal", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["Mitral, high", "Layer 2"])
    parser.add_argument("--deals", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with threads_for(0):
        for name in options.sets:
            compare_searches(name, options.deals)
