"""The one plot of many runs: a grid of panels, each of which shows some columns of a table."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit.report import drawing
from connfit.report.axes import BLUE, GREEN, GREY, ORANGE, PINK, log_axis, name_axis
from connfit.report.names import labels

_MOST_NAMES = 200
_MOST_COLUMNS = 3
# Okabe and Ito's colours, which readers with any colour vision can tell apart, and three more.
_COLOURS = (
    *(BLUE, ORANGE, GREEN, PINK, "#e69f00"),
    *("#56b4e9", "#000000", "#882255", "#999933", "#332288"),
)
_BASELINE_MARKERS = ("|", "x", "+", "1")


@dataclass(frozen=True, eq=False, kw_only=True)
class Panel:
    """Some columns of a table, against another.

    By default each name in ``along`` has a line of the panel, on which each of its rows is a dot.
    The columns ``NAME_low`` and ``NAME_high``, or else ``NAME_sd``, give a value its error bar.

    Attributes:
        along: the column that places each row.
        values: the columns to draw, each with its name in the legend, or "" for none.
        label, along_label: those of the values' axis, and of the other one for curves.
        curves: put ``along`` on the horizontal axis, and join the points.
        series: a column, each of whose values has a colour and a curve of its own.
        baselines: columns to mark beside the dots, each with its name in the legend.
        remarks: a column of words, to write at the end of each line.
        line: a value to mark across the panel, such as 0 for a difference.
        limits: how far the values' axis may reach. It always includes every dot.
        rows: the table.
    """

    along: str
    values: Mapping[str, str]
    label: str
    along_label: str = ""
    title: str = ""
    curves: bool = False
    series: str | None = None
    baselines: Mapping[str, str] = field(default_factory=dict)
    remarks: str | None = None
    line: float | None = None
    limits: tuple[float, float] = (-np.inf, np.inf)
    log_along: bool = False
    log_values: bool = False
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)


# The panels, row by row.
Plot = list[list[Panel]]


def split_plot(table: pd.DataFrame, by: str, panels: Sequence[Panel]) -> Plot:
    """The same panels for each value in the column ``by``: a row of them, or else side by side."""
    plot = []
    for title, rows in table.groupby(by, sort=False):
        filled = [replace(panel, rows=rows) for panel in panels]
        plot.append([replace(filled[0], title=str(title)), *filled[1:]])
    if len(panels) > 1:
        return plot
    singles = [panel for (panel,) in plot]
    return [singles[i : i + _MOST_COLUMNS] for i in range(0, len(singles), _MOST_COLUMNS)]


def plot_files(plot: Plot, formats: Sequence[str], dpi: int, simulated: bool) -> dict[str, bytes]:
    """The content of the plot's file in each format, such as ``png``."""
    with drawing.style():
        figure = drawing.finish(_draw(plot), simulated)
        return {form: drawing.rendered(figure, form, dpi) for form in formats}


def _draw(plot: Plot) -> Any:
    panels = [panel for row in plot for panel in row]
    n_columns = len(plot[0])
    all_names = [_names(panel) for panel in panels if not panel.curves]
    n_lines = max(map(len, all_names), default=0)
    n_letters = max((min(len(name), 80) for names in all_names for name in names), default=0)
    height = max(3.2, 1.2 + 0.3 * n_lines)
    width = max(6.5, 3.6 * n_columns + 0.065 * n_letters)
    figure, axes = drawing.panels(len(plot), n_columns, height, width)

    # A series that some panel names along its axis needs no entry in the legend.
    named_on_axes = {panel.along for panel in panels if not panel.curves}
    titles = list(dict.fromkeys(panel.title for panel in panels))
    drawable_titles = dict(zip(titles, labels(titles, "panel", 100), strict=True))
    colours: dict[str, str] = {}
    for i, (ax, panel) in enumerate(zip(axes, panels, strict=False)):
        in_legend = panel.series not in named_on_axes
        if panel.curves:
            _draw_curves(ax, panel, colours, in_legend)
        else:
            first_in_row = panels[i - i % n_columns]
            repeats_names = panel is not first_in_row and _names(panel) == _names(first_in_row)
            _draw_dots(ax, panel, colours, in_legend)
            _name_lines(ax, panel, repeats_names)
        ax.set_title(textwrap.fill(drawable_titles[panel.title], 46))
    for unused in axes[len(panels) :]:
        unused.remove()
    # An entry of the legend takes about 0.7 inches, and 0.065 more for each letter.
    entries = [label for ax in figure.axes for label in ax.get_legend_handles_labels()[1]]
    entry_width = 0.7 + 0.065 * max(map(len, entries), default=0)
    drawing.legend_below(figure, *axes[: len(panels)], columns=max(int(width / entry_width), 1))
    return figure


def _names(panel: Panel) -> list[str]:
    return list(panel.rows[panel.along].astype(str).unique())[:_MOST_NAMES]


def _series(
    panel: Panel, rows: pd.DataFrame, colours: dict[str, str], in_legend: bool
) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """What has a colour of its own: its column, its rows, and its colour and label."""
    groups = rows.groupby(panel.series, sort=False) if panel.series else [("", rows)]
    for series, own_rows in groups:
        for column, value_name in panel.values.items():
            if column not in rows or own_rows[column].isna().all():
                continue
            name = f"{series} {value_name}".strip()
            colour = _COLOURS[0]
            if name:
                colour = colours.setdefault(name, _COLOURS[len(colours) % len(_COLOURS)])
            label = labels([name], "series", 60)[0] if name and in_legend else None
            yield column, own_rows, {"color": colour, "label": label}


def _error_bars(rows: pd.DataFrame, column: str) -> tuple[Array, Array]:
    """Their two ends, which are NaN where there is none."""
    if f"{column}_low" in rows:
        return rows[f"{column}_low"].to_numpy(float), rows[f"{column}_high"].to_numpy(float)
    values, spread = rows.reindex(columns=[column, f"{column}_sd"]).to_numpy(float).T
    return values - spread, values + spread


def _draw_dots(ax: Any, panel: Panel, colours: dict[str, str], in_legend: bool) -> None:
    line_of = {name: i for i, name in enumerate(_names(panel))}
    rows = panel.rows.assign(height=panel.rows[panel.along].astype(str).map(line_of))
    rows = rows.dropna(subset="height")
    # The rows of one name share its line, one below the other.
    sharing = rows.groupby("height")["height"]
    rows["height"] += 0.8 * ((sharing.cumcount() + 1) / (sharing.transform("size") + 1) - 0.5)

    columns = [name for name in panel.values if name in rows and rows[name].notna().any()]
    for column, own_rows, look in _series(panel, rows, colours, in_legend):
        heights = own_rows["height"] + 0.22 * (columns.index(column) - (len(columns) - 1) / 2)
        ax.hlines(heights, *_error_bars(own_rows, column), color=look["color"], lw=1)
        ax.plot(own_rows[column].to_numpy(float), heights, "o", ms=4.5, **look)
    baselines = rows.reindex(columns=list(panel.baselines)).astype(float).dropna(axis=1, how="all")
    for (column, name), marker in zip(panel.baselines.items(), _BASELINE_MARKERS, strict=False):
        if column in baselines:
            ax.plot(baselines[column], rows["height"], marker, color="black", mew=0.8, label=name)
    if panel.line is not None:
        ax.axvline(panel.line, color=GREY, lw=0.8)

    left, right = np.clip(ax.get_xlim(), *panel.limits)
    dots = rows[columns].to_numpy(float)
    if columns:
        margin = 0.04 * (right - left) or 0.05
        left, right = min(left, np.nanmin(dots) - margin), max(right, np.nanmax(dots) + margin)
    ax.set_xlim(left, right)
    hidden = [panel.baselines[column] for column in baselines if (baselines[column] < left).any()]
    ax.set_xlabel(panel.label + (f"\n(off the axis: {', '.join(hidden)})" if hidden else ""))
    if panel.remarks:
        margin_axis = ax.secondary_yaxis("right")
        name_axis(margin_axis.yaxis, list(rows[panel.remarks]), places=list(rows["height"]))


def _name_lines(ax: Any, panel: Panel, repeats_names: bool) -> None:
    names = _names(panel)
    ax.set_ylim(len(names) - 0.5, -0.5)
    for line in range(0, len(names), 2):
        ax.axhspan(line - 0.5, line + 0.5, color="#f3f3f3", lw=0, zorder=0)
    if repeats_names:
        ax.set_yticks([])
        return
    name_axis(ax.yaxis, labels(names, "row", 80))
    if (n_names := panel.rows[panel.along].nunique()) > len(names):
        ax.set_ylabel(f"the first {len(names)} of {n_names}")


def _draw_curves(ax: Any, panel: Panel, colours: dict[str, str], in_legend: bool) -> None:
    rows = panel.rows.dropna(subset=panel.along)
    if pd.api.types.is_numeric_dtype(rows[panel.along]):
        rows = rows.assign(place=rows[panel.along]).sort_values("place")
    else:
        rows = rows.assign(place=np.arange(len(rows)))
        names = labels(list(rows[panel.along].astype(str)), "point", 60)
        ax.set_xticks(rows["place"], [textwrap.fill(name, 10) for name in names], fontsize=8)
        ax.set_xlim(-0.5, len(rows) - 0.5)
    if panel.log_values:
        for column in rows.columns.intersection(list(panel.values)):
            rows[column] = rows[column].where(rows[column] > 0)

    for column, own_rows, look in _series(panel, rows, colours, in_legend):
        ax.vlines(own_rows["place"], *_error_bars(own_rows, column), color=look["color"], lw=1)
        ax.plot(own_rows["place"], own_rows[column], ".-", lw=1.2, **look)
    ax.set(xlabel=panel.along_label, ylabel=panel.label)
    if not ax.lines:
        ax.set(xticks=[], yticks=[])
        ax.text(0.5, 0.5, "These runs have none.", ha="center", transform=ax.transAxes)
        return
    if panel.log_along:
        ax.set_xscale("log")
        log_axis(ax.xaxis)
    if panel.log_values:
        ax.set_yscale("log")
        log_axis(ax.yaxis)
    bottom, top = np.clip(ax.get_ylim(), *panel.limits)
    if bottom < top:
        ax.set_ylim(bottom, top)
