"""On simulated data: how often the 95% intervals cover, and the permutation test errs at 5%.

Panels are drawn from one large population of stimuli under one circuit. The true value of a
score is its mean over the panels. Under the null, the two layers see unrelated stimuli.
"""

import argparse
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.stats import binomtest
from sklearn.utils.parallel import Parallel, delayed

from connfit import FreeConnectivity, simulate
from connfit.evaluation.intervals import Bootstrap, Interval
from connfit.evaluation.lam_grid import LamGrid
from connfit.evaluation.nested import Protocol, cross_validate
from connfit.evaluation.permutation import null_scores, p_value
from connfit.evaluation.schemes import Panel, Scheme

POPULATION = 4000
MODEL = [FreeConnectivity()]
GRID = LamGrid([1, 1e-1, 1e-2, 1e-3, 1e-4], relative=True)


@cache
def population(noise: float) -> Panel:
    return Panel.of(simulate(n_inputs=60, n_stimuli=POPULATION, n_trials=3, noise=noise))


def draw(noise: float, n_stimuli: int, seed: list[int]) -> Panel:
    return population(noise).stimuli(
        np.random.default_rng(seed).choice(POPULATION, n_stimuli, replace=False)
    )


def intervals(panel: Panel, scheme: str, seed: int) -> list[Interval]:
    protocol = Protocol(Scheme(scheme, n_inner=3), grid=GRID, seed=seed)
    pairs = cross_validate(panel, MODEL, protocol).pairs
    bootstrap = Bootstrap(panel.n_stimuli, 2000, seed)
    return [
        bootstrap.r2(pairs),
        *(bootstrap.difference(pairs, pairs, x) for x in ("blind", "identity")),
    ]


def rejects(panel: Panel, other: Panel, seed: int) -> bool:
    panel = replace(panel, inputs=other.inputs)
    protocol = Protocol(
        Scheme(n_splits=3, n_inner=2), grid=LamGrid([1, 1e-2, 1e-4], relative=True), seed=seed
    )
    score = cross_validate(panel, MODEL, protocol).pairs.r2("model")
    assert score is not None
    return p_value(score, null_scores(panel, MODEL, protocol, 19)) <= 0.05


def share(hits: list[bool]) -> str:
    low, high = binomtest(sum(hits), len(hits)).proportion_ci()
    return f"{np.mean(hits):.1%} ({low:.1%} to {high:.1%})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panels", type=int, default=400)
    # Seeds below 2,000 served to design the intervals, so they cannot test them.
    seeds = range(2000, 2000 + parser.parse_args().panels)
    print(f"Simulated, {len(seeds)} panels a row; in brackets, each share's own 95% interval.")
    cases = [("stimuli", noise, n) for noise in (0.5, 2.0) for n in (8, 20, 48)]
    for case in [*cases, ("trials", 1.0, 20), ("channels", 1.0, 20)]:
        found = Parallel(-1)(
            delayed(intervals)(draw(*case[1:], [0, seed]), case[0], seed) for seed in seeds
        )
        covered = []
        for column in zip(*found, strict=True):
            truth = np.mean([interval.value for interval in column])
            covered.append(
                share([bool(interval.low <= truth <= interval.high) for interval in column])
            )
        print(
            "cv={}, noise {}, {} stimuli: R² {}; against blind {}; against identity {}".format(
                *case, *covered
            ),
            flush=True,
        )
    rejected = Parallel(-1)(
        delayed(rejects)(draw(1.0, 16, [1, seed]), draw(1.0, 16, [2, seed]), seed) for seed in seeds
    )
    print(f"True null, 16 stimuli, 19 permutations: rejected at 5% in {share(rejected)}")
