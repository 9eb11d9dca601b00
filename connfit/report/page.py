"""A run's figures, and its report: one HTML file that needs nothing beside it."""

import base64
from functools import cache
from pathlib import Path

import numpy as np
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from connfit._version import __version__
from connfit.analysis.result import Result
from connfit.report.statements import comparison, interval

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


def write_report(result: Result, folder: Path) -> None:
    m, dataset = result.metrics, result.dataset
    modes = range(1, len(result.explanation.modes) + 1)
    page = _template().render(
        result=result,
        m=m,
        dataset=dataset,
        version=__version__,
        held_out=interval(m, "r2_test"),
        comparisons=[
            comparison(m, x) for x in ("blind", "identity", "versus") if f"delta_{x}" in m
        ],
        figures=_figures(result, folder / "figures") if result.config["report"]["figures"] else [],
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


def _figures(result: Result, folder: Path) -> list[dict[str, str]]:
    # Matplotlib is slow to import, and a sweep may want no figures.
    from connfit.report import circuit_figures as circuit
    from connfit.report import score_figures as score
    from connfit.report.drawing import png, style

    drawings = {
        "heldout_similarity": ("Held-out similarity", score.heldout_similarity),
        "lambda_curve": ("The choice of λ", score.lambda_curve),
        "permutation_test": ("The permutation test", score.permutation_test),
        "offdiagonal": ("Z off its diagonal", circuit.offdiagonal),
        "sorted_diagonal": ("The diagonal, sorted", circuit.sorted_diagonal),
        "modes_and_eigenvectors": ("Modes and eigenvectors", circuit.modes_and_eigenvectors),
        "modes_over_stimuli": ("Modes over the stimuli", circuit.modes_over_stimuli),
        "diagonal_law": ("The diagonal against its law", circuit.diagonal_law),
        "rank_curve": ("How many modes Z needs", circuit.rank_curve),
        "sign_losses": ("The boxed loss for each sign count", circuit.sign_losses),
    }
    folder.mkdir(exist_ok=True)
    figures = []
    with style():
        for name, (title, draw) in drawings.items():
            if drawn := draw(result):
                figure, reading = drawn
                if result.dataset.simulated:
                    figure.suptitle("Simulated data", x=0.995, ha="right", fontsize=8)
                image = png(figure)
                (folder / f"{name}.png").write_bytes(image)
                figures.append(
                    {"title": title, "reading": reading, "png": base64.b64encode(image).decode()}
                )
    return figures


def _extremes(result: Result) -> dict[str, list[tuple[str, float]]]:
    """The channels that matter most to the diagonal and to each mode, and the stimuli likewise."""
    logic, dataset = result.explanation, result.dataset
    rows = {"D, furthest from 1": (dataset.input_channels, logic.diagonal, logic.diagonal - 1)}
    for i, (mode, drive) in enumerate(zip(logic.modes, logic.stimulus_modes, strict=True), 1):
        drive = drive.reshape(-1, len(dataset.stimuli)).mean(axis=0)
        rows[f"Mode {i}, channels"] = (dataset.input_channels, mode, mode)
        rows[f"Mode {i}, stimuli"] = (dataset.stimuli, drive, drive)
    return {
        label: [(names[j], values[j]) for j in np.argsort(-np.abs(sizes), kind="stable")[:_LISTED]]
        for label, (names, values, sizes) in rows.items()
    }
