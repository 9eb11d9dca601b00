"""The commands that sum up many runs: ``connfit compare``, ``connfit conditions``, and studies.

``comparison.summaries`` decides what each one says. Here that is printed and written.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from connfit._checks import check_choice
from connfit.comparison import summaries
from connfit.comparison.conditions import compare_conditions
from connfit.comparison.learning_curve import learning_curve
from connfit.comparison.plot import plot_files
from connfit.comparison.summaries import Summary
from connfit.comparison.table import as_words, distinct_settings, group_seeds
from connfit.config import ReportOptions
from connfit.data.dataset import Dataset
from connfit.errors import InputError
from connfit.findings import Findings
from connfit.harness.processes import describe
from connfit.harness.references import with_environment
from connfit.harness.settings import analysis_config, build, targets
from connfit.harness.tracking import recorder_for
from connfit.report.names import short
from connfit.storage.jobs import finished_job
from connfit.storage.records import csv_bytes
from connfit.storage.runs import Run, read_runs
from connfit.storage.writing import OwnFiles

_OWN_SOURCES = (
    "connfit.load_files",
    "connfit.data.public.load_chae2019",
    "connfit.data.public.load_pashkovski2020",
    "connfit.data.simulated.simulate",
)
_PLOT_FORMATS = ("png", "svg", "pdf")
# The room between two columns of a printed table.
_GAP = 2


def compare(folders: Sequence[Path], metrics: Sequence[str] | None, out: Path | None) -> None:
    """``connfit compare``: print, write and plot the comparison of the runs in some folders."""
    variants = group_seeds(read_runs(folders))
    runs = [run for variant in variants for run in variant.runs]
    files = OwnFiles(out or folders[0], "compare", elsewhere="--out")
    files.check(_file_names(["compare", "compare_paired"], _formats(runs)))
    _publish(summaries.comparison_summary(variants, metrics), runs, files)


def compare_sweep(
    folders: Sequence[Path],
    out: Path,
    trusted: Collection[str],
    store: tuple[Path, str | None] | None,
) -> None:
    """``connfit conditions``: is it the same circuit in each data set of a sweep?

    Args:
        trusted: the data sources, beside connfit's own, that the runs' configs may call.
        store: the output folder and address of the MLflow store in which to record the answer.
    """
    conditions = _name_conditions(read_runs(folders))
    runs = list(conditions.values())
    files = OwnFiles(out, "conditions", elsewhere="--out")
    files.check(_file_names(["conditions"], _formats(runs)))
    config = with_environment({key: runs[0].config[key] for key in ("uncertainty", "preprocess")})
    options = {
        "replicates": config["uncertainty"].get("replicates", "auto"),
        "center": config["preprocess"]["center"],
    }
    datasets = {name: _reload_data(run, trusted) for name, run in conditions.items()}
    table = compare_conditions(datasets, **options)
    summary = summaries.conditions_summary(table)
    paths = _publish(summary, runs, files)
    if store is None:
        return

    # A metric's name cannot hold every character, so the conditions are numbered.
    number = {name: i for i, name in enumerate(conditions, 1)}
    params = options | {f"condition_{i}": name for name, i in number.items()}
    metrics = {}
    numeric = table.set_index(["first", "second"]).select_dtypes("number")
    for (first, second), row in numeric.iterrows():
        for column, value in row.dropna().items():
            metrics[f"{column}_{number[first]}_{number[second]}"] = float(value)
    job = finished_job(runs[0].source)
    try:
        recorder = recorder_for(*store, job.experiment if job else "connfit")
        name = f"conditions {out.resolve().name}"
        recorder.log_summary(name, summary.conclusion, params, metrics, paths)
    except Exception as error:
        print(f"Not in MLflow ({describe(error)}). Run this again to record it.")


def check_study(name: str, folder: Path) -> None:
    """Refuse, before its sweep starts, a study that is unknown or would replace a user's file."""
    check_choice("study", name, summaries.STUDIES)
    _study_files(folder).check(_file_names(summaries.study_tables(name), _PLOT_FORMATS))


def conclude_study(name: str, folder: Path, **options: Any) -> None:
    """Print, write and plot the named study of the runs in a sweep's folder."""
    runs = read_runs([folder])
    variants = group_seeds(runs)
    check_study(name, folder)
    print()
    if name == "learning_curve":
        curves = {
            variant.data_label(): _learning_curve(variant.runs[0], options) for variant in variants
        }
        summary = summaries.learning_summary(curves)
    else:
        summary = summaries.study_summary(name, variants)
    _publish(summary, runs, _study_files(folder))


def _study_files(folder: Path) -> OwnFiles:
    return OwnFiles(folder, "study", elsewhere="hydra.sweep.dir")


# The data, which a run's folder does not hold


def _learning_curve(run: Run, options: Mapping[str, Any]) -> Findings:
    # This run is one of the command that the user has just given, so its code is trusted.
    dataset = _reload_data(run, trusted=list(targets(run.config)))
    settings = analysis_config(with_environment(run.config))
    return learning_curve(dataset, progress=True, **options, **vars(settings))


def _name_conditions(runs: Sequence[Run]) -> dict[str, Run]:
    """The first run on each data set, by the data's name, or else by the keys that differ."""
    first_on: dict[str, Run] = {}
    for run in runs:
        first_on.setdefault(run.data_digest, run)
    firsts = list(first_on.values())
    if len(firsts) < 2:
        raise InputError(
            "These runs are all on one data set. Sweep over data keys or files, as in "
            "`connfit -m data=files data.input=in.csv data.output=before.csv,after.csv`."
        )
    names = [run.data_label for run in firsts]
    # Beside "chae2019 tufted high", the name "chae2019" does not say which condition it is.
    extends_another = any(a.startswith(f"{b} ") for a, b in permutations(names, 2))
    if extends_another or len(set(names)) < len(names):
        other_keys = {key for run in firsts for key in run.settings if not key.startswith("data")}
        if extends_another:
            other_keys.add("data")
        names = [" ".join(as_words(own)) for own in distinct_settings(firsts, other_keys)]
    return dict(zip(short(names, 200), firsts, strict=True))


def _reload_data(run: Run, trusted: Collection[str]) -> Dataset:
    """Load a run's data again from its config, and check them against its digest.

    A run's folder may come from anyone, so no source is called but connfit's own and the
    ``trusted`` ones.
    """
    settings = run.config["data"]
    if "_target_" not in settings:
        raise InputError(
            f"The run in {run.source} was made in Python, and does not say where its data are. "
            "Give the data sets to connfit.compare_conditions."
        )
    for target in targets(settings):
        if target not in _OWN_SOURCES and target not in trusted:
            raise InputError(
                f"The run in {run.source} loads its data by calling {target!r}. If you trust that "
                "code and that folder, give its name with --trust."
            )
    dataset = build(with_environment(settings))
    if not isinstance(dataset, Dataset) or dataset.in_name_order().digest() != run.data_digest:
        raise InputError(
            f"The data of the run in {run.source} have changed since it was made. Run its sweep "
            "again, from the same folder."
        )
    return dataset


# Files


def _formats(runs: Sequence[Run]) -> list[str]:
    """PNG, and any other format that a run's ``report.formats`` asked for."""
    wanted = {"png"}
    for run in runs:
        formats = run.config.get("report", {}).get("formats", [])
        wanted.update([formats] if isinstance(formats, str) else formats)
    return [form for form in _PLOT_FORMATS if form in wanted]


def _file_names(tables: Sequence[str], formats: Iterable[str]) -> list[str]:
    """A CSV file for each table, and a plot that is named as the first table is."""
    return [f"{name}.csv" for name in tables] + [f"{tables[0]}.{form}" for form in formats]


def _publish(summary: Summary, runs: Sequence[Run], files: OwnFiles) -> list[Path]:
    """Print a summary, and write its tables and its plot. Return their paths."""
    for item in summary.printed:
        if isinstance(item, str):
            print(_printable(item))
        else:
            print_table(item)
    n_simulated = sum(run.simulated for run in runs)
    if n_simulated:
        print(f"{n_simulated} of these {len(runs)} runs are on simulated data.")

    dpi = max(run.config.get("report", {}).get("dpi", ReportOptions.dpi) for run in runs)
    pictures = plot_files(summary.plot, _formats(runs), dpi, simulated=n_simulated == len(runs))
    names = _file_names(list(summary.tables), pictures)
    contents = [*map(csv_bytes, summary.tables.values()), *pictures.values()]
    paths = files.write(dict(zip(names, contents, strict=True)))
    print(f"Wrote {', '.join(names)} in {os.path.relpath(files.folder)}.")
    for paragraph in summary.conclusion.splitlines():
        print(f"\n{_printable(paragraph)}")
    return paths


# The terminal


def print_table(table: pd.DataFrame) -> None:
    """Print each value with its interval or its spread, and each name as plain text.

    Columns that do not fit the terminal go into further blocks, each of which repeats the index.
    """
    keys = [name for name in table.index.names if name is not None]
    table = table.reset_index(drop=not keys)
    merged = {name + end for name in table for end in ("_sd", "_low", "_high")}
    rows = table.to_dict("records")
    cells = {name: [_entry(row, name) for row in rows] for name in table if name not in merged}
    width = {name: _GAP + max(map(cell_len, [name, *cells[name]])) for name in cells}

    console = Console()
    room = console.width - sum(width[key] for key in keys)
    blocks: list[list[str]] = [[]]
    for name in list(cells)[len(keys) :]:
        if blocks[-1] and sum(width[column] for column in [*blocks[-1], name]) > room:
            blocks.append([])
        blocks[-1].append(name)
    for block in blocks:
        names = [*keys, *block]
        headers = [Column(Text(_printable(name)), overflow="fold") for name in names]
        shown = Table(*headers, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False)
        for i in range(len(rows)):
            shown.add_row(*(Text(cells[name][i]) for name in names))
        console.print(shown, "")


def _entry(row: Mapping[Any, Any], name: str) -> str:
    """A value, with the interval from ``NAME_low`` to ``NAME_high``, or else with ``NAME_sd``."""
    value, low, high, sd = (row.get(name + end) for end in ("", "_low", "_high", "_sd"))
    if pd.notna(low) and pd.notna(high):
        form = "+z.3f" if name.startswith("delta_") else "z.3f"
        return f"{value:{form}} ({low:{form}} to {high:{form}})"
    if pd.notna(sd):
        return f"{_cell(value)} ± {_cell(sd)}"
    return _cell(value)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, float):
        return f"{value:.3f}" if 0.01 <= abs(value) < 1000 else f"{value:z.3g}"
    return _printable(str(value)).replace("\n", "?")


def _printable(text: str) -> str:
    """Control characters in a name would act on the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)
