"""The table and the figure that end each named study."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from connfit.harness.compare import (
    Record,
    Row,
    cautions,
    group,
    read_records,
    table_of,
    with_spread,
)
from connfit.harness.tables import print_table, write_csv
from connfit.report import sweep_figures as figures

_AGREEMENTS = (
    "align_u_mean",
    "align_approx_mean",
    "align_linear_mean",
    "boxed_cos_mean",
    "decomp_r2_offdiag",
    "diag_first_order_r2",
)
_ERRORS = ("notquite_residual_mean", "dropped_coupling_mean", "dropped_cross", "dropped_trace")
_RECOVERY = {
    "planted_cos_mean": "|cos| with the planted modes",
    "planted_diag_corr": "correlation with the planted diagonal",
    "r2_test": "held-out R²",
}


def conclude_study(name: str, folder: Path) -> None:
    records, _ = read_records([folder])
    study = {"post": _post, "models": _models, "validity": _validity, "recovery": _recovery}[name]
    print()
    write_csv(study(records, folder / f"{name}.png"), folder / f"{name}.csv")
    print(f"Wrote {os.path.relpath(folder / name)}.csv and {name}.png.")


def _post(records: Sequence[Record], figure: Path) -> pd.DataFrame:
    rows = group(records)
    table = pd.DataFrame(
        {"run": _label(row, record), "claim": claim["name"]}
        | {k: claim[k] for k in ("verdict", "measured", "criterion")}
        for row in rows
        for record in row.records
        for claim in record["claims"]
    )
    print_table(table.drop(columns="criterion"))
    figures.save(figures.claims_figure, figure, table)
    return table


def _label(row: Row, record: Record) -> str:
    """A run's settings, and its place among the seeds if there are several."""
    name = " ".join(
        str(value) if key in ("data", "model") else f"{key}={value}"
        for key, value in row.settings.items()
        if value != ""
    )
    return (name or record["name"]) + (
        f" #{row.records.index(record) + 1}" if len(row.records) > 1 else ""
    )


def _by_data(records: Sequence[Record], shared: Sequence[str]) -> dict[str, list[Row]]:
    """Rows, split by every setting that differs but those that the study itself varies."""
    sets: dict[str, list[Row]] = {}
    for row in group(records):
        others = [
            f"{k}={v}" for k, v in row.settings.items() if k not in ("data", *shared) and v != ""
        ]
        sets.setdefault(" ".join([row.records[0]["data_name"], *others]), []).append(row)
    return sets


def _means(row: Row, metrics: Sequence[str]) -> dict[str, float]:
    return {name: row.values(name).mean() for name in metrics}


def _models(records: Sequence[Record], figure: Path) -> pd.DataFrame:
    metrics = (
        "r2_test",
        "r2_test_low",
        "r2_test_high",
        "delta_blind_low",
        "delta_blind_high",
        "lam_relative",
    )
    lines = []
    for data, rows in _by_data(records, ["model"]).items():
        for name, metric in (("identity", "r2_identity"), ("input-blind", "r2_blind")):
            lines.append({"data": data, "model": name, "r2_test": rows[0].values(metric).mean()})
        for row in rows:
            lines.append(
                {"data": data, "model": row.records[0]["config"]["model"]["name"]}
                | _means(row, metrics)
            )
        for caution in cautions(rows):
            print(f"Warning: {caution}")
    table = pd.DataFrame(lines)
    print_table(table)
    figures.save(figures.models_figure, figure, table)
    return table


def _validity(records: Sequence[Record], figure: Path) -> pd.DataFrame:
    table = pd.DataFrame(
        {"data": data} | _means(row, ("lam_relative", "r2_test", *_AGREEMENTS, *_ERRORS))
        for data, rows in _by_data(records, ["lam_grid.value"]).items()
        for row in rows
    )
    print_table(table)
    figures.save(figures.validity_figure, figure, table, _AGREEMENTS, _ERRORS)
    return table


def _recovery(records: Sequence[Record], figure: Path) -> pd.DataFrame:
    rows = group(records)
    table = table_of(rows, list(_RECOVERY)).drop(
        columns=["data.n_stimuli", "data.noise"], errors="ignore"
    )
    for key in ("noise", "n_stimuli"):
        table.insert(0, key, [row.records[0]["config"]["data"].get(key) for row in rows])
    print_table(with_spread(table))
    print("Simulated data. Mean ± standard deviation over seeds.")
    figures.save(figures.recovery_figure, figure, table, _RECOVERY)
    return table
