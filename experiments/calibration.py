"""On simulated data: do the 95% intervals on held-out scores cover?

Each row draws many panels from one population. The true value of a score is its mean over them.
"""

import argparse
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from connfit import (
    Dataset,
    FreeConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
    simulate,
)
from connfit.data import channels
from connfit.evaluation.baselines import BASELINES
from connfit.evaluation.held_out import HeldOut, cross_validate
from connfit.evaluation.intervals import Bootstrap, Interval
from connfit.evaluation.lam_grid import LamGrid
from connfit.evaluation.nested import CrossValidation
from connfit.evaluation.permutation import null_scores, p_value
from connfit.evaluation.schemes import Panel, Scheme
from connfit.evaluation.selection import Search
from connfit.steps import animals, evidence
from connfit.steps.layout import by_animal
from experiments.panels import Design

Key = tuple[str, ...]
GRID = LamGrid([1, 1e-1, 1e-2, 1e-3, 1e-4], relative=True)
MODELS = {
    "free": Search(FreeConnectivity(), GRID),
    "posterior": Search(PosteriorConnectivity()),
    "matched": Search(MatchedConnectivity(), GRID),
}
DESIGNS = [
    *(Design("stimuli", n, 0.5) for n in (20, 48)),
    *(Design("stimuli", n, 1.0, spread=0.8) for n in (20, 48)),
    *(Design("groups", n, 0.5) for n in (24, 48)),
    *(Design(scheme, 20, 0.5) for scheme in ("trials", "channels", "channel_groups")),
]
# Seeds below this served to design the intervals and the baselines, so they cannot test them.
FIRST_SEED = 5000


def held_out(design: Design, seed: int) -> dict[str, HeldOut]:
    """Each model's outer folds. The matched model is left out where it cannot be fitted."""
    panel = Panel.of(design.draw(seed))
    validation = CrossValidation(Scheme(design.scheme, n_inner=3), seed=seed)
    names = list(MODELS)[: 3 if design.scheme == "stimuli" else 2]
    return {name: cross_validate(panel, MODELS[name], validation) for name in names}


def intervals_of(found: dict[str, HeldOut], bootstrap: Bootstrap) -> dict[Key, Interval]:
    """Every interval that a run would give, by kind."""
    intervals: dict[Key, Interval] = {}
    for name, ours in found.items():
        rival = found["free"] if name == "posterior" else None
        scores, comparisons = evidence.compare_scores(ours, rival, BASELINES, bootstrap)
        intervals |= {("R²", name, scope): x for scope, x in scores.items()}
        for each in comparisons:
            kind = "models" if each.opponent == "versus" else "baselines"
            intervals[kind, name, each.scope, each.opponent] = each.difference
    return intervals


def coverage(intervals: Sequence[Interval]) -> float:
    values, lows, highs = np.array([(x.value, x.low, x.high) for x in intervals], dtype=float).T
    return float(np.mean((lows <= values.mean()) & (values.mean() <= highs)))


def widened_and_plain(design: Design, seed: int) -> list[dict[Key, Interval]]:
    found = held_out(design, seed)
    units = found["free"].units
    assert units is not None
    bootstrap = Bootstrap(units, 1000, seed)
    widened = intervals_of(found, bootstrap)
    bootstrap.widened = False
    return [widened, intervals_of(found, bootstrap)]


def study_coverage(seeds: range) -> None:
    print("The lowest coverage of each kind of interval (in brackets, without the widening).")
    for design in DESIGNS:
        widened, plain = zip(*each(widened_and_plain, design, seeds=seeds), strict=True)
        cells = []
        for kind in ("R²", "baselines", "models"):
            keys = [key for key in widened[0] if key[0] == kind]
            lowest = [
                min((coverage([x[k] for x in found]), k) for k in keys)
                for found in (widened, plain)
            ]
            cells.append(
                f"{kind} {lowest[0][0]:.1%} ({lowest[1][0]:.1%}; {'/'.join(lowest[0][1][1:])})"
            )
        key = ("baselines", "posterior", "pairs", "blind")
        widths = [
            np.median([x[k].high - x[k].low for x in widened]) for k in (("R²", *key[1:3]), key)
        ]
        print(
            f"{design}\n  {'; '.join(cells)}\n  median width for the posterior: R² {widths[0]:.2f},"
            f" against blind {widths[1]:.2f}",
            flush=True,
        )


def six_animals(population: Dataset, name: str, seed: int) -> dict[str, list[Interval]]:
    """The intervals across six animals of a large population, held out and fitted separately."""
    names = population.output.group_names
    drawn = np.random.default_rng(seed).choice(names, 6, replace=False).tolist()
    data, search = channels.of_animals(population, drawn), MODELS[name]
    panel, order = by_animal(data, channels.averaged(data), True)
    together = cross_validate(panel, search, CrossValidation(Scheme("channel_groups", n_inner=2)))
    apart = CrossValidation(Scheme(n_splits=3, n_inner=2))
    scores = {
        "held out": {order[i]: x for i, x in together.animal_scores.items()},
        "separate": {
            animal: cross_validate(
                Panel.of(channels.of_animal(data, animal)), search, apart
            ).scores()
            for animal in drawn
        },
    }
    found = {}
    for how, each_animal in scores.items():
        scopes = ["responses", "anchored"] if how == "separate" else ["responses"]
        scope = evidence.chief_scope(search.model, scopes)
        across = animals.across(each_animal, scope, BASELINES, 6 if how == "held out" else None)
        assert across is not None
        found[how] = [across.score, *(x.difference for x in across.comparisons)]
    return found


def study_animals(seeds: range) -> None:
    print("Coverage across 6 animals: R², then the difference from each baseline.")
    population = simulate(12, 20, n_trials=2, n_animals=500, animal_spread=0.4)
    for name in ("posterior", "matched"):
        found = each(six_animals, population, name, seeds=seeds)
        for how in found[0]:
            columns = zip(*(x[how] for x in found), strict=True)
            print(f"{name}, {how}:", *(f"{coverage(column):.1%}" for column in columns), flush=True)


def rejects(seed: int) -> bool:
    panel, search = (
        Panel.of(Design("stimuli", 16, link="unrelated").draw(seed)),
        MODELS["posterior"],
    )
    validation = CrossValidation(Scheme(n_splits=3), seed=seed)
    score = cross_validate(panel, search, validation, ()).scores()["pairs"]["model"]
    return p_value(score, null_scores(panel, search, validation, 19)) <= 0.05


def study_permutations(seeds: range) -> None:
    found = np.mean(each(rejects, seeds=seeds))
    print(f"Unrelated layers, 16 stimuli, 19 permutations: rejected at 5% in {found:.1%}")


def each(work: Callable[..., Any], *arguments: Any, seeds: Iterable[int]) -> list[Any]:
    return Parallel(-1, batch_size=10)(delayed(work)(*arguments, seed) for seed in seeds)


if __name__ == "__main__":
    studies = {
        "coverage": study_coverage,
        "animals": study_animals,
        "permutations": study_permutations,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(studies)}; default: all")
    parser.add_argument("--panels", type=int, default=300)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"Simulated data, {options.panels} panels a row.")
    for study in options.studies or studies:
        studies[study](range(FIRST_SEED, FIRST_SEED + options.panels))
