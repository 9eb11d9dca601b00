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
    Preprocessor,
    simulate,
)
from connfit.config import CvSettings
from connfit.data import channels
from connfit.evaluation.baselines import BASELINES
from connfit.evaluation.folds import CrossValidation
from connfit.evaluation.held_out import HeldOut, cross_validate, null_scores, permutation_p
from connfit.evaluation.scores import Bootstrap, Interval, chief_scope
from connfit.evaluation.selection import LamGrid, Search
from connfit.evaluation.splits import LayerArrays
from connfit.steps.animals import score_across_animals
from connfit.steps.arrangement import stack_animals
from connfit.steps.prediction import compare_scores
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
    arrays = LayerArrays.of(design.draw(seed))
    cv = CvSettings(design.scheme, n_inner=3)
    auto = CrossValidation(cv, Preprocessor(adjust=True), seed=seed)
    results = {
        "free": cross_validate(arrays, MODELS["free"], auto),
        "free, rms": cross_validate(arrays, MODELS["free"], auto.unadjusted()),
        "posterior": cross_validate(arrays, MODELS["posterior"], auto),
    }
    if design.scheme == "stimuli":
        results["matched"] = cross_validate(arrays, MODELS["matched"], auto)
    return results


def intervals_of(results: dict[str, HeldOut], bootstrap: Bootstrap) -> dict[Key, Interval]:
    """Every interval that a run would give, by kind."""
    intervals: dict[Key, Interval] = {}
    for name, own in results.items():
        rival = results["free"] if name == "posterior" else None
        scores, comparisons = compare_scores(own, rival, BASELINES, bootstrap)
        intervals |= {("R²", name, scope): x for scope, x in scores.items()}
        for comparison in comparisons:
            kind = "models" if comparison.opponent == "versus" else "baselines"
            intervals[kind, name, comparison.scope, comparison.opponent] = comparison.difference
    return intervals


def coverage(intervals: Sequence[Interval]) -> float:
    values, lows, highs = np.array([(x.value, x.low, x.high) for x in intervals], dtype=float).T
    return float(np.mean((lows <= values.mean()) & (values.mean() <= highs)))


def widened_and_plain(design: Design, seed: int) -> list[dict[Key, Interval]]:
    results = held_out(design, seed)
    bootstrap = Bootstrap(results["free"].units, 1000, seed)
    widened = intervals_of(results, bootstrap)
    bootstrap.widened = False
    return [widened, intervals_of(results, bootstrap)]


def study_coverage(seeds: range) -> None:
    print("The lowest coverage of each kind of interval (in brackets, without the widening).")
    for design in DESIGNS:
        widened, plain = zip(*for_seeds(widened_and_plain, design, seeds=seeds), strict=True)
        cells = []
        for kind in ("R²", "baselines", "models"):
            keys = [key for key in widened[0] if key[0] == kind]
            lowest = [
                min((coverage([x[k] for x in results]), k) for k in keys)
                for results in (widened, plain)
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
    arrays, order = stack_animals(data, channels.averaged(data), True)
    together = cross_validate(
        arrays, search, CrossValidation(CvSettings("channel_groups", n_inner=2))
    )
    apart = CrossValidation(CvSettings(n_splits=3, n_inner=2))
    scores = {
        "held out": {order[i]: x for i, x in together.animal_scores.items()},
        "separate": {
            animal: cross_validate(
                LayerArrays.of(channels.of_animal(data, animal)), search, apart
            ).scores()
            for animal in drawn
        },
    }
    results = {}
    for how, each_animal in scores.items():
        scopes = ["responses", "anchored"] if how == "separate" else ["responses"]
        scope = chief_scope(search.model, scopes)
        n_folds = 6 if how == "held out" else None
        metrics = score_across_animals(each_animal, scope, BASELINES, n_folds).metrics
        stems = [key.removesuffix("_low") for key in metrics if key.endswith("_low")]
        results[how] = [
            Interval(metrics[stem], metrics[f"{stem}_low"], metrics[f"{stem}_high"])
            for stem in stems
        ]
    return results


def study_animals(seeds: range) -> None:
    print("Coverage across 6 animals: R², then the difference from each baseline.")
    population = simulate(12, 20, n_trials=2, n_animals=500, animal_spread=0.4)
    for name in ("posterior", "matched"):
        results = for_seeds(six_animals, population, name, seeds=seeds)
        for how in results[0]:
            columns = zip(*(x[how] for x in results), strict=True)
            print(f"{name}, {how}:", *(f"{coverage(column):.1%}" for column in columns), flush=True)


def rejects(seed: int) -> bool:
    arrays, search = (
        LayerArrays.of(Design("stimuli", 16, link="unrelated").draw(seed)),
        MODELS["posterior"],
    )
    validation = CrossValidation(CvSettings(n_splits=3), seed=seed)
    score = cross_validate(arrays, search, validation, ()).scores()["pairs"]["model"]
    return permutation_p(score, null_scores(arrays, search, validation, 19)) <= 0.05


def study_permutations(seeds: range) -> None:
    results = np.mean(for_seeds(rejects, seeds=seeds))
    print(f"Unrelated layers, 16 stimuli, 19 permutations: rejected at 5% in {results:.1%}")


def for_seeds(work: Callable[..., Any], *arguments: Any, seeds: Iterable[int]) -> list[Any]:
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
