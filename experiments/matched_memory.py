"""The memory that a matched fit needs, for each structure, on simulated data."""

import argparse
import time
from functools import partial

from connfit import Dataset, MatchedConnectivity, simulate
from connfit.solvers.matched import STRUCTURES
from experiments.timing import peak_bytes


def fit_and_use(data: Dataset, structure: str) -> None:
    model = MatchedConnectivity(structure).fit(data.X, data.y)
    model.predict(data.X)
    model.circuit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channels", type=int, default=20_000)
    parser.add_argument("--stimuli", type=int, default=50)
    size = parser.parse_args()
    # A weight below −1 gives Z a negative eigenvalue, so that the psd fit has to iterate.
    data = simulate(size.channels, size.stimuli, n_trials=1, weights=(0.8, -2), rotation=30)
    for structure in STRUCTURES:
        started = time.process_time()
        peak = peak_bytes(partial(fit_and_use, data, structure))
        peak += data.inputs.nbytes + data.outputs.nbytes
        seconds = time.process_time() - started
        print(f"{structure}: {peak / 1e6:.0f} MB with the data, {seconds:.2f} CPU seconds.")
