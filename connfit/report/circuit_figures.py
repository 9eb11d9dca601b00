"""Figures of a circuit's structure. Each returns None where it does not apply."""

import numpy as np

from connfit._arrays import Array, Index
from connfit.analysis.result import Findings
from connfit.report.drawing import BLUE, GREEN, GREY, ORANGE, panels, short
from connfit.report.score_figures import Drawn

_MOST_MODES = 5
_MOST_STIMULI = 60
_MOST_POINTS = 5000


def _spread_over(values: Array, most: int) -> Index:
    """At most so many positions, evenly spaced in the order of the values, both ends included."""
    order = np.argsort(values, kind="stable")
    return order[np.linspace(0, len(order) - 1, min(most, len(order))).round().astype(int)]


def _channels(result: Findings, mode: Array) -> tuple[Index, str]:
    shown = _spread_over(mode, result.config["report"]["max_channels"])
    if len(shown) == len(mode):
        return shown, f"all {len(mode):,} channels"
    return shown, f"{len(shown)} of {len(mode):,} channels, evenly spaced"


def offdiagonal(result: Findings) -> Drawn:
    parts = result.explanation.decomposition
    if not result.circuit.weights.any():
        return None
    leading = parts.modes[0] if len(parts.modes) else result.circuit.modes[0]
    shown, subset = _channels(result, leading)
    whole, fit = result.circuit.dense(shown), parts.circuit.dense(shown)
    for matrix in (whole, fit):
        np.fill_diagonal(matrix, 0)
    reach = np.quantile(np.abs(whole), 0.995) or 1.0
    figure, axes = panels(1, 3, height=3.1, sharey=True)
    titles = ("Z", f"Rank-{len(parts.weights)} fit", "What is left")
    for ax, matrix, title in zip(axes, (whole, fit, whole - fit), titles, strict=True):
        image = ax.imshow(matrix, vmin=-reach, vmax=reach, cmap="RdBu_r")
        ax.set(title=title, xticks=[], yticks=[])
    figure.supxlabel(f"{subset}, in the order of mode 1", fontsize=9)
    figure.colorbar(image, ax=axes, shrink=0.8)
    return figure, (
        "If a few modes make up the connections between channels, the first two maps match and "
        f"the third is blank. Shown: {subset}."
    )


def sorted_diagonal(result: Findings) -> Drawn:
    figure, (ax,) = panels(height=2.8)
    curves = (
        (result.circuit.diagonal(), "Z's own diagonal", GREY),
        (result.explanation.diagonal, "D, beside the modes", BLUE),
    )
    for values, label, colour in curves:
        shown = values[_spread_over(values, _MOST_POINTS)]
        ax.plot(
            np.linspace(1, len(values), len(shown)), shown, ".-", ms=2, color=colour, label=label
        )
    ax.axhline(1, color="black", lw=0.5)
    ax.set(xlabel="channel, by rank", ylabel="gain")
    ax.legend()
    return figure, (
        "A channel at 1 passes unchanged. D is the gain that remains once the rank-1 terms have "
        "taken their share of Z's diagonal."
    )


def modes_and_eigenvectors(result: Findings) -> Drawn:
    logic = result.explanation
    modes = logic.modes[:_MOST_MODES]
    if not len(modes) or "linear" not in logic.alignments:
        return None
    figure, axes = panels(len(modes), 3, height=2.1, sharey="row")
    predictions = (
        ("u", "X E Xᵀ, by |μ| (the post)", ORANGE),
        ("u_gain", "X E Xᵀ, by gain", GREEN),
        ("linear", "closed form, no fit", BLUE),
    )
    for i, (mode, row) in enumerate(zip(modes, axes.reshape(-1, 3), strict=True)):
        shown, subset = _channels(result, mode)
        for ax, (name, label, colour) in zip(row, predictions, strict=True):
            match = logic.alignments[name]
            ax.plot(match.predicted[i, shown], ".", ms=3, color=colour)
            ax.plot(mode[shown], color="black", lw=1)
            ax.set(title=f"{label}: |cos| {match.cosines[i]:.2f}", xticks=[])
        row[0].set_ylabel(f"mode {i + 1} ({logic.weights[i]:+.2g})")
    figure.supxlabel(f"{subset}, in the order of each mode", fontsize=9)
    return figure, (
        "The line is a fitted mode and the dots are its prediction, so agreement puts the dots on "
        "the line. A free Z shares its eigenvectors with X E Xᵀ exactly, so the middle column is "
        "expected to agree; the predictions that need no fit are the real test."
    )


def modes_over_stimuli(result: Findings) -> Drawn:
    logic, names = result.explanation, result.data.stimuli
    if not logic.alignments or logic.stimulus_modes is None:
        return None
    # A joint fit has a row for each trial of each stimulus.
    fitted, predicted = (
        rows.reshape(len(rows), -1, len(names)).mean(axis=1)[:_MOST_MODES]
        for rows in (logic.stimulus_modes, logic.alignments["approx"].predicted)
    )
    shown = np.argsort(-np.abs(fitted).max(axis=0))[:_MOST_STIMULI]
    shown = shown[np.argsort(fitted[0, shown])]
    figure, axes = panels(1, len(fitted), height=1.2 + 0.125 * len(shown), sharey=True)
    for i, ax in enumerate(axes):
        ax.barh(range(len(shown)), fitted[i, shown], color=BLUE)
        ax.plot(predicted[i, shown], range(len(shown)), "o", ms=3, color=ORANGE)
        ax.set_title(f"mode {i + 1}: |cos| {logic.alignments['approx'].cosines[i]:.2f}")
    axes[0].set_yticks(range(len(shown)), short([names[i] for i in shown]), fontsize=7)
    axes[0].set_ylim(-1, len(shown))
    subset = (
        f" Shown: the strongest {len(shown)} of {len(names)}." if len(shown) < len(names) else ""
    )
    return figure, (
        "A bar is how strongly a stimulus drives the mode. A dot is the post's closing "
        f"approximation, an eigenvector of XᵀX(C − XᵀX), which needs no fit.{subset}"
    )


def diagonal_law(result: Findings) -> Drawn:
    law, m = result.explanation.diagonal_law, result.metrics
    if law is None or "diag_law_r2" not in m:
        return None
    predictions = [
        (values, title, m[metric])
        for values, title, metric in (
            (law.law, "The law", "diag_law_r2"),
            (law.first_order, "First order, no fit", "diag_first_order_r2"),
            (law.linear, "Closed form, no fit", "diag_linear_r2"),
            (law.from_modes, "Leading modes", "diag_modes_r2"),
        )
        if values is not None
    ]
    shown = _spread_over(law.observed, _MOST_POINTS)
    figure, axes = panels(1, len(predictions), height=2.8, sharey=True)
    for ax, (values, title, score) in zip(axes, predictions, strict=True):
        ax.plot(values[shown], law.observed[shown], ".", ms=3, color=BLUE)
        ax.axline((1, 1), slope=1, color=GREY, lw=1)
        ax.set(title=f"{title}\nR² = {score:.3g}", xlabel="predicted gain")
    axes[0].set_ylabel("fitted gain")
    subset = f" Shown: {len(shown):,} of {len(law.law):,}." if len(shown) < len(law.law) else ""
    return figure, (
        "A dot is a channel, and lies on the line if the prediction is right. The law, "
        "1/(1 + 2xᵀEx/λ), is exact at the optimum of the diagonal and low-rank models, and only "
        f"an approximation to the free model's diagonal.{subset}"
    )


def rank_curve(result: Findings) -> Drawn:
    if not result.rank_curve:
        return None
    figure, (ax,) = panels(height=2.6)
    ax.plot(
        list(result.rank_curve),
        list(result.rank_curve.values()),
        "o-",
        color=BLUE,
        label="this run",
    )
    ax.plot([2], [0.8], "D", color=ORANGE, label="the post")
    ax.set(xlabel="rank-1 terms, k", ylabel="off-diagonal R²", xticks=list(result.rank_curve))
    ax.set_ylim(min(0, *result.rank_curve.values()), 1.05)
    ax.legend(loc="lower right")
    return figure, "A bend at some k would show that so many modes stand out from the others."


def sign_losses(result: Findings) -> Drawn:
    losses = {signs: loss for signs, loss in result.sign_losses.items() if signs}
    if not losses:
        return None
    figure, (ax,) = panels(height=1.1 + 0.3 * len(losses))
    colours = [ORANGE if loss == min(losses.values()) else GREY for loss in losses.values()]
    labels = [" ".join(signs).replace("-", "−") for signs in losses]
    ax.bar_label(ax.barh(labels, list(losses.values()), color=colours), fmt="%.5g", padding=3)
    ax.margins(x=0.12)
    ax.set(xlabel="loss", ylabel="signs")
    return figure, (
        "A + term amplifies its direction and a − term suppresses it. The shortest bar is the "
        "mixture that the boxed loss prefers at this λ."
    )
