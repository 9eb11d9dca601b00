"""``connfit compare``: the chief metrics, aggregated over seeds, and the paired differences."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from connfit.comparison import CHIEF, differing, paired_table, preprocessing_of, settings_of
from connfit.errors import InputError
from connfit.harness.jobs import jobs_in
from connfit.harness.tables import print_table, with_intervals, with_spread
from connfit.report.tables import write_csv
from connfit.runs import Run, folders_below, require_runs

_SEEDS = ("seed", "data.seed", "model.random_state", "versus.random_state")


@dataclass(frozen=True)
class Row:
    """Runs that differ in nothing but their seeds."""

    settings: dict[str, Any]
    runs: list[Run]

    @property
    def label(self) -> str:
        named = (f"{key}={value}" for key, value in self.settings.items() if value != "")
        return " ".join(named) or self.runs[0].name

    def values(self, metric: str) -> pd.Series:
        return pd.Series([run.metrics.get(metric) for run in self.runs], dtype=float)

    def seeds(self, run: Run) -> str:
        """What tells one of the runs from the others, as in `` seed=1``."""
        own, every = settings_of(run), [settings_of(each) for each in self.runs]
        varied = [key for key in _SEEDS if len({flat.get(key) for flat in every}) > 1]
        return "".join(f" {key}={own.get(key)}" for key in varied)


def latest(output_dir: Path) -> Path:
    """The last sweep, or else the single runs."""
    sweeps = sorted({path.parent.parent for path in output_dir.glob("sweeps/*/*/job.json")})
    return sweeps[-1] if sweeps else output_dir


def read_runs(folders: Sequence[Path]) -> tuple[list[Run], int]:
    """The results at or below some folders, each once, and the number of jobs that have none."""
    sources: list[Path] = []
    unfinished = 0
    for folder in folders:
        places, jobs = folders_below(folder), jobs_in(folder)
        # A run saved from Python has no job.
        found = [jobs[place].result_in(place) if place in jobs else place for place in places]
        sources += require_runs([source.resolve() for source in found if source], folder)
        unfinished += found.count(None)
    # The same work done twice is not a second seed.
    unique = {
        json.dumps([run.config, run.data_digest], sort_keys=True): run
        for run in map(Run.of, dict.fromkeys(sources))
    }
    return list(unique.values()), unfinished


def group(runs: Sequence[Run]) -> list[Row]:
    settings = [{k: v for k, v in settings_of(run).items() if k not in _SEEDS} for run in runs]
    shown = differing(settings)
    rows: dict[tuple[Any, ...], Row] = {}
    for flat, run in zip(settings, runs, strict=True):
        row = Row({key: "" if flat.get(key) is None else flat[key] for key in shown}, [])
        # Keys that are not shown follow from those that are.
        rows.setdefault(tuple(flat.get(key) for key in shown), row).runs.append(run)
    return list(rows.values())


def table_of(rows: Sequence[Row], metrics: Sequence[str]) -> pd.DataFrame:
    """Each metric's mean over seeds, and its standard deviation as ``NAME_sd``."""
    return pd.DataFrame(
        row.settings
        | {"runs": len(row.runs)}
        | {
            name + suffix: statistic(row.values(name))
            for name in metrics
            for suffix, statistic in (("", pd.Series.mean), ("_sd", pd.Series.std))
        }
        for row in rows
    )


def cautions(rows: Sequence[Row]) -> list[str]:
    folds_by_data: dict[frozenset[str], set[frozenset[str]]] = {}
    for row in rows:
        data = frozenset(run.data_digest for run in row.runs)
        folds_by_data.setdefault(data, set()).add(frozenset(run.folds_digest for run in row.runs))
    changed = any(
        len({run.data_digest for run in row.runs})
        > len({run.config["data"].get("seed") for run in row.runs})
        for row in rows
    )
    findings = {
        "These runs were scored on different data. Compare scores only within one data set.":
            len(folds_by_data) > 1 or changed,
        "Runs on the same data were scored on different folds. Give them the same cv and seeds.":
            any(len(folds) > 1 for folds in folds_by_data.values()),
        "These runs were preprocessed differently, so they predict different similarities.":
            len({preprocessing_of(row.runs[0]) for row in rows}) > 1,
    }  # fmt: skip
    return [caution for caution, applies in findings.items() if applies]


def _differences(rows: Sequence[Row]) -> pd.DataFrame:
    """A line for each run that can be paired. Seeds stay apart, since each has its own folds."""
    runs = [run for row in rows for run in row.runs]
    names = [row.label + row.seeds(run) for row in rows for run in row.runs]
    table = paired_table(runs, names)
    table.insert(0, "run", names)
    # Unequal folds and preprocessing have their own warnings.
    return table[(table["paired_with"] != "") | table["note"].str.contains("other values")]


def compare(folders: Sequence[Path], metrics: Sequence[str] | None, out: Path | None) -> None:
    runs, unfinished = read_runs(folders)
    known = sorted({name for run in runs for name in run.metrics})
    for name in metrics or ():
        if name not in known:
            raise InputError(f"No run has a metric {name!r}. Choose from: {', '.join(known)}.")
    metrics = metrics or [name for name in CHIEF if name in known]
    rows = group(runs)
    table, differences = table_of(rows, metrics), _differences(rows)
    print_table(with_spread(table))
    if any(len(row.runs) > 1 for row in rows):
        print("Mean ± standard deviation over seeds.")
    if len(differences):
        print("\nEach run's R² minus that of the first on the same folds, with 95% intervals:")
        notes = differences["note"].ne("").any()
        print_table(with_intervals(differences.drop(columns=[] if notes else "note")))
    if simulated := sum(run.simulated for run in runs):
        print(f"{simulated} of these {len(runs)} runs are on simulated data.")
    left_out = [f"{unfinished} jobs have no result, and are left out."] * bool(unfinished)
    for caution in cautions(rows) + left_out:
        print(f"Warning: {caution}")
    _write(rows, table, differences, metrics[0], out or folders[0])


def _write(
    rows: Sequence[Row], table: pd.DataFrame, differences: pd.DataFrame, metric: str, out: Path
) -> None:
    # Matplotlib is slow to import, so the tables are printed first.
    from connfit.report.sweep_figures import comparison_figure, save

    out.mkdir(parents=True, exist_ok=True)
    write_csv(table, out / "compare.csv")
    write_csv(differences, out / "compare_paired.csv")
    records = [(row.label, [run.record for run in row.runs]) for row in rows]
    simulated = all(run.simulated for row in rows for run in row.runs)
    save(comparison_figure, out / "compare.png", simulated, records, metric)
    print(f"Wrote {os.path.relpath(out / 'compare.csv')}, compare_paired.csv and compare.png.")
