"""What does preprocess=auto do to the free model's held-out R², and can it be fooled?

The part ``public`` scores the six public sets with 16 deals of the folds. The part ``null`` scores
layers that have no circuit between them, and counts how often the fit is said to beat a baseline
that knows nothing of the input's pattern. Only the held-out scores of a run are computed.
"""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from connfit import Dataset, load_chae2019, load_pashkovski2020
from connfit.config import Config
from connfit.evaluation.held_out import HeldOut, cross_validate
from connfit.evaluation.scores import Bootstrap
from connfit.solvers.threads import threads_for
from connfit.steps.arrangement import arrange
from connfit.steps.procedure import Procedure
from experiments.panels import Design
from experiments.public_sets import SETS

# Seeds below this served to choose the method, so they cannot test it.
FIRST_SEED = 7000


def held_out(data: Dataset, with_baselines: bool, **settings: Any) -> HeldOut:
    """The outer folds of ``analyse(data, **settings)``."""
    arranged, procedure = arrange(data.in_name_order(), Procedure.of(Config(**settings)))
    baselines = procedure.baselines if with_baselines else ()
    return cross_validate(arranged.arrays, procedure.search, procedure.validation, baselines)


def study_public_sets(preprocess: str, seeds: range) -> None:
    rows = {}
    for name, load in SETS.items():
        data = load()
        runs = (held_out(data, False, preprocess=preprocess, seed=seed) for seed in seeds)
        scores = np.array([run.scores()["pairs"]["model"] for run in runs])
        rows[name] = {
            "mean": scores.mean(),
            "lowest": scores.min(),
            "highest": scores.max(),
            "range": np.ptp(scores),
        }
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string())
    print(f"Mean of the six: {table['mean'].mean():.3f}. Widest range: {table['range'].max():.3f}.")


def layers_without_a_circuit(seed: int) -> Iterator[tuple[str, Dataset]]:
    yield "simulated noise", Design("stimuli", 30, link="noise").draw(seed)
    yield "simulated, unrelated", Design("stimuli", 30, link="unrelated", spread=0.5).draw(seed)
    yield "simulated, shared strength", Design("stimuli", 30, link="gain", spread=0.5).draw(seed)
    for data in (load_chae2019(), load_pashkovski2020()):
        order = np.random.default_rng(seed).permutation(len(data.stimuli))
        yield f"{data.name}, odours shuffled", Dataset(data.X[order], data.y)


def study_nulls(preprocess: str, seeds: range) -> None:
    rows = []
    for seed in seeds:
        for name, data in layers_without_a_circuit(seed):
            run = held_out(data, True, preprocess=preprocess, seed=seed)
            pairs, bootstrap = run.totals["pairs"], Bootstrap(run.units, Config.bootstrap, seed)
            row: dict[str, Any] = {"layers": name, "mean R²": pairs.r2("model")}
            for baseline in ("blind", "strength"):
                lead = bootstrap.difference(pairs, "model", pairs, baseline)
                row[f"share that beat {baseline}"] = lead.low is not None and lead.low > 0
            rows.append(row)
    print(pd.DataFrame(rows).groupby("layers", sort=False).mean().round(2).to_string())


if __name__ == "__main__":
    parts = {"public": study_public_sets, "null": study_nulls}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, default="public")
    parser.add_argument("--preprocess", default=Config.preprocess)
    parser.add_argument("--seeds", type=int, default=16)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"preprocess={options.preprocess}, {options.seeds} seeds")
    with threads_for(0):
        parts[options.part](options.preprocess, range(FIRST_SEED, FIRST_SEED + options.seeds))
