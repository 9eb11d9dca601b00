"""Figures over many runs, drawn from their stored records and tables."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from connfit.comparison.learning_curve import OUTCOMES
from connfit.comparison.scores import Row, with_ends
from connfit.config import ReportOptions
from connfit.post import claims
from connfit.report import drawing
from connfit.report.axes import BLUE, GREEN, GREY, ORANGE, log_axis, name_axis
from connfit.report.drawing import panels
from connfit.report.fonts import labels
from connfit.report.statements import opponent_name
from connfit.storage.runs import Run

_VERDICT_COLOURS = {
    claims.HOLDS: "#9fdcc6",
    claims.FAILS: "#f6bf9b",
    claims.INCONCLUSIVE: "#fdeec2",
    claims.UNINFORMATIVE: "#dcd6ec",
    claims.IMPOSED: "#dddddd",
    claims.UNTESTED: "white",
}
_BASELINE_LINES: dict[str, dict[str, Any]] = {
    "identity": {"color": GREY, "ls": "-."},
    "input-blind": {"color": ORANGE, "ls": "--"},
    "strength-only": {"color": GREEN, "ls": ":"},
    "ridge": {"color": "black", "ls": "-", "lw": 0.8},
}
_OUTCOME_COLOURS = ("#dddddd", GREY, "#cc79a7", "#56b4e9", GREEN, "#e69f00", ORANGE)
_MOST_ROWS = 200


def save(draw: Callable[[], Figure], path: Path, runs: Sequence[Run]) -> list[Path]:
    """Write a PNG, and any other format that the runs' ``report.formats`` ask for."""
    options = [run.config.get("report", {}) for run in runs]
    formats = dict.fromkeys(["png", *np.hstack([each.get("formats", []) for each in options])])
    dpi = max(each.get("dpi", ReportOptions.dpi) for each in options)
    with drawing.style():
        figure = drawing.finish(draw(), all(run.simulated for run in runs))
        for form in formats:
            path.with_suffix(f".{form}").write_bytes(drawing.rendered(figure, form, dpi))
    return [path.with_suffix(f".{form}") for form in formats]


def _titles(names: Sequence[Any], width: int = 34) -> list[str]:
    return [textwrap.fill(name, width) for name in labels(list(map(str, names)), "data", 100)]


def comparison_figure(rows: Sequence[Row], metric: str, pairs: pd.DataFrame) -> Figure:
    """For each row, a dot and an interval per seed: of a metric, and of the paired difference in
    ``pairs``, which has a line for each run. Any λ curves follow, in the same colours."""
    shown = rows[:_MOST_ROWS]
    names = labels([row.label for row in shown], "row", 80)
    for i, row in enumerate(shown):
        if row.runs[0].simulated and "simulated" not in names[i]:
            names[i] += "" if all(x.runs[0].simulated for x in shown) else " (simulated)"
    curves = [[run.record["curve"] for run in row.runs] for row in shown]
    has_pairs = bool(pairs["delta_r2_test"].notna().any())
    has_curves = any(len(curve["cv_r2"]) > 1 for own in curves for curve in own)
    n_panels, height = 1 + has_pairs + has_curves, max(3.2, 1 + 0.35 * len(shown))
    figure, axes = panels(1, n_panels, height, 3.6 * n_panels + 0.065 * max(map(len, names)))
    first = 0
    for i, row in enumerate(shown):
        n, look = len(row.runs), {"color": f"C{i % 10}", "ms": 4}
        places = i + np.linspace(-0.4, 0.4, n + 2)[1:-1]
        _dots(axes[0], row.values(with_ends(metric)), metric, places, **look)
        if metric == "r2_test":
            axes[0].plot(row.values(["r2_blind"]), places, "k|", label="input-blind")
        if has_pairs:
            _dots(axes[1], pairs[first : first + n], "delta_r2_test", places, **look)
        for curve in curves[i] if has_curves else ():
            axes[-1].semilogx(curve["lam_relative"], curve["cv_r2"], ".-", lw=1, **look)
        first += n
    name_axis(axes[0].yaxis, names)
    axes[0].set(xlabel=f"{metric}, with any 95% interval", ylim=(len(shown) - 0.5, -0.5))
    if len(rows) > len(shown):
        axes[0].set_title(f"The first {len(shown)} of {len(rows)} rows")
    if has_pairs:
        axes[1].axvline(0, color=GREY, lw=0.8)
        axes[1].set(xlabel="paired difference in R², with 95% interval", ylim=axes[0].get_ylim())
        axes[1].set(title="Minus the first run on the same folds", yticks=[])
    if has_curves:
        low, high = axes[-1].get_ylim()
        axes[-1].set(xlabel="λ in the input's own units", ylabel="cross-validated R²")
        axes[-1].set_ylim(max(low, high - 1.2), high)
        log_axis(axes[-1].xaxis)
    drawing.legend_below(figure, axes[0])
    return figure


def claims_figure(table: pd.DataFrame) -> Figure:
    """The verdict on each claim (rows) in each run (columns), with its value and chance's."""
    rows, columns = (list(table[key].unique()) for key in ("claim", "run"))
    figure, (ax,) = panels(height=1.3 + 0.42 * len(rows), width=2.6 + 1.45 * max(len(columns), 2))
    colours = np.ones((len(rows), len(columns), 3))
    for line in table.itertuples():
        row, column = rows.index(line.claim), columns.index(line.run)
        colours[row, column] = to_rgb(_VERDICT_COLOURS[line.verdict])
        numbers = "" if pd.isna(line.value) else f"\n{line.value:.2g}"
        numbers += "" if pd.isna(line.chance) else f" (chance {line.chance:.2g})"
        ax.text(column, row, line.verdict + numbers, ha="center", va="center", size=8)
    ax.imshow(colours, aspect="auto", interpolation="nearest")
    ax.hlines(np.arange(len(rows)) - 0.5, -0.5, len(columns) - 0.5, color="white")
    ax.vlines(np.arange(len(columns)) - 0.5, -0.5, len(rows) - 0.5, color="white")
    name_axis(ax.yaxis, rows, 9)
    ax.set_xticks(range(len(columns)), _titles(columns, 16), fontsize=8)
    return figure


def _dots(ax: Any, rows: pd.DataFrame, metric: str, places: Any = None, **look: Any) -> None:
    """Each row's value, and its interval, at a height of its own."""
    places, look = np.arange(len(rows)) if places is None else places, {"color": BLUE} | look
    ax.hlines(places, rows[f"{metric}_low"], rows[f"{metric}_high"], color=look["color"], lw=1)
    ax.plot(rows[metric].to_numpy(), places, "o", **look)


def _draw_baselines(ax: Any, scores: np.ndarray, baselines: Mapping[str, float]) -> None:
    """Lines for the baselines. The axis leaves out what lies far below the scores."""
    left = max(min(ax.get_xlim()[0], *baselines.values()) - 0.03, min(np.nanmin(scores), 0) - 0.5)
    beyond = [f"{name} {score:.2f}" for name, score in baselines.items() if score < left]
    for name, score in baselines.items():
        ax.axvline(score, label=name, **_BASELINE_LINES[name])
    ax.set_xlim(left, min(ax.get_xlim()[1], 1.02))
    if beyond:
        ax.set_xlabel(f"{ax.get_xlabel()}\n(off the axis: {', '.join(beyond)})")


def models_figure(table: pd.DataFrame) -> Figure:
    sets = table.groupby("data", sort=False)
    figure, axes = panels(1, sets.ngroups, 3.9, max(6, 3.6 * sets.ngroups))
    for ax, title, (_, rows) in zip(axes, _titles(table["data"].unique()), sets, strict=True):
        is_baseline = rows["evidence"].isna()
        baselines = rows[is_baseline].set_index("model")["r2_test"].dropna().to_dict()
        rows = rows[~is_baseline]
        _dots(ax, rows, "r2_test", label="circuit")
        if rows["r2_test_anchored"].notna().any():
            below = np.arange(len(rows)) + 0.3
            _dots(ax, rows, "r2_test_anchored", below, color="#56b4e9", label="anchored")
        name_axis(ax.yaxis, labels(list(rows["model"]), "model"), 9)
        ax.set(title=title, xlabel="held-out R², with 95% interval", ylim=(len(rows) - 0.4, -0.6))
        _draw_baselines(ax, rows["r2_test"].to_numpy(), baselines)
    drawing.legend_below(figure, *axes, columns=6 if sets.ngroups > 1 else 3)
    return figure


def matched_figure(table: pd.DataFrame, baselines: Sequence[str]) -> Figure:
    sets = table.groupby("data", sort=False)
    figure, axes = panels(sets.ngroups, 3, 3.5, 11, sharey="row")
    titles = _titles(table["data"].unique())
    for (ax, gaps, stretch), title, (_, rows) in zip(
        axes.reshape(-1, 3), titles, sets, strict=True
    ):
        _dots(ax, rows, "r2_responses")
        name_axis(ax.yaxis, labels(list(rows["structure"]), "structure"), 9)
        ax.set(title=title, xlabel="R² of held-out responses, with 95% interval")
        ax.set_ylim(len(rows) - 0.5, -0.5)
        theirs = {opponent_name(name): rows[f"r2_responses_{name}"].mean() for name in baselines}
        theirs = {name: score for name, score in theirs.items() if np.isfinite(score)}
        _draw_baselines(ax, rows["r2_responses"].to_numpy(), theirs)
        _dots(gaps, rows, "delta_r2_responses")
        gaps.axvline(0, color=GREY, lw=0.8)
        gaps.set(title=f"Minus {rows['paired_with'].iloc[0]}", xlabel="paired difference in R²")
        for metric, marker, colour, label in (
            ("rotation_share", "s", ORANGE, "share of the change that similarity cannot see"),
            ("stretch_corr", "o", GREEN, "similarity fit's correlation with the stretch"),
            ("circuit_corr", "x", "black", "similarity fit's correlation with the circuit"),
        ):
            stretch.plot(rows[metric], range(len(rows)), marker, color=colour, label=label)
        stretch.set(title="Stretch and rotation", xlabel="share, or correlation")
    drawing.legend_below(figure, *axes, columns=4)
    return figure


def validity_figure(table: pd.DataFrame, scores: Sequence[str], errors: Sequence[str]) -> Figure:
    sets = table.groupby("data", sort=False)
    figure, axes = panels(2, sets.ngroups, 3.2, max(9.5, 3.1 * sets.ngroups), sharey="row")
    columns = zip(axes.reshape(2, -1).T, _titles(table["data"].unique()), sets, strict=True)
    for (top, bottom), title, (_, rows) in columns:
        rows = rows.sort_values("lam_relative")
        lams = rows["lam_relative"].to_numpy()
        has_lam = bool(np.isfinite(lams).all())
        for i, metric in enumerate([*scores, *errors]):
            ax, dashes = (top, "-") if metric in scores else (bottom, "--")
            values = (
                rows[metric].clip(lower=0) if ax is top else rows[metric].where(lambda x: x > 0)
            )
            if values.notna().any():
                points = (lams, values) if has_lam else ([0, 1], [values.mean()] * 2)
                ax.plot(*points, dashes, marker="." if has_lam else "", color=f"C{i}", label=metric)
        for ax in (top, bottom):
            if has_lam:
                ax.set_xscale("log")
                ax.axvline(lams[rows["r2_test"].to_numpy().argmax()], color=GREY, lw=0.8)
                log_axis(ax.xaxis)
            else:
                ax.set_xticks([])
        top.set(title=title, ylim=(-0.03, 1.05))
        bottom.set_xlabel(
            "relative λ (line: best held-out R²)" if has_lam else "the model has no λ"
        )
    if (table[list(errors)] > 0).any(axis=None):
        bottom.set_yscale("log")
        log_axis(bottom.yaxis)
    axes[0].set_ylabel("agreement (1 is exact; cut at 0)")
    axes[sets.ngroups].set_ylabel("relative error")
    drawing.legend_below(figure, *axes, columns=4)
    return figure


def recovery_figure(table: pd.DataFrame, metrics: Mapping[str, str]) -> Figure:
    """A line for each combination of the settings beside the noise, which precede ``runs``."""
    figure, axes = panels(1, len(metrics), 3.5)
    others = list(table.columns[2 : table.columns.get_loc("runs")])
    lines = table.groupby(["n_stimuli", *others], sort=False, dropna=False)
    names = [" ".join(map(str, [key[0], "stimuli", *key[1:]])) for key, _ in lines]
    for ax, (metric, label) in zip(axes, metrics.items(), strict=True):
        for name, (_, rows) in zip(labels(names, "line", 34), lines, strict=True):
            rows = rows.sort_values("noise")
            noise, spread = rows["noise"].astype(float), rows[f"{metric}_sd"].fillna(0)
            ax.errorbar(noise, rows[metric], spread, marker="o", ms=3, label=name)
        ax.set(xlabel="trial noise, over the input's RMS", ylabel=label)
    axes[1].set_title("Mean ± s.d. over seeds")
    drawing.legend_below(figure, axes[0], columns=4)
    return figure


def learning_figure(table: pd.DataFrame) -> Figure:
    """For each data set, a row for its stimuli and one for its replicates."""
    curves = table.groupby(["data", "subsampled"], sort=False)
    figure, axes = panels(curves.ngroups, 3, 2.8, 10.5, sharey="col")
    for ((data, axis), rows), own in zip(curves, axes.reshape(-1, 3), strict=True):
        (score, width, shares), places = own, np.arange(len(rows))
        score.plot(places, rows["r2_test"], "o-", color=BLUE)
        score.set(title=_titles([f"{data}: {axis}"])[0], ylabel="median held-out R²")
        width.plot(places, rows["agreement_width"], "o-", color=BLUE)
        width.set(ylabel="width of agreement's interval")
        below = rows[list(OUTCOMES)].cumsum(axis=1) - rows[list(OUTCOMES)]
        for name, colour in zip(OUTCOMES, _OUTCOME_COLOURS, strict=True):
            shares.bar(places, rows[name], bottom=below[name], color=colour, label=name)
        shares.set(ylabel="share of subsamples")
        for ax in own:
            ax.set_xticks(places, rows["size"].str.replace(r"[ +]+", "\n", regex=True), fontsize=8)
            ax.set_xlim(-0.5, len(rows) - 0.5)
    drawing.legend_below(figure, axes[2], columns=len(OUTCOMES))
    return figure


def conditions_figure(table: pd.DataFrame) -> Figure:
    names = labels(list(table["first"] + " → " + table["second"]), "pair", 70)
    height, width = max(2.6, 1.2 + 0.28 * len(table)), 7.5 + 0.065 * max(map(len, names))
    figure, (same, transfer) = panels(1, 2, height, width, sharey=True)
    name_axis(same.yaxis, names)
    same.set(title="Is it the same change?", xlabel="agreement, with 95% interval")
    transfer.set(
        title="Does the first's circuit predict the second?", ylim=(len(names) - 0.5, -0.5)
    )
    transfer.set_xlabel("held-out R² less the second's own, with 95% interval")
    for ax, metric, alike in ((same, "agreement", 1), (transfer, "delta_transfer", 0)):
        _dots(ax, table, metric)
        ax.axvline(alike, color=GREY, lw=0.8)
    # With few replicates, an interval can reach far beyond every estimate.
    reach = np.nanmax([1, *table["agreement"].abs()]) + 0.5
    same.set_xlim(*np.clip(same.get_xlim(), -reach, reach))
    return figure
