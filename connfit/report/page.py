"""A run's figures, and its report: one HTML file that needs nothing beside it."""

import base64
import html
from functools import cache
from pathlib import Path

import numpy as np
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from connfit._version import __version__
from connfit.analysis.result import Findings
from connfit.report.options import ReportOptions
from connfit.report.statements import interval
from connfit.report.summary import summary

_MODE_ROWS = {
    "mode_weight": "Weight in Z",
    "align_u": "|cos| with the eigenvectors of X E Xᵀ, ranked by |μ| as in the post",
    "align_u_gain": "The same, ranked by gain (near 1 by construction for a free Z)",
    "align_v": "Over stimuli, with the eigenvectors of XᵀX E",
    "align_approx": "Over stimuli, with those of XᵀX(C − XᵀX); needs no fit",
    "align_linear": "With the closed form's modes; needs no fit",
    "align_input": "Control: with the input's leading axes",
    "align_chance": "Control: with a random direction in the span of X",
    "align_v_chance": "Control: the same, over stimuli",
    "eigen_residual": "Residual of the eigenvalue equation",
    "notquite_residual": "Residual of the “not-quite” relation",
    "dropped_coupling": "Dropped term: the cos θ coupling between modes",
    "dropped_self": "Dropped term: the mode's action on itself",
    "dropped_gains": "Dropped term: D² − I",
    "stability": "Stability: median |cos| in refits on half of the stimuli",
    "stability_low": "Stability: 5th percentile",
}
_LISTED = 5


@cache
def _template() -> Template:
    loader = PackageLoader("connfit.report", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template("report.html")


def write_report(result: Findings, folder: Path, options: ReportOptions) -> None:
    m, dataset = result.metrics, result.data
    modes = range(1, len(result.explanation.modes) + 1)
    page = _template().render(
        result=result,
        m=m,
        dataset=dataset,
        version=__version__,
        held_out=interval(m, "r2_test"),
        comparisons=[each.sentence for each in result.comparisons if each.scope == "pairs"],
        figures=_figures(result, folder / "figures") if options.figures else [],
        modes=modes,
        mode_rows={
            label: [m.get(f"{name}_{i}") for i in modes]
            for name, label in _MODE_ROWS.items()
            if f"{name}_1" in m
        },
        extremes=_extremes(result),
        config=yaml.safe_dump(result.config, allow_unicode=True, sort_keys=False),
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def for_notebook(result: Findings) -> str:
    return f"<pre>{html.escape(summary(result))}</pre>"


def _figures(result: Findings, folder: Path) -> list[dict[str, str]]:
    # Matplotlib is slow to import, and a sweep may want no figures.
    from connfit.report.drawing import png, style
    from connfit.report.figures import DRAWINGS

    folder.mkdir(exist_ok=True)
    figures = []
    with style():
        for name, (title, draw) in DRAWINGS.items():
            if drawn := draw(result):
                figure, reading = drawn
                if result.data.simulated:
                    figure.suptitle("Simulated data", x=0.995, ha="right", fontsize=8)
                image = png(figure)
                (folder / f"{name}.png").write_bytes(image)
                figures.append(
                    {"title": title, "reading": reading, "png": base64.b64encode(image).decode()}
                )
    return figures


def _extremes(result: Findings) -> dict[str, list[tuple[str, float]]]:
    """The channels that matter most to the diagonal and to each mode, and the stimuli likewise."""
    logic, dataset = result.explanation, result.data
    rows = {"D, furthest from 1": (dataset.input_channels, logic.diagonal, logic.diagonal - 1)}
    for i, (mode, drive) in enumerate(
        zip(
            logic.modes, [] if logic.stimulus_modes is None else logic.stimulus_modes, strict=False
        ),
        1,
    ):
        drive = drive.reshape(-1, len(dataset.stimuli)).mean(axis=0)
        rows[f"Mode {i}, channels"] = (dataset.input_channels, mode, mode)
        rows[f"Mode {i}, stimuli"] = (dataset.stimuli, drive, drive)
    return {
        label: [(names[j], values[j]) for j in np.argsort(-np.abs(sizes), kind="stable")[:_LISTED]]
        for label, (names, values, sizes) in rows.items()
    }
