"""The table and the figure that end each named study."""

import os
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from connfit.comparison import paired
from connfit.errors import InputError
from connfit.harness.compare import Row, cautions, group, read_runs, table_of
from connfit.harness.tables import print_table, with_intervals, with_spread
from connfit.report import sweep_figures as figures
from connfit.report.statements import opponent_name
from connfit.report.tables import write_csv
from connfit.runs import Run

_BASELINES = ("identity", "blind", "strength", "ridge")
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
_STRETCH = ("rotation_share", "stretch_corr", "circuit_corr", "stretch_r2")
_EVIDENCE = {
    "circuit": "circuit shown",
    "nothing": "not above input-blind",
    "strength": "not above strength-only",
    "unchanged": "not above identity",
    "untested": "untested",
}


def conclude_study(name: str, folder: Path) -> None:
    runs, _ = read_runs([folder])
    print()
    write_csv(_STUDIES[name](runs, folder / f"{name}.png"), folder / f"{name}.csv")
    if simulated := sum(run.simulated for run in runs):
        print(f"{simulated} of these {len(runs)} runs are on simulated data.")
    print(f"Wrote {os.path.relpath(folder / name)}.csv and {name}.png.")


def _data_name(run: Run) -> str:
    """It says so if the data are simulated."""
    return run.data_name + " (simulated)" * (run.simulated and "simulated" not in run.data_name)


def _evidence(runs: Sequence[Run]) -> str:
    """The verdict in a few words; each one that occurs, if the seeds disagree."""
    outcomes = ((run.record.get("evidence") or {}).get("outcome", "untested") for run in runs)
    return " / ".join(dict.fromkeys(_EVIDENCE[outcome] for outcome in outcomes))


def _with_ends(*metrics: str) -> list[str]:
    return [metric + end for metric in metrics for end in ("", "_low", "_high")]


def _means(row: Row, metrics: Sequence[str]) -> dict[str, float]:
    return {name: row.values(name).mean() for name in metrics}


def _by_data(runs: Sequence[Run], varied: str) -> dict[str, list[Row]]:
    """Rows, split by every setting that differs but the one that the study itself varies."""
    sets: dict[str, list[Row]] = {}
    for row in group(runs):
        others = [
            f"{k}={v}" for k, v in row.settings.items() if k not in ("data", varied) and v != ""
        ]
        sets.setdefault(" ".join([_data_name(row.runs[0]), *others]), []).append(row)
    return sets


def _remarks(sets: dict[str, list[Row]]) -> None:
    if any(len(row.runs) > 1 for rows in sets.values() for row in rows):
        print("Values, and the ends of their intervals, are means over seeds.")
    for caution in dict.fromkeys(caution for rows in sets.values() for caution in cautions(rows)):
        print(f"Warning: {caution}")


def _post(runs: Sequence[Run], figure: Path) -> pd.DataFrame:
    named = {_label(row, run): run for row in group(runs) for run in row.runs}
    metrics = [*_with_ends("r2_test"), "r2_test_anchored", *(f"r2_{x}" for x in _BASELINES)]
    scores = pd.DataFrame(
        {"run": name, "evidence": _evidence([run])} | {x: run.metrics.get(x) for x in metrics}
        for name, run in named.items()
    )
    keys = ("verdict", "measured", "criterion", "value", "chance", "reason")
    claims = pd.DataFrame(
        {"run": name, "claim": claim["name"]} | {key: claim.get(key) for key in keys}
        for name, run in named.items()
        for claim in run.record["claims"]
    )
    print_table(claims[["run", "claim", "verdict", "value", "chance", "measured"]])
    print("chance is the value's median over refits with shuffled stimulus labels.\n")
    print_table(with_intervals(scores))
    figures.save(figures.claims_figure, figure, all(run.simulated for run in runs), claims)
    return claims.merge(scores, on="run")


def _label(row: Row, run: Run) -> str:
    """A run's data and model, with its other settings and its seeds where those differ."""
    others = (
        f" {k}={v}" for k, v in row.settings.items() if k not in ("data", "model") and v != ""
    )
    return f"{_data_name(run)} {run.config['model']['name']}{''.join(others)}{row.seeds(run)}"


def _models(runs: Sequence[Run], figure: Path) -> pd.DataFrame:
    deltas = [f"delta_{name}" for name in _BASELINES[1:]]
    plain, anchored = _with_ends(*deltas), _with_ends(*(f"{name}_anchored" for name in deltas))
    metrics = [*_with_ends("r2_test", "r2_test_anchored"), *plain, "lam_relative", *anchored]
    sets = _by_data(runs, "model")
    lines: list[dict[str, Any]] = []
    for data, rows in sets.items():
        for name in _BASELINES:
            score = rows[0].values(f"r2_{name}").mean()
            lines.append({"data": data, "model": opponent_name(name), "r2_test": score})
        lines += [
            {"data": data, "model": row.runs[0].config["model"]["name"]}
            | _means(row, metrics)
            | {"evidence": _evidence(row.runs)}
            for row in rows
        ]
    table = pd.DataFrame(lines)
    shown = table.drop(columns=anchored)
    shown[plain] = table[anchored].set_axis(plain, axis=1).fillna(table[plain])
    print_table(with_intervals(shown))
    print("A model with an anchored score is compared, and judged, on that score.")
    _remarks(sets)
    figures.save(figures.models_figure, figure, all(run.simulated for run in runs), table)
    return table


def _validity(runs: Sequence[Run], figure: Path) -> pd.DataFrame:
    table = pd.DataFrame(
        {"data": data} | _means(row, ("lam_relative", "r2_test", *_AGREEMENTS, *_ERRORS))
        for data, rows in _by_data(runs, "lam_grid.value").items()
        for row in rows
    )
    print_table(table)
    if table["lam_relative"].isna().any():
        print("A model without λ has one row for each data set, and level lines in the figure.")
    simulated = all(run.simulated for run in runs)
    figures.save(figures.validity_figure, figure, simulated, table, _AGREEMENTS, _ERRORS)
    return table


def _recovery(runs: Sequence[Run], figure: Path) -> pd.DataFrame:
    rows = group(runs)
    table = table_of(rows, list(_RECOVERY))
    table = table.drop(columns=["data.n_stimuli", "data.noise"], errors="ignore")
    for key in ("noise", "n_stimuli"):
        table.insert(0, key, [row.runs[0].config["data"].get(key) for row in rows])
    print_table(with_spread(table))
    print("Mean ± standard deviation over seeds.")
    simulated = all(run.simulated for run in runs)
    figures.save(figures.recovery_figure, figure, simulated, table, _RECOVERY)
    return table


def _matched(runs: Sequence[Run], figure: Path) -> pd.DataFrame:
    if not (runs := [run for run in runs if "r2_responses" in run.metrics]):
        raise InputError(
            "The matched study compares predicted responses, and none of these runs has any. "
            "Leave the model as model=matched."
        )
    sets = _by_data(runs, "model.structure")
    pairs = _structure_pairs(sets)
    difference = _with_ends("delta_r2_responses")
    baselines = [f"r2_responses_{name}" for name in _BASELINES]
    lines = []
    for data, rows in sets.items():
        first = pairs[(pairs["data"] == data) & (pairs["paired_with"] == _structure(rows[0]))]
        lines += [
            {"data": data, "structure": _structure(row)}
            | _means(row, [*_with_ends("r2_responses"), *baselines])
            | {"paired_with": _structure(rows[0])}
            | first.loc[first["structure"] == _structure(row), difference].mean().to_dict()
            | _means(row, ["r2_test", *_STRETCH])
            | {"evidence": _evidence(row.runs)}
            for row in rows
        ]
    table = pd.DataFrame(lines)
    several = [] if len(sets) > 1 else ["data"]
    print_table(
        with_intervals(table.drop(columns=[*several, "paired_with", *difference, *baselines]))
    )
    print("\nThe baselines' R² on the same held-out responses:")
    print_table(table[["data", *baselines]].drop_duplicates("data"))
    if len(pairs):
        print("\nEach structure's R² on the responses minus each other's, with 95% intervals:")
        print_table(with_intervals(pairs.drop(columns=several)))
    _remarks(sets)
    write_csv(pairs, figure.with_name("matched_paired.csv"))
    simulated = all(run.simulated for run in runs)
    figures.save(figures.matched_figure, figure, simulated, table, _BASELINES)
    return table


def _structure(row: Row) -> str:
    model = row.runs[0].config["model"]
    return model.get("structure", model["name"])


def _structure_pairs(sets: dict[str, list[Row]]) -> pd.DataFrame:
    """Every structure against every earlier one, averaged over the seeds that they share."""
    names, difference = ["data", "structure", "paired_with"], _with_ends("delta_r2_responses")
    lines = [
        dict(zip(names, (data, _structure(row), _structure(earlier)), strict=True))
        | pairing.columns()
        for data, rows in sets.items()
        for earlier, row in combinations(rows, 2)
        for run in row.runs
        for other in earlier.runs
        if (pairing := paired(run, other))
    ]
    table = pd.DataFrame(lines, columns=names + difference).astype(dict.fromkeys(difference, float))
    return table.groupby(names, sort=False, as_index=False).mean()


_STUDIES = {
    "post": _post,
    "models": _models,
    "validity": _validity,
    "recovery": _recovery,
    "matched": _matched,
}
