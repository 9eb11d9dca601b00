"""Does the verdict find nothing where there is nothing, and find what was planted?

Each row draws data whose answer is known, and prints how often each event occurred.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from zlib import crc32

import numpy as np

from connfit import Dataset, load_chae2019, load_pashkovski2020
from connfit.change.difference import LEVEL
from connfit.change.mechanisms import MECHANISMS
from connfit.change.sequence import ChangeTests
from connfit.change.two_conditions import compare_changes
from experiments import controls
from experiments.controls import Planted, Rng

T = TypeVar("T")
# Whether each event occurred, or to what share. One that does not apply to a draw is left out.
Events = dict[str, float]
Row = tuple[str, Callable[[Rng], Events]]
# Seeds below this served to develop the tests, so they cannot judge them.
FIRST_SEED = 20_000
TWO_MODES = (0.8, -0.5)


def outcomes(drawn: Dataset | Planted, center: str = "none") -> Events:
    """``differ`` is the test of change alone. ``change`` also needs a pattern and reliability."""
    tests = ChangeTests(drawn.data if isinstance(drawn, Planted) else drawn, center=center)
    return _events_of(tests)


def _events_of(tests: ChangeTests) -> Events:
    outcome = tests.outcome()
    events: Events = {
        "untested": outcome == "untested",
        "pattern": tests.shares_pattern,
        "differ": tests.main is not None and tests.main.difference.p <= LEVEL,
        "change": outcome in ("generic", "changed", "circuit"),
        "beyond generic": outcome in ("changed", "circuit"),
        "circuit": outcome == "circuit",
    }
    if tests.within is not None:
        events["change within"] = tests.shares_pattern and tests.within.shows_change
    return events


def ranked_first(mechanism: str, data: Dataset) -> Events:
    tests = ChangeTests(data)
    is_first = not tests.obstacle and tests.mechanism_table()["mechanism"][0] == mechanism
    return _events_of(tests) | {"ranked first": is_first}


def covers(drawn: tuple[Dataset, float]) -> Events:
    """Whether the agreement's interval holds the truth. Having no interval counts as a miss."""
    data, truth = drawn
    answer = ChangeTests(data).main
    if answer is None or answer.obstacle:
        return {"no interval": True, "covers": False}
    difference = answer.difference
    return {
        "no interval": False,
        "covers": difference.low <= truth <= difference.high,
        "p small, but reaches 1": difference.p <= LEVEL and difference.high == 1,
    }


def differ(pair: dict[str, Dataset]) -> Events:
    row = compare_changes(pair)[0]
    return {
        "no agreement": not row,
        "differ": row.get("p_differ", 1) <= LEVEL,
        "interval holds 1": row.get("agreement_high") == 1,
    }


def one_of(items: Sequence[T], rng: Rng) -> T:
    return items[int(rng.integers(len(items)))]


def row(name: str, judge: Callable[[Any], Events], draw: Callable[..., Any], *settings: Any) -> Row:
    """A row that judges ``draw(*settings, rng)``."""
    return name, lambda rng: judge(draw(*settings, rng))


def rows_with_no_change(visual: Path | None, residuals: Path | None) -> Iterator[Row]:
    def null(name: str, draw: Callable[..., Any], *settings: Any) -> Row:
        return row(f"no change: {name}", outcomes, draw, *settings)

    def halves_of_any(layers: Sequence[Any], rng: Rng) -> Dataset:
        return controls.channel_halves(one_of(layers, rng), rng)

    layers = [values for values, _ in controls.public_layers()]
    for name, values in zip(("glomeruli", "boutons", "mitral cells"), layers, strict=False):
        yield null(f"halves of the {name}", controls.channel_halves, values)
    yield null("halves of any public layer", halves_of_any, layers)
    yield row("no change: halves, centred", partial(outcomes, center="both"), halves_of_any, layers)
    # No other public layer has the 6 groups that two halves of 3 need.
    yield null("fields against other fields", controls.group_halves, *controls.public_layers()[2])
    if visual:
        areas = [np.load(visual)[name] for name in ("v1", "v2")]
        yield null("halves of V1 or V2", halves_of_any, areas)
    if residuals:
        yield null("V1 and V2 residuals", controls.trial_noise, residuals, 0)
        yield null("V1 and V2 residuals, with one geometry", controls.trial_noise, residuals, 0.5)
    yield null("shared gain, 6 trials", controls.simultaneous, 0.3, 0, 6, ())
    yield null("shared gain, 2 trials", controls.simultaneous, 0.3, 0, 2, ())
    yield null("shared gain, in fields recorded together", controls.simultaneous_fields)
    yield null("drift", controls.simultaneous, 0, 0.3, 6, ())
    yield null("same channels", controls.simulated, (60, 48, 4), ())
    for kept in (1, 0.9, 0.7):
        yield null(f"{kept:.0%} of the same cells, unnamed", controls.same_cells, kept, ())
    yield null("3 animals", controls.animals, 3, ())
    alike = partial(controls.simulated, n_animals=3, animal_spread=0)
    yield row("no change: 3 animals that are all alike", outcomes, alike, (60, 32, 4), ())
    yield null("3 animals, output shuffled", controls.animals_with_shuffled_output, ())
    yield null("partly paired animals", controls.partly_paired_animals, 3, ())
    for sizes in ((3, 3), (3, 4), (5, 5), (3, 12)):
        yield null(f"other animals {sizes}", controls.regrouped_halves, sizes)
    yield null("other animals, with gaps", controls.animals_with_gaps)
    yield null("other animals, as distances", controls.distance_matrices)
    yield null("correlation matrices", controls.correlation_matrices, (), False)
    yield null("correlation distances", controls.correlation_matrices, (), True)
    for size in (5, 100):
        yield null(f"a baseline of {size}", controls.large_baseline, size)
    yield null("unequal and missing trials", controls.missing_trials)
    for n in (20, 48):
        for n_trials, usual, low, high in ((1, 0.3, 0.15, 0.45), (4, 1, 0.5, 1.5)):
            for noise in ((usual, usual), (high, low), (low, high)):
                name = f"fresh noise {noise}, {n} stimuli, {n_trials} trials"
                yield null(name, controls.fresh_noise, n, noise, n_trials)
    for n_trials in (2, 4):
        name = f"fresh noise (0.3, 0.3), 32 stimuli, {n_trials} trials"
        yield null(name, controls.fresh_noise, 32, (0.3, 0.3), n_trials)


def rows_with_no_pattern() -> Iterator[Row]:
    yield row("no pattern: repeated rows", outcomes, controls.repeated_rows)
    for link in ("noise", "gain", "unrelated"):
        for spread in (0.25, 0.8):
            name = f"no pattern: {link}, spread {spread}"
            yield row(name, outcomes, controls.no_pattern, link, spread)


def rows_with_a_change() -> Iterator[Row]:
    def planted(name: str, draw: Callable[..., Any], *settings: Any) -> Row:
        return row(f"planted: {name}", outcomes, draw, *settings)

    glomeruli = controls.public_layers()[0][0]
    for name in MECHANISMS:
        yield row(
            f"planted: {name}", partial(ranked_first, name), controls.planted, name, glomeruli
        )
    for name in controls.GAINS:
        yield planted(name, controls.planted, name, glomeruli)
    for noise in (0.03, 0.3):
        yield planted(f"another generic form, noise {noise}", controls.divisive, noise)
    for n in (20, 48):
        for where, lean in (("random directions", 0), ("one near the mean response", 1)):
            yield planted(f"two gains, {where}, {n} stimuli", controls.two_gains, n, lean)
    yield planted("3 animals", controls.animals, 3, TWO_MODES)
    yield planted("3 animals, output shuffled", controls.animals_with_shuffled_output, TWO_MODES)
    yield planted("partly paired animals", controls.partly_paired_animals, 3, TWO_MODES)
    yield planted("the same cells, unnamed", controls.same_cells, 1, TWO_MODES)
    yield planted("correlation matrices", controls.correlation_matrices, (2, 0.4), False)


def rows_with_intervals() -> Iterator[Row]:
    pairs = [load_chae2019(kind) for kind in ("mitral", "tufted")]
    pairs += [load_pashkovski2020(layer) for layer in (2, 3)]

    def on_any_pair(draw: Callable[[Dataset, Rng], Any], rng: Rng) -> Any:
        return draw(one_of(pairs, rng), rng)

    yield row("interval: by channel", covers, on_any_pair, controls.resampled_channels)
    yield row("interval: by trial", covers, controls.repeated_trials)
    for n_animals in (3, 5):
        yield row(f"interval: {n_animals} animals", covers, controls.few_animals, n_animals)
    yield row("conditions: by channel", differ, on_any_pair, controls.two_outputs)
    yield row("conditions: by animal", differ, controls.two_cohorts)
    yield row("conditions: one circuit", differ, controls.two_sessions, True)
    yield row("conditions: two circuits", differ, controls.two_sessions, False)


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", nargs="*", help="words in the rows' names; default: all rows")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    return parser


def print_rates(rows: Sequence[Row], options: argparse.Namespace) -> None:
    """For each chosen row, the mean of each event over the draws to which it applies."""
    seeds = range(options.first_seed, options.first_seed + options.draws)
    for name, run in rows:
        if options.rows and not any(word in name for word in options.rows):
            continue
        start = time.process_time()
        draws = [run(np.random.default_rng([seed, crc32(name.encode())])) for seed in seeds]
        rates = []
        for event in dict.fromkeys(event for events in draws for event in events):
            rate = np.mean([events[event] for events in draws if event in events])
            rates.append(f"{event} {rate:.1%}")
        seconds = time.process_time() - start
        print(f"{name}: {', '.join(rates)} ({len(draws)} draws, {seconds:.0f} s)", flush=True)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--visual", type=Path, help="an .npz of v1, v2: trials × stimuli × cells")
    parser.add_argument("--residuals", type=Path, help="an .npz of V1, V2: 400 trials × cells")
    options = parser.parse_args()
    rows = [
        *rows_with_no_change(options.visual, options.residuals),
        *rows_with_no_pattern(),
        *rows_with_a_change(),
        *rows_with_intervals(),
    ]
    print_rates(rows, options)


if __name__ == "__main__":
    main()
