"""``connfit compare``: print, write and plot the comparison of some runs."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from connfit._checks import check_choice
from connfit.comparison.scores import (
    cautions,
    chief_metrics,
    group_seeds,
    means_table,
    paired_table,
)
from connfit.harness import figures
from connfit.harness.tables import print_table
from connfit.storage.runs import Run, read_runs
from connfit.storage.tables import write_csv

# The terminal shows this many of the chief metrics, and compare.csv has them all.
_N_PRINTED = 3


def compare(folders: Sequence[Path], metrics: Sequence[str] | None, out: Path | None) -> None:
    rows = group_seeds(read_runs(folders))
    runs = [run for row in rows for run in row.runs]
    for name in metrics or ():
        check_choice("A metric", name, sorted({name for run in runs for name in run.metrics}))
    printed = metrics or chief_metrics(runs)[:_N_PRINTED]
    table, shown = (
        means_table(rows, names).assign(outcome=[row.outcome for row in rows])
        for names in (metrics or chief_metrics(runs), printed)
    )
    print_table(shown, keys=len(rows[0].settings))
    if len(runs) > len(rows):
        print("± is the standard deviation over seeds, and not an interval.")

    # Seeds stay apart here, since each has its own folds.
    names = [" ".join([row.label, *row.seeds(run)]) for row in rows for run in row.runs]
    pairs = paired_table(runs, names)
    pairs.insert(0, "run", names)
    paired = pairs[pairs["paired_with"] != ""]
    if len(paired):
        print("Each run's R² minus that of the first on the same folds, with 95% intervals:")
        print_table(paired[["run", "paired_with", *paired.filter(regex="delta_r2_test(_[lh]|$)")]])
    # Unequal data, folds and preprocessing have their own warnings.
    noted = pairs[(pairs["paired_with"] != "") | pairs["note"].str.contains("other values|damaged")]
    for caution in [*cautions(rows), *filter(None, noted["note"].unique())]:
        print(f"Warning: {caution}")
    tables = {"compare": table, "compare_paired": noted}
    write_summary(
        out or folders[0],
        runs,
        tables,
        lambda: figures.comparison_figure(rows, printed[0], pairs),
    )


def write_summary(
    folder: Path, runs: Sequence[Run], tables: Mapping[str, pd.DataFrame], draw: Callable[[], Any]
) -> list[Path]:
    """Write tables about some runs, and a figure that is named as the first table is."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        write_csv(table, folder / f"{name}.csv")
    paths = [folder / f"{name}.csv" for name in tables]
    paths += figures.save(draw, paths[0], runs)
    if simulated := sum(run.simulated for run in runs):
        print(f"{simulated} of these {len(runs)} runs are on simulated data.")
    print(f"Wrote {', '.join(path.name for path in paths)} in {os.path.relpath(folder)}.")
    return paths
