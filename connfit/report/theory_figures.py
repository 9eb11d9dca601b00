"""Figures that hold a circuit against the post's theory."""

from connfit.analysis.result import Findings
from connfit.report.circuit_figures import MOST_MODES, MOST_POINTS, along
from connfit.report.drawing import BLUE, GREEN, GREY, ORANGE, Drawn, panels, spread_over

_PREDICTIONS = {
    "u": ("X E Xᵀ, by |μ| (the post)", ORANGE),
    "u_gain": ("X E Xᵀ, by gain", GREEN),
    "linear": ("closed form, no fit", BLUE),
}


def modes_and_eigenvectors(result: Findings) -> Drawn:
    logic = result.explanation
    modes = logic.modes[:MOST_MODES]
    kinds = [name for name in _PREDICTIONS if name in logic.alignments]
    figure, axes = panels(len(modes), len(kinds), height=1.9)
    for i, (mode, row) in enumerate(zip(modes, axes.reshape(len(modes), -1), strict=True)):
        shown, subset = along(result, mode)
        reach = 1.1 * max(
            abs(x).max() for x in (mode, *(logic.alignments[name].predicted[i] for name in kinds))
        )
        for ax, name in zip(row, kinds, strict=True):
            match, (label, colour) = logic.alignments[name], _PREDICTIONS[name]
            ax.plot(match.predicted[i, shown], ".", ms=3, color=colour)
            ax.plot(mode[shown], color="black", lw=1)
            ax.set_title(f"{label}: |cos| {match.cosines[i]:.2f}", size=9)
            ax.set(xticks=[], ylim=(-reach, reach), **({} if ax is row[0] else {"yticks": []}))
        row[0].set_ylabel(f"mode {i + 1} ({logic.weights[i]:+.2g})")
    for ax in row:
        ax.set_xlabel("channel, in the order of the mode")
    return figure, (
        "The line is a fitted mode and the dots are its prediction, so agreement puts the dots on "
        "the line. The eigenvectors of X E Xᵀ are picked by |μ|, as in the post, or by the change "
        "in gain that they imply. Where Z shares its eigenvectors with X E Xᵀ exactly, the second "
        "kind is expected to agree, and only a prediction that needs no fit, such as the closed "
        f"form, is a real test. Shown: {subset}."
    )


def diagonal_law(result: Findings) -> Drawn:
    law, m = result.explanation.diagonal_law, result.metrics
    assert law is not None
    predictions = [
        (values, title, m[metric])
        for values, title, metric in (
            (law.law, "The law", "diag_law_r2"),
            (law.first_order, "First order, no fit", "diag_first_order_r2"),
            (law.linear, "Closed form, no fit", "diag_linear_r2"),
            (law.from_modes, "Leading modes", "diag_modes_r2"),
        )
        if values is not None and metric in m
    ]
    shown = spread_over(law.observed, MOST_POINTS)
    figure, axes = panels(1, len(predictions), height=2.7, sharey=True)
    for ax, (values, title, score) in zip(axes, predictions, strict=True):
        ax.plot(values[shown], law.observed[shown], ".", ms=3, color=BLUE)
        ax.axline((1, 1), slope=1, color=GREY, lw=1)
        ax.set(title=f"{title}\nR² = {score:.3g}", xlabel="predicted gain")
        ax.xaxis.get_major_locator().set_params(nbins=3)
    axes[0].set_ylabel("fitted gain")
    subset = f" Shown: {len(shown):,} of {len(law.law):,}." * (len(shown) < len(law.law))
    return figure, (
        "A dot is a channel, and lies on the line if the prediction is right. The law is "
        "1/(1 + 2xᵀEx/λ), where x holds the channel's responses. It is exact for a model that fits "
        "D itself, and an approximation otherwise. Its first-order form takes E from the identity "
        f"circuit, and so, like the closed form, needs no fit.{subset}"
    )


def rank_curve(result: Findings) -> Drawn:
    counts, scores = list(result.rank_curve), list(result.rank_curve.values())
    figure, (ax,) = panels(height=2.4)
    ax.plot(counts, scores, "o-", color=BLUE, label="this run")
    ax.plot([2], [0.8], "D", color=ORANGE, label="the post")
    ax.set(xlabel="modes", ylabel="R² off the diagonal", xticks=counts)
    ax.set_ylim(min(0, *scores), 1.05)
    ax.legend(loc="lower right", ncols=2)
    return figure, (
        "How much of the fitted Z a few modes describe; no held-out data enter this. A bend would "
        "show that so many modes stand out from the others."
    )


def sign_losses(result: Findings) -> Drawn:
    losses = {signs: loss for signs, loss in result.sign_losses.items() if signs}
    figure, (ax,) = panels(height=0.9 + 0.3 * len(losses))
    colours = [ORANGE if loss == min(losses.values()) else GREY for loss in losses.values()]
    labels = [" ".join(signs).replace("-", "−") for signs in losses]
    ax.bar_label(ax.barh(labels, list(losses.values()), color=colours), fmt="%.5g", padding=3)
    ax.margins(x=0.12)
    ax.set(xlabel="loss", ylabel="signs")
    return figure, (
        "A + mode amplifies its pattern and a − mode suppresses it. The shortest bar is the "
        "mixture that the boxed loss prefers at this λ."
    )
