"""Figures of how well a run predicts. Each returns None where it does not apply."""

import numpy as np
from matplotlib.figure import Figure

from connfit.analysis.result import Findings
from connfit.report.drawing import BLUE, GREY, ORANGE, log_axis, panels, short

Drawn = tuple[Figure, str] | None
_MOST_NAMES = 24
_MOST_POINTS = 20_000


def heldout_similarity(result: Findings) -> Drawn:
    held_out, names = result.held_out, result.data.stimulus_labels
    observed, predicted = held_out.observed, held_out.predicted
    low, high = np.nanquantile(observed, [0.01, 0.99])
    figure, axes = panels(1, 3, height=3.3)
    for ax, matrix, title in zip(
        axes, (observed, predicted), ("Observed", "Predicted"), strict=False
    ):
        edge = len(matrix) + 0.5
        image = ax.imshow(matrix, vmin=low, vmax=high, extent=(0.5, edge, edge, 0.5))
        ax.set(title=title, xlabel="stimulus")
    if len(names) <= _MOST_NAMES:
        axes[0].set_yticks(range(1, len(names) + 1), short(names, 18), fontsize=6)
    axes[1].set_yticks([])
    figure.colorbar(image, ax=axes[:2], shrink=0.7)
    scored = np.triu(np.isfinite(observed), 1)
    every = 1 + scored.sum() // _MOST_POINTS
    axes[2].plot(
        observed[scored][::every], predicted[scored][::every], ".", ms=3, alpha=0.5, color=BLUE
    )
    axes[2].axline((low, low), slope=1, color=GREY, lw=1)
    axes[2].set(
        xlabel="observed", ylabel="predicted", title=f"R² = {result.metrics['r2_test']:.3f}"
    )
    return figure, (
        "Each pair is predicted only by fits that held its data out, so a good circuit makes the "
        "two maps alike and puts the dots on the line. The diagonal is not scored."
    )


def lambda_curve(result: Findings) -> Drawn:
    selection, m = result.selection, result.metrics
    if not len(selection.lams):
        return None
    scores, unseen = (
        selection.scores[selection.candidate],
        selection.unseen_scores[selection.candidate],
    )
    figure, axes = panels(1, 2)
    for ax in axes:
        ax.semilogx(selection.lams, scores, "o-", ms=3, color=BLUE, label="held-out pairs")
        if np.isfinite(unseen).any():
            ax.plot(selection.lams, unseen, ":", color=BLUE, label="both stimuli held out")
        ax.axhline(m["r2_blind"], color=GREY, ls="--", label="input-blind")
        ax.axhline(m["r2_identity"], color=GREY, ls="-.", label="identity")
        ax.axvline(selection.lam, color=ORANGE, label="chosen λ")
        ax.set(xlabel="λ", ylabel="R²")
        log_axis(ax.xaxis)
    reach = min(max(np.ptp(scores), 0.01), 0.4)
    axes[1].set(ylim=(scores.max() - reach / 2, scores.max() + reach / 8), title="Near the top")
    axes[0].set_title("The whole grid")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure, (
        "The grid was wide enough if the curve falls, or levels off, on both sides of the chosen "
        "λ. Its peak is optimistic: the R² reported is from folds that chose their own λ."
    )


def permutation_test(result: Findings) -> Drawn:
    if not len(result.null_scores):
        return None
    figure, (ax,) = panels(height=2.6)
    values = [*result.null_scores, result.metrics["r2_test"]]
    limits = (min(values) - 0.01, max(values) + 0.01)
    ax.hist(result.null_scores, bins=60, range=limits, color=GREY, label="shuffled stimuli")
    ax.axvline(
        values[-1], color=ORANGE, label=f"these data, p = {result.metrics['p_permutation']:.3g}"
    )
    ax.set(xlabel="held-out R²", ylabel="shuffles")
    ax.legend()
    return figure, (
        "Each shuffle breaks the match between the layers' stimuli and chooses λ anew. A line to "
        "the right of them all shows that the match matters."
    )
