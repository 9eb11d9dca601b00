"""The tables and the figure that end each named study."""

from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from connfit.comparison.learning_curve import learning_curve
from connfit.comparison.scores import Row, cautions, group_seeds, means_table, paired, with_ends
from connfit.errors import InputError
from connfit.harness import figures
from connfit.harness.compare import write_summary
from connfit.harness.conditions import reload_data
from connfit.harness.provenance import targets
from connfit.harness.settings import analysis_config
from connfit.harness.tables import print_table
from connfit.report.statements import opponent_name
from connfit.storage.runs import read_runs

# A study's tables by name, and the function that draws its figure.
Summary = tuple[dict[str, pd.DataFrame], Callable[[], Any]]

_BASELINES = ("identity", "blind", "strength", "ridge")
_AGREEMENTS = (
    "align_u_mean", "align_approx_mean", "align_linear_mean", "boxed_cos_mean",
    "decomp_r2_offdiag", "diag_first_order_r2",
)  # fmt: skip
_ERRORS = ("notquite_residual_mean", "dropped_coupling_mean", "dropped_cross", "dropped_trace")
_RECOVERY = {
    "planted_cos_mean": "|cos| with the planted modes",
    "planted_diag_corr": "correlation with the planted diagonal",
    "r2_test": "held-out R²",
}
_STRETCH = ("rotation_share", "stretch_corr", "circuit_corr", "stretch_r2")


def conclude_study(name: str, folder: Path, **options: Any) -> None:
    runs = read_runs([folder])
    print()
    write_summary(folder, runs, *_STUDIES[name](group_seeds(runs), **options))


def _split_by_data(rows: Sequence[Row], varied: str) -> dict[str, list[Row]]:
    """Split by every setting that differs but the one that the study itself varies."""
    sets: dict[str, list[Row]] = {}
    for row in rows:
        label = " ".join([row.runs[0].data_label, *row.words("data", varied)])
        sets.setdefault(label, []).append(row)
    if any(row.runs[1:] for row in rows):
        print("Values, and the ends of their intervals, are means over seeds.")
    for caution in dict.fromkeys(caution for own in sets.values() for caution in cautions(own)):
        print(f"Warning: {caution}")
    return sets


def _model(row: Row, key: str = "name") -> str:
    model = row.runs[0].config["model"]
    return model.get(key, model["name"])


def _post(rows: Sequence[Row]) -> Summary:
    named = {
        " ".join([run.data_label, _model(row), *row.words("data", "model"), *row.seeds(run)]): run
        for row in rows
        for run in row.runs
    }
    metrics = [*with_ends("r2_test"), "r2_test_anchored", *(f"r2_{x}" for x in _BASELINES)]
    scores = pd.DataFrame(
        {"run": name, "evidence": run.outcome} | {x: run.metrics.get(x) for x in metrics}
        for name, run in named.items()
    )
    keys = ("verdict", "measured", "criterion", "value", "chance", "reason")
    claims = pd.DataFrame(
        {"run": name, "claim": claim["name"]} | {key: claim.get(key) for key in keys}
        for name, run in named.items()
        for claim in run.record["claims"]
    )
    print("chance is the value's median over refits with shuffled stimulus labels.")
    print_table(claims[["run", "claim", "verdict", "value", "chance"]], keys=4)
    print_table(scores)
    return {"post": claims.merge(scores, on="run")}, lambda: figures.claims_figure(claims)


def _models(rows: Sequence[Row]) -> Summary:
    deltas = [f"delta_{name}" for name in _BASELINES[1:]]
    plain, anchored = with_ends(*deltas), with_ends(*(f"{name}_anchored" for name in deltas))
    metrics = [*with_ends("r2_test", "r2_test_anchored"), *plain, "lam_relative", *anchored]
    lines: list[dict[str, Any]] = []
    for data, own in _split_by_data(rows, "model").items():
        for name in _BASELINES:
            (score,) = own[0].means(f"r2_{name}").values()
            lines.append({"data": data, "model": opponent_name(name), "r2_test": score})
        lines += [
            {"data": data, "model": _model(row)} | row.means(*metrics) | {"evidence": row.outcome}
            for row in own
        ]
    table = pd.DataFrame(lines)
    shown = table.drop(columns=anchored)
    shown[plain] = table[anchored].set_axis(plain, axis=1).fillna(table[plain])
    print("A model with an anchored score is compared on that score.")
    print_table(shown, keys=2)
    return {"models": table}, lambda: figures.models_figure(table)


def _validity(rows: Sequence[Row]) -> Summary:
    table = pd.DataFrame(
        {"data": data} | row.means("lam_relative", "r2_test", *_AGREEMENTS, *_ERRORS)
        for data, own in _split_by_data(rows, "lam_grid.value").items()
        for row in own
    )
    print_table(table, keys=2)
    return {"validity": table}, lambda: figures.validity_figure(table, _AGREEMENTS, _ERRORS)


def _recovery(rows: Sequence[Row]) -> Summary:
    table = means_table(rows, list(_RECOVERY))
    table = table.drop(columns=["data.n_stimuli", "data.noise"], errors="ignore")
    for key in ("noise", "n_stimuli"):
        table.insert(0, key, [row.runs[0].config["data"].get(key) for row in rows])
    print("Mean ± standard deviation over seeds.")
    print_table(table, keys=2)
    return {"recovery": table}, lambda: figures.recovery_figure(table, _RECOVERY)


def _matched(rows: Sequence[Row]) -> Summary:
    if not (rows := [row for row in rows if "r2_responses" in row.runs[0].metrics]):
        raise InputError(
            "The matched study compares predicted responses, and none of these runs has any. "
            "Leave the model as model=matched."
        )
    keys, difference = ["data", "structure", "paired_with"], with_ends("delta_r2_responses")
    baselines = [f"r2_responses_{name}" for name in _BASELINES]
    lines, differences = [], []
    for data, own in _split_by_data(rows, "model.structure").items():
        lines += [
            {"data": data, "structure": _model(row, "structure")}
            | row.means(*with_ends("r2_responses"), *baselines, "r2_test", *_STRETCH)
            | {"evidence": row.outcome, "paired_with": _model(own[0], "structure")}
            for row in own
        ]
        differences += [
            {"data": data, "structure": _model(row, "structure")}
            | {"paired_with": _model(earlier, "structure"), **columns}
            for earlier, row in combinations(own, 2)
            for run in row.runs
            for other in earlier.runs
            if (columns := paired(run, other))
        ]
    # Every structure against every earlier one, averaged over the seeds that they share.
    pairs = pd.DataFrame(differences, columns=keys + difference)
    pairs = pairs.astype(dict.fromkeys(difference, float))
    pairs = pairs.groupby(keys, sort=False, as_index=False).mean()
    table = pd.DataFrame(lines).merge(pairs, "left", keys)
    print_table(table.drop(columns=["paired_with", *difference, *baselines]), keys=2)
    print("The baselines' R² on the same held-out responses:")
    print_table(table[["data", *baselines]].drop_duplicates("data"))
    print("Each structure's R² on the responses minus each other's, with 95% intervals:")
    print_table(pairs, keys=3)
    tables = {"matched": table, "matched_paired": pairs}
    return tables, lambda: figures.matched_figure(table, _BASELINES)


def _learning_curve(rows: Sequence[Row], **options: Any) -> Summary:
    tables = []
    for row in rows:
        run = row.runs[0]
        # These runs are those of the command that the user has just given.
        dataset = reload_data(run, trusted=list(targets(run.config)))
        found = learning_curve(
            dataset, progress=True, **options, **vars(analysis_config(run.config))
        )
        label, table = (
            " ".join([run.data_label, *row.words("data")]),
            found.tables["learning_curve"],
        )
        print_table(table.loc[:, (table != 0).any()].drop(columns="kept"), keys=2)
        print(f"{label}: {found.texts['answer']}\n")
        tables.append(table.assign(data=label, **found.texts))
    table = pd.concat(tables)
    return {"learning_curve": table}, lambda: figures.learning_figure(table)


_STUDIES: dict[str, Callable[..., Summary]] = {
    "learning_curve": _learning_curve,
    "post": _post,
    "models": _models,
    "validity": _validity,
    "recovery": _recovery,
    "matched": _matched,
}
