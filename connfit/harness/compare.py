"""``connfit compare``: the settings that differ and the chief metrics, aggregated over seeds."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from connfit.errors import InputError
from connfit.harness.flat import differing, flattened
from connfit.harness.folder import read_result
from connfit.harness.jobs import jobs_in
from connfit.harness.tables import cell, print_table, write_csv
from connfit.report.sweep_figures import comparison_figure, save

CHIEF = (
    "r2_test",
    "r2_blind",
    "lam_relative",
    "decomp_r2_offdiag",
    "align_linear_mean",
    "diag_std",
)
_SEEDS = ("seed", "data.seed", "model.random_state", "versus.random_state")

Record = dict[str, Any]


@dataclass(frozen=True)
class Row:
    """Runs that differ in nothing but their seeds."""

    settings: dict[str, Any]
    records: list[Record]

    @property
    def label(self) -> str:
        named = (f"{key}={value}" for key, value in self.settings.items() if value != "")
        return " ".join(named) or self.records[0]["name"]

    def values(self, metric: str) -> pd.Series:
        return pd.Series([record["metrics"].get(metric) for record in self.records], dtype=float)


def latest(output_dir: Path) -> Path:
    """The last sweep, or else the single runs."""
    sweeps = sorted({path.parent.parent for path in output_dir.glob("sweeps/*/*/job.json")})
    return sweeps[-1] if sweeps else output_dir


def read_records(folders: Sequence[Path]) -> tuple[list[Record], int]:
    """The results at or below some folders, each once, and the number of jobs that have none."""
    sources: list[Path] = []
    unfinished = 0
    for folder in folders:
        found = jobs_in(folder)
        for path, job in found.items():
            if source := job.result_in(path):
                sources.append(source)
            else:
                unfinished += 1
        # A run made from Python has no job.
        sources += sorted(p.parent for p in folder.rglob("result.json") if p.parent not in found)
    if not sources:
        raise InputError(
            f"There are no finished runs in {', '.join(map(str, folders))}. Run a sweep with "
            "`connfit -m`, or name a folder that holds one."
        )
    records = [read_result(path) for path in dict.fromkeys(path.resolve() for path in sources)]
    # The same work done twice is not a second seed.
    unique = {json.dumps([r["config"], r["data_digest"]], sort_keys=True): r for r in records}
    return list(unique.values()), unfinished


def group(records: Sequence[Record]) -> list[Row]:
    settings = [_settings(record) for record in records]
    identities = [json.dumps(flat, sort_keys=True) for flat in settings]
    shown = differing(settings)
    rows: dict[str, Row] = {}
    for identity, flat, record in zip(identities, settings, records, strict=True):
        row = Row({key: flat.get(key, "") for key in shown}, [])
        rows.setdefault(identity, row).records.append(record)
    return list(rows.values())


def _settings(record: Record) -> dict[str, Any]:
    flat = {"data": record["data_name"]} | flattened(record["config"])
    return {
        key: "" if value is None else json.dumps(value) if isinstance(value, list) else value
        for key, value in flat.items()
        if key not in _SEEDS
    }


def table_of(rows: Sequence[Row], metrics: Sequence[str]) -> pd.DataFrame:
    """Each metric's mean over seeds, and its standard deviation as ``NAME_sd``."""
    return pd.DataFrame(
        row.settings
        | {"runs": len(row.records)}
        | {
            name + suffix: statistic(row.values(name))
            for name in metrics
            for suffix, statistic in (("", pd.Series.mean), ("_sd", pd.Series.std))
        }
        for row in rows
    )


def with_spread(table: pd.DataFrame) -> pd.DataFrame:
    """For print: each mean and its standard deviation in one column."""
    table = table.copy()
    for name in [name for name in table.columns if f"{name}_sd" in table.columns]:
        pairs = zip(table[name], table.pop(f"{name}_sd"), strict=True)
        table[name] = [cell(mean) + (f" ± {cell(sd)}" if sd == sd else "") for mean, sd in pairs]
    return table


def cautions(rows: Sequence[Row]) -> list[str]:
    folds_by_data: dict[frozenset[str], set[frozenset[str]]] = {}
    for row in rows:
        data, folds = (
            frozenset(r[key] for r in row.records) for key in ("data_digest", "folds_digest")
        )
        folds_by_data.setdefault(data, set()).add(folds)
    changed = any(
        len({r["data_digest"] for r in row.records})
        > len({r["config"]["data"].get("seed") for r in row.records})
        for row in rows
    )
    findings = {
        "These runs were scored on different data. Compare scores only within one data set.":
            len(folds_by_data) > 1 or changed,
        "Runs on the same data were scored on different folds. Give them the same cv and seeds.":
            any(len(folds) > 1 for folds in folds_by_data.values()),
        "These runs were preprocessed differently, so they predict different similarities.":
            len({json.dumps(row.records[0]["config"]["preprocess"]) for row in rows}) > 1,
    }  # fmt: skip
    return [caution for caution, applies in findings.items() if applies]


def compare(folders: Sequence[Path], metrics: Sequence[str] | None, out: Path | None) -> None:
    records, unfinished = read_records(folders)
    known = sorted({name for record in records for name in record["metrics"]})
    for name in metrics or ():
        if name not in known:
            raise InputError(f"No run has a metric {name!r}. Choose from: {', '.join(known)}.")
    metrics = metrics or [name for name in CHIEF if name in known]
    rows = group(records)
    table = table_of(rows, metrics)
    print_table(with_spread(table))
    if any(len(row.records) > 1 for row in rows):
        print("Mean ± standard deviation over seeds.")
    if simulated := sum(record["simulated"] for record in records):
        print(f"{simulated} of these {len(records)} runs are on simulated data.")
    for caution in cautions(rows) + [f"{unfinished} jobs have no result, and are left out."] * bool(
        unfinished
    ):
        print(f"Warning: {caution}")
    out = out or folders[0]
    out.mkdir(parents=True, exist_ok=True)
    write_csv(table, out / "compare.csv")
    save(
        comparison_figure, out / "compare.png", {row.label: row.records for row in rows}, metrics[0]
    )
    print(f"Wrote {os.path.relpath(out / 'compare.csv')} and compare.png.")
