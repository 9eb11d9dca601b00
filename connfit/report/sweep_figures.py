"""Figures over many runs, drawn from their stored records and tables."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from connfit.report.drawing import BLUE, GREY, ORANGE, log_axis, panels, png, short, style

_VERDICT_COLOURS = {
    "holds": "#9fdcc6",
    "fails": "#f6bf9b",
    "imposed": "#dddddd",
    "not tested": "white",
}
_MOST_ROWS = 200


def save(draw: Callable[..., Figure], path: Path, *arguments: Any) -> None:
    with style():
        path.write_bytes(png(draw(*arguments)))


def comparison_figure(rows: Mapping[str, Sequence[dict[str, Any]]], metric: str) -> Figure:
    """A metric for each row, a dot per seed, beside the λ curves in the same colours."""
    labels = list(rows)[:_MOST_ROWS]
    figure, (ax, curves) = panels(1, 2, height=max(3.2, 1 + 0.22 * len(labels)))
    figure.set_figwidth(8 + 0.06 * min(90, max(map(len, labels))))
    for position, label in enumerate(labels):
        colour = f"C{position % 10}"
        for record in rows[label]:
            m, curve = record["metrics"], record["curve"]
            ax.plot(m.get(metric, np.nan), position, "o", color=colour, alpha=0.7)
            if metric == "r2_test":
                ax.plot(m["r2_blind"], position, "|", color="black")
            curves.semilogx(curve["lam_relative"], curve["cv_r2"], ".-", ms=3, lw=1, color=colour)
    ax.set_yticks(range(len(labels)), short(labels, 90), fontsize=8)
    ax.set(
        xlabel=metric + " (| input-blind)" * (metric == "r2_test"), ylim=(len(labels) - 0.5, -0.5)
    )
    if len(rows) > len(labels):
        ax.set_title(f"The first {len(labels)} of {len(rows)} rows")
    ax.grid(axis="y", alpha=0.3)
    low, high = curves.get_ylim()
    curves.set(xlabel="λ/s₁⁴", ylabel="cross-validated R²", ylim=(max(low, high - 1.2), high))
    log_axis(curves.xaxis)
    return figure


def claims_figure(table: pd.DataFrame) -> Figure:
    """The verdict on each claim (rows) in each run (columns)."""
    verdicts = table.pivot(index="claim", columns="run", values="verdict")
    verdicts = verdicts.loc[table["claim"].unique(), table["run"].unique()]
    figure, (ax,) = panels(height=4.6)
    codes = verdicts.map(list(_VERDICT_COLOURS).index).to_numpy(dtype=float)
    ax.imshow(
        codes, cmap=ListedColormap(list(_VERDICT_COLOURS.values())), vmin=0, vmax=3, aspect="auto"
    )
    for (row, column), verdict in np.ndenumerate(verdicts.to_numpy()):
        ax.text(column, row, verdict, ha="center", va="center")
    ax.set_yticks(range(len(verdicts)), verdicts.index)
    ax.set_xticks(
        range(verdicts.shape[1]), [run.replace(" ", "\n") for run in verdicts.columns], fontsize=8
    )
    return figure


def models_figure(table: pd.DataFrame) -> Figure:
    sets = table.groupby("data", sort=False)
    figure, axes = panels(1, sets.ngroups, height=3.6)
    for ax, (name, rows) in zip(axes, sets, strict=True):
        baselines = rows.set_index("model")["r2_test"]
        rows = rows[~rows["model"].isin(["identity", "input-blind"])]
        ax.vlines(range(len(rows)), rows["r2_test_low"], rows["r2_test_high"], color=BLUE)
        ax.plot(rows["r2_test"].to_numpy(), "o", color=BLUE)
        ax.axhline(baselines["input-blind"], color=ORANGE, ls="--", label="input-blind")
        ax.set_xticks(range(len(rows)), rows["model"], rotation=45, ha="right")
        ax.set(title=f"{name}\nidentity: {baselines['identity']:.2f}")
    axes[0].set_ylabel("held-out R², with 95% interval")
    axes[0].legend()
    return figure


def validity_figure(table: pd.DataFrame, scores: Sequence[str], errors: Sequence[str]) -> Figure:
    sets = table.groupby("data", sort=False)
    figure, axes = panels(2, sets.ngroups, height=3, sharex=True, sharey="row")
    for (top, bottom), (name, rows) in zip(axes.reshape(2, -1).T, sets, strict=True):
        rows = rows.sort_values("lam_relative")
        for metric in scores:
            top.semilogx(rows["lam_relative"], rows[metric].clip(lower=0), ".-", label=metric)
        for i, metric in enumerate(errors, len(scores)):
            bottom.loglog(rows["lam_relative"], rows[metric], ".--", color=f"C{i}", label=metric)
        best = rows["lam_relative"].to_numpy()[rows["r2_test"].to_numpy().argmax()]
        for ax in (top, bottom):
            ax.axvline(best, color=GREY, lw=0.8)
        top.set_title(str(name))
        bottom.set_xlabel("λ/s₁⁴ (line: best held-out R²)")
        log_axis(bottom.xaxis)
        log_axis(bottom.yaxis)
    axes[0].set_ylabel("agreement (1 is exact; cut at 0)")
    axes[sets.ngroups].set_ylabel("relative error")
    figure.legend(
        handles=[*top.get_legend_handles_labels()[0], *bottom.get_legend_handles_labels()[0]],
        loc="outside lower center",
        ncols=4,
    )
    return figure


def recovery_figure(table: pd.DataFrame, metrics: Mapping[str, str]) -> Figure:
    figure, axes = panels(1, len(metrics))
    for ax, (metric, label) in zip(axes, metrics.items(), strict=True):
        for count, rows in table.groupby("n_stimuli"):
            rows = rows.sort_values("noise")
            spread = rows[f"{metric}_sd"].fillna(0)
            ax.errorbar(
                rows["noise"], rows[metric], spread, marker="o", ms=3, label=f"{count} stimuli"
            )
        ax.set(xlabel="trial noise, over the input's RMS", ylabel=label)
    axes[0].legend()
    figure.suptitle("Simulated data: mean ± s.d. over seeds")
    return figure
