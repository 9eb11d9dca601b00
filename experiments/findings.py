"""The six public sets under the default settings: the manual's tables and pictures of them.

Usage: python -m experiments.findings tables conditions pictures screenshot

``tables`` and ``conditions`` print the numbers of docs/findings.md as Markdown. ``pictures`` draws
the figures of that page, docs/post.md and docs/report.md. ``screenshot`` needs Chromium.
"""

import argparse
import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path

from connfit import (
    PosteriorConnectivity,
    Result,
    analyse,
    compare_conditions,
    simulate,
)
from connfit.report.drawing import rendered
from experiments.public_sets import SETS

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
PAIRS_OF_CONDITIONS = (
    ("Mitral, high", "Mitral, low"),
    ("Tufted, high", "Tufted, low"),
    ("Mitral, high", "Tufted, high"),
    ("Mitral, low", "Tufted, low"),
    ("Layer 2", "Layer 3"),
)
POSTS_FIGURES = ("heldout_similarity", "offdiagonal", "sorted_diagonal", "modes_and_eigenvectors")
FORMATS_OF_CLAIMS = {"Two modes": ".0f", "High λ": ".1g", "Two terms, overall": ".3f"}
Cell = Callable[[Result], str]


@cache
def default_run(name: str) -> Result:
    return analyse(SETS[name]())


@cache
def run_as_recorded(name: str) -> Result:
    """The post's model on the input as it was recorded, but for one overall scale."""
    return analyse(SETS[name](), preprocess="rms")


def estimate(*names: str, form: str = "z.2f") -> Cell:
    """A cell with the first of these metrics that a run has, and its interval."""

    def cell(result: Result) -> str:
        m = result.metrics
        name = next((name for name in names if name in m), None)
        if name is None:
            return "–"
        if f"{name}_low" not in m:
            return format(m[name], form)
        return f"{m[name]:{form}} ({m[f'{name}_low']:{form}} to {m[f'{name}_high']:{form}})"

    return cell


def p_value(p: float) -> str:
    if math.isnan(p):
        return "–"
    return "< 0.001" if p < 0.001 else f"{p:.2g}"


def print_table(heading: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    heading = list(heading)
    for cells in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(cells)} |".replace("-0", "−0").replace("-1", "−1"))
    print()


def print_by_set(columns: Mapping[str, Cell], runs: Mapping[str, Result]) -> None:
    rows = ([name, *(cell(run) for cell in columns.values())] for name, run in runs.items())
    print_table(["Data set", *columns], rows)


def tables() -> None:
    runs = {name: default_run(name) for name in SETS}
    print_change(runs)
    print_modes(runs)
    print_scores(runs)
    print_claims(runs)
    print_claims({name: run_as_recorded(name) for name in SETS})


def print_change(runs: Mapping[str, Result]) -> None:
    within = {
        "Outcome": lambda r: f"`{r.texts.get('outcome_within', r.texts['outcome'])}`",
        "p of no change": lambda r: p_value(
            r.metrics.get("p_change_within", r.metrics.get("p_change"))
        ),
        "Agreement": estimate("agreement_within", "agreement"),
    }
    print_by_set(within, runs)
    across = {
        "Outcome": lambda r: f"`{r.texts['outcome']}`",
        "p of no change": estimate("p_change", form=".2g"),
        "Agreement": estimate("agreement"),
        "Largest source of error": largest_error,
    }
    print_by_set(across, {name: run for name, run in runs.items() if "outcome_within" in run.texts})


def largest_error(result: Result) -> str:
    if "error_sources" not in result.tables:
        return "–"
    largest = result.tables["error_sources"].iloc[0]
    return f"{largest['source']}, {largest['share']:.0%}"


def print_modes(runs: Mapping[str, Result]) -> None:
    def count(result: Result) -> str:
        broad = result.texts["modes_extent"] == "broad"
        return f"{'more than ' if broad else ''}{result.metrics['n_modes_shown']:.0f}"

    def share(mode: int) -> Cell:
        def cell(result: Result) -> str:
            effect = result.tables["tested_modes"]["effect"].iloc[mode - 1]
            return f"{estimate(f'mode_share_{mode}', form='.0%')(result)}, {effect}"

        return cell

    columns = {
        "Modes": count,
        "Share of mode 1": share(1),
        "Share of mode 2": share(2),
        "Both": lambda r: f"{r.metrics['mode_share_1'] + r.metrics['mode_share_2']:.0%}",
        "Match with the model's two modes": estimate("align_tested"),
    }
    print_by_set(columns, runs)
    print_by_set({"In words": lambda r: r.texts["modes"]}, runs)


def print_scores(runs: Mapping[str, Result]) -> None:
    rows = []
    for name, free in runs.items():
        posterior = analyse(SETS[name](), model=PosteriorConnectivity(), shuffles=0, boxed=False)
        others = [run_as_recorded(name).metrics["r2_test"], posterior.metrics["r2_test"]]
        others += [free.metrics["r2_ridge"], free.metrics["r2_blind"]]
        scores = free.tables["scores"].query(
            "scored_on == 'held-out pairs' and verdict == 'better'"
        )
        beaten = ", ".join(scores["against"]) or "none"
        rows.append([name, estimate("r2_test")(free), *(f"{x:z.2f}" for x in others), beaten])
    heading = ["Data set", "Free", "Free, `rms`", "Posterior", "Ridge", "Input-blind"]
    print_table([*heading, "Baselines that the free fit beats"], rows)
    print_by_set({f"R² with {k} modes": estimate(f"r2_modes_{k}") for k in (0, 2)}, runs)


def print_claims(runs: Mapping[str, Result]) -> None:
    """A row for each claim, with its tested value, the median by chance, and its verdict."""
    claims = [run.tables["claims"].set_index("name") for run in runs.values()]
    by_gain = {f"Mode {i}, ranked by gain": estimate(f"align_u_gain_{i}") for i in (1, 2)}
    print_by_set({"λ": estimate("lam", form=".2g"), **by_gain}, runs)
    rows = []
    for name, first in claims[0].iterrows():
        cells = [str(name), first["post_value"] or "–"]
        form = FORMATS_OF_CLAIMS.get(str(name), "z.2f")
        for table in claims:
            claim = table.loc[name].dropna()
            chance = f" [{claim['chance']:{form}}]" if "chance" in claim else ""
            cells.append(f"{claim['value']:{form}}{chance} {claim['verdict']}")
        rows.append(cells)
    print_table(["Claim", "The post", *runs], rows)


def conditions() -> None:
    rows = []
    for first, second in PAIRS_OF_CONDITIONS:
        pair = {first: SETS[first](), second: SETS[second]()}
        within = compare_conditions(pair, replicates="channels").iloc[0]
        across = compare_conditions(pair).iloc[0]
        low, high = within["agreement_low"], within["agreement_high"]
        rows.append(
            [
                f"{first}; {second}",
                f"{within['agreement']:z.2f} ({low:z.2f} to {high:z.2f})",
                p_value(within["p_differ"]),
                p_value(across["p_differ"]),
                f"{within['r2_own']:z.2f}",
                f"{within['r2_transfer']:z.2f}",
            ]
        )
    heading = ["First; second", "Agreement", "p, within", "p, across", "Own R²", "Transferred R²"]
    print_table(heading, rows)


def pictures() -> None:
    def save(result: Result, name: str, file: str) -> None:
        (IMAGES / f"{file}.png").write_bytes(rendered(result.figure(name)))

    for name in POSTS_FIGURES:
        save(default_run("Mitral, high"), name, f"post_{name}")
    save(default_run("Layer 2"), "tested_modes", "findings_tested_modes")
    simulated = analyse(simulate(), shuffles=0, boxed=False)
    for name in ("tested_modes", "modes_compared"):
        save(simulated, name, f"report_{name}")


def screenshot() -> None:
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        default_run("Mitral, high").save(folder)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1120, "height": 810}, offline=True)
        tab.set_content(Path(folder, "report.html").read_text("utf-8"))
        tab.screenshot(path=IMAGES / "report_first_screen.png")
        browser.close()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tables, conditions, pictures, screenshot)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="+", choices=parts)
    for part in parser.parse_args().part:
        parts[part]()
