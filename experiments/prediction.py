"""The six public sets: how well each model and baseline predicts, over ten deals of the folds.

It also times the nested evaluation of the posterior model against the free model's.
"""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from connfit import (
    Dataset,
    FreeConnectivity,
    PosteriorConnectivity,
    analyse,
    load_chae2019,
    load_pashkovski2020,
)
from connfit.evaluation.held_out import cross_validate
from connfit.evaluation.nested import CrossValidation
from connfit.evaluation.schemes import Panel
from connfit.evaluation.selection import Search
from connfit.solvers.threads import threads_for
from experiments.timing import report, timed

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
    free, posterior = (
        [analyse(data, model=model, seed=seed, boxed=False, shuffles=0) for seed in SEEDS]
        for model in (FreeConnectivity(), PosteriorConnectivity())
    )
    found: dict[str, object] = {"data": data.name}
    found |= {name: np.mean([x.metrics[key] for x in posterior]) for name, key in COLUMNS.items()}
    found["free"] = np.mean([x.metrics["r2_test"] for x in free])
    for name, results in (("free", free), ("posterior", posterior)):
        scores = [x.metrics["r2_test"] for x in results]
        outcomes = pd.Series([x.evidence.outcome for x in results if x.evidence]).value_counts()
        found[f"{name} range"] = f"{min(scores):.2f} to {max(scores):.2f}"
        found[f"{name} verdicts"] = ", ".join(f"{n} {outcome}" for outcome, n in outcomes.items())
        found[f"{name} modes"] = np.median(
            [x.metrics.get("n_modes_enough", np.inf) for x in results]
        )
    for k in (0, 2, 8):
        found[f"{k} modes"] = np.mean([x.metrics[f"r2_modes_{k}"] for x in posterior])
    return found


def scores() -> None:
    table = pd.DataFrame(map(row, public_sets())).set_index("data")
    print(table.round(2).T.to_string())
    for name, least in (("blind", 0.15), ("ridge", 0.0)):
        gain = float((table["anchored"] - table[name]).mean())
        report(f"Anchored posterior minus {name}", f"{gain:+.3f}", f"≥ {least}", gain >= least)


def speed() -> None:
    panel = Panel.of(load_chae2019())
    with threads_for(0):
        slow, quick = (
            timed(partial(cross_validate, panel, Search(model), CrossValidation(), ()), 5)[0]
            for model in (FreeConnectivity(), PosteriorConnectivity())
        )
    measured = f"{slow / quick:.1f}× faster ({quick:.3f} s against {slow:.3f} s)"
    report(
        "Nested evaluation of chae2019, posterior against free", measured, "≥ 5×", slow >= 5 * quick
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="scores, speed, or by default both")
    for part in parser.parse_args().parts or ("scores", "speed"):
        {"scores": scores, "speed": speed}[part]()
