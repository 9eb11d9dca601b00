"""The six public sets: how well each model and baseline predicts, over ten deals of the folds.

The part ``search`` compares the low-rank model's quick search over λ with an exhaustive one.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from connfit import (
    Dataset,
    FreeConnectivity,
    LowRankConnectivity,
    PosteriorConnectivity,
    Preprocessor,
    analyse,
    load_chae2019,
    load_pashkovski2020,
)
from connfit.evaluation.folds import CrossValidation
from connfit.evaluation.held_out import cross_validate
from connfit.evaluation.selection import Search
from connfit.evaluation.splits import LayerArrays
from connfit.solvers.threads import threads_for
from experiments.timing import timed

SEEDS = range(10)
COLUMNS = {
    "blind": "r2_blind",
    "strength": "r2_strength",
    "ridge": "r2_ridge",
    "posterior": "r2_test",
    "anchored": "r2_test_anchored",
    "unseen": "r2_test_unseen",
    "ridge, unseen": "r2_ridge_unseen",
    "blind, unseen": "r2_blind_unseen",
}


def public_sets() -> Iterator[Dataset]:
    for cell_type in ("mitral", "tufted"):
        for concentration in ("high", "low"):
            yield load_chae2019(cell_type, concentration)
    for layer in (2, 3):
        yield load_pashkovski2020(layer)


def row(data: Dataset) -> dict[str, object]:
    """Each score's mean over the deals, and the range of each model's own."""

    def metrics(model: object, preprocess: str = "auto") -> pd.DataFrame:
        settings: dict[str, Any] = {
            "model": model,
            "preprocess": preprocess,
            "boxed": False,
            "shuffles": 0,
        }
        return pd.DataFrame(analyse(data, seed=seed, **settings).metrics for seed in SEEDS)

    posterior = metrics(PosteriorConnectivity())
    by_model = {
        "free": metrics(FreeConnectivity()),
        "free, rms": metrics(FreeConnectivity(), "rms"),
        "posterior": posterior,
    }
    cells: dict[str, object] = {"data": data.name}
    cells |= {name: posterior[metric].mean() for name, metric in COLUMNS.items()}
    for name, deals in by_model.items():
        cells[name] = deals["r2_test"].mean()
        cells[f"{name} range"] = f"{deals['r2_test'].min():.2f} to {deals['r2_test'].max():.2f}"
        for k in (0, 2, 8):
            cells[f"{name}, {k} modes"] = deals[f"r2_modes_{k}"].mean()
    return cells


def scores() -> None:
    table = pd.DataFrame(map(row, public_sets())).set_index("data")
    print(table.round(2).T.to_string())
    for name in ("blind", "ridge"):
        print(f"Anchored posterior minus {name}: {(table['anchored'] - table[name]).mean():+.3f}")


def search() -> None:
    for data in public_sets():
        for name, tol in (("quick", None), ("exhaustive", 1e-3)):
            run = partial(
                cross_validate, LayerArrays.of(data), Search(LowRankConnectivity(tol=tol))
            )
            defaults = CrossValidation(preprocessor=Preprocessor(adjust=True))
            with threads_for(0):
                deals = [timed(partial(run, replace(defaults, seed=seed), ())) for seed in SEEDS]
            seconds = np.mean([seconds for seconds, _ in deals])
            score = np.mean([held_out.scores()["pairs"]["model"] for _, held_out in deals])
            print(f"{data.name}, {name}: R² {score:.3f} in {seconds:.0f} s a deal", flush=True)


if __name__ == "__main__":
    parts = {"scores": scores, "search": search}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, default="scores")
    parts[parser.parse_args().part]()
