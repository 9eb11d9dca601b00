"""Does the verdict find nothing where there is nothing, and find what was planted?

Each row draws data whose answer is known, and prints how often each event occurred.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar
from zlib import crc32

import numpy as np

from connfit import Dataset, load_chae2019, load_pashkovski2020
from connfit.change.describe import find_change
from connfit.change.differences import compare_changes
from connfit.change.mechanisms import MECHANISMS
from experiments import controls
from experiments.controls import Rng

T = TypeVar("T")
Events = dict[str, bool]
# Seeds below this served to develop the tests, so they cannot judge them.
FIRST_SEED = 10_000


def outcomes(data: Dataset, first: str | None = None, center: str = "none") -> Events:
    change = find_change(data, "auto", 0, center, in_full=first is not None)
    events = {
        "untested": change.outcome == "untested",
        "pattern": change.metrics.get("p_pattern", 1) <= 0.05,
        "change": change.outcome in ("generic", "changed", "circuit"),
        "beyond generic": change.outcome in ("changed", "circuit"),
        "circuit": change.outcome == "circuit",
    }
    if first:
        table = change.tables.get("mechanisms")
        events["ranked first"] = table is not None and table["mechanism"][0] == first
    return events


def covers(data: Dataset, truth: float) -> Events:
    found = find_change(data, "auto", 0, "none", in_full=False).metrics
    if "agreement_low" not in found:
        return {"no interval": True, "covers": False}
    return {
        "no interval": False,
        "covers": found["agreement_low"] <= truth <= found["agreement_high"],
    }


def differ(pair: dict[str, Dataset]) -> Events:
    found = compare_changes(pair)[0]
    return {
        "no agreement": not found,
        "differ": found.get("p_differ", 1) <= 0.05,
        "interval holds 1": found.get("agreement_low", 2) <= 1 <= found.get("agreement_high", 0),
    }


def one_of(items: list[T], rng: Rng) -> T:
    return items[rng.integers(len(items))]


def rows(visual: Path | None) -> Iterator[tuple[str, Callable[[Rng], Events]]]:
    def verdict_on(draw: Callable[..., Dataset], *settings: object) -> Callable[[Rng], Events]:
        return lambda rng: outcomes(draw(*settings, rng))

    layers = controls.public_layers()
    pairs = [load_chae2019(kind) for kind in ("mitral", "tufted")]
    pairs += [load_pashkovski2020(layer) for layer in (2, 3)]
    # No other public layer has the 7 groups that two testable halves need.
    fields = (pairs[0].outputs, pairs[0].output.groups)
    yield "halves by channel", lambda r: outcomes(controls.channel_halves(one_of(layers, r)[0], r))
    yield "halves by field", verdict_on(controls.group_halves, *fields)
    if visual:
        areas = [np.load(visual)[name] for name in ("v1", "v2")]
        yield "halves of V1, V2", lambda r: outcomes(controls.channel_halves(one_of(areas, r), r))
    for sizes in ((3, 4), (5, 5), (3, 12)):
        yield f"halves by simulated animal {sizes}", verdict_on(controls.regrouped_halves, sizes)
    yield "halves with gaps", verdict_on(controls.animals_with_gaps)
    yield "halves as distance matrices", verdict_on(controls.distance_matrices)
    yield (
        "halves, centred",
        lambda r: outcomes(controls.channel_halves(one_of(layers, r)[0], r), center="both"),
    )
    yield "no pattern: repeated rows", verdict_on(controls.repeated_rows)
    for n in (20, 48):
        for n_trials, usual, low, high in ((1, 0.3, 0.15, 0.45), (4, 1, 0.5, 1.5)):
            for noise in ((usual, usual), (high, low), (low, high)):
                name = f"fresh noise {noise}, {n} stimuli, {n_trials} trials"
                yield name, verdict_on(controls.fresh_noise, n, noise, n_trials)
    for n_trials in (2, 4):
        name = f"fresh noise (0.3, 0.3), 32 stimuli, {n_trials} trials"
        yield name, verdict_on(controls.fresh_noise, 32, (0.3, 0.3), n_trials)
    for link in ("noise", "gain", "unrelated"):
        for spread in (0.25, 0.8):
            yield (
                f"no pattern: {link}, spread {spread}",
                verdict_on(controls.no_pattern, link, spread),
            )
    plant = partial(controls.planted, glomeruli=layers[0][0])
    for name in MECHANISMS:
        yield f"planted {name}", lambda r, name=name: outcomes(plant(name, rng=r), name)  # type: ignore[misc]
    for name in controls.GAINS:
        yield f"planted {name}", verdict_on(controls.planted, name, layers[0][0])
    for size in (0.03, 0.3):
        yield f"another generic form, noise {size}", verdict_on(controls.divisive, size)
    for n in (20, 48):
        for where, lean in (("random directions", 0), ("one near the mean response", 1)):
            yield f"two gains, {where}, {n} stimuli", verdict_on(controls.two_gains, n, lean)
    yield "interval by channel", lambda r: covers(*controls.resampled_channels(one_of(pairs, r), r))
    yield "interval by trial", lambda r: covers(*controls.repeated_trials(r))
    yield "interval with 5 animals", lambda r: covers(*controls.five_animals(r))
    yield "conditions: by channel", lambda r: differ(controls.two_outputs(one_of(pairs, r), r))
    yield "conditions: by animal", lambda r: differ(controls.two_cohorts(r))
    yield "conditions: one circuit", lambda r: differ(controls.two_sessions(True, r))
    yield "conditions: two circuits", lambda r: differ(controls.two_sessions(False, r))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="words in the rows' names; default: all rows")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--visual", type=Path, help="an .npz of v1, v2: trials × stimuli × cells")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.draws)
    for name, run in rows(options.visual):
        if options.rows and not any(word in name for word in options.rows):
            continue
        start = time.process_time()
        found = [run(np.random.default_rng([seed, crc32(name.encode())])) for seed in seeds]
        rates = ", ".join(f"{key} {np.mean([x[key] for x in found]):.1%}" for key in found[0])
        print(
            f"{name}: {rates} ({len(found)} draws, {time.process_time() - start:.0f} s)", flush=True
        )


if __name__ == "__main__":
    main()
