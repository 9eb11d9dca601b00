"""How often the 95% intervals on gains and listed weights cover their target, on simulated data.

Each study draws its stimuli from one large population. The target is the mean fit over many such
studies. Coverage of the planted circuit is given too, though the intervals do not promise it.
"""

import argparse
from typing import Any

import numpy as np

from connfit import FreeConnectivity, simulate
from connfit.circuit.readouts import read_circuit
from connfit.estimators.matched import MatchedConnectivity
from connfit.solvers.circuit import Circuit

POPULATION = 3000


def coverage(model: Any, n_channels: int, n_stimuli: int, null: bool, studies: int) -> Any:
    """Rows are the mean fit, the planted circuit and I; columns are gains and listed weights."""
    flat: dict[str, Any] = {"weights": (), "diagonal_spread": 0} if null else {}
    data = simulate(n_channels, POPULATION, n_trials=1, noise=0.25, **flat)
    assert data.planted is not None
    rng = np.random.default_rng(0)

    def fit(rows: Any) -> Circuit:
        return model.fit(data.X[rows], data.y[rows]).circuit()

    draws = [rng.choice(POPULATION, n_stimuli, replace=False) for _ in range(studies + 300)]
    others = np.array([fit(rows).dense() for rows in draws[studies:]])
    planted = Circuit(data.planted.diagonal, data.planted.weights, data.planted.modes).dense()
    circuits = others.mean(axis=0), planted, np.eye(n_channels)
    targets = [(Z.diagonal(), np.linalg.inv(Z)) for Z in circuits]
    covered, names = np.zeros((3, 2)), list(map(str, range(n_channels)))
    for rows in draws[:studies]:
        halves = [fit(rng.permutation(rows)[: n_stimuli // 2]) for _ in range(30)]
        readout = read_circuit(fit(rows), names, resamples=halves)
        gains, pairs = readout.tables["gains"], readout.tables["strongest_pairs"]
        for row, (diagonal, W) in zip(covered, targets, strict=True):
            listed = W[pairs["to"].astype(int), pairs["from"].astype(int)]
            row[0] += np.mean((gains["gain_low"] <= diagonal) & (diagonal <= gains["gain_high"]))
            row[1] += np.mean((pairs["weight_low"] <= listed) & (listed <= pairs["weight_high"]))
    return covered / studies


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=20)
    studies = parser.parse_args().studies
    for model in (MatchedConnectivity(), FreeConnectivity()):
        for n_channels, n_stimuli, null in ((7, 18, 0), (10, 60, 0), (60, 20, 0), (60, 20, 1)):
            fits, truth, identity = coverage(model, n_channels, n_stimuli, bool(null), studies)
            print(
                f"{type(model).__name__}, {n_channels} channels × {n_stimuli} stimuli"
                f"{', no circuit' if null else ''}: gains {fits[0]:.0%}, weights {fits[1]:.0%} "
                f"(of the planted circuit: {truth[0]:.0%} and {truth[1]:.0%}); "
                f"{1 - identity[1]:.0%} of the listed weights differ from 0",
                flush=True,
            )
