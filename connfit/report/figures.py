"""A result's figures, by name. Matplotlib is imported only when one is drawn."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from connfit._validation import check_choice
from connfit.analysis.result import Findings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Drawing:
    """
    Attributes:
        module: the module of ``connfit.report`` with a function of the figure's name.
        applies: true, or not empty, for a result that has what the figure shows.
    """

    title: str
    module: str
    applies: Callable[[Findings], Any]


_SCORE, _CIRCUIT, _THEORY = "score_figures", "circuit_figures", "theory_figures"
DRAWINGS = {
    "scores": Drawing("The fit against the baselines", _SCORE, lambda r: True),
    "sorted_diagonal": Drawing("Each channel's gain", _CIRCUIT, lambda r: True),
    "lateral_weights": Drawing(
        "Lateral weights", _CIRCUIT, lambda r: len(r.readout.strongest_pairs)
    ),
    "modes_over_channels": Drawing(
        "Modes over the channels", _CIRCUIT, lambda r: len(r.explanation.modes)
    ),
    "modes_over_stimuli": Drawing(
        "Modes over the stimuli",
        _CIRCUIT,
        lambda r: len(r.explanation.modes) and r.explanation.stimulus_modes is not None,
    ),
    "modes_kept": Drawing("Held-out R² by the number of modes", _SCORE, lambda r: r.mode_curve),
    "stretch_and_rotation": Drawing(
        "The stretch and the rotation",
        _CIRCUIT,
        lambda r: "rotation_share" in r.metrics and r.circuit.weights.any(),
    ),
    "heldout_similarity": Drawing("Held-out similarity", _SCORE, lambda r: True),
    "predicted_responses": Drawing(
        "Held-out responses", _SCORE, lambda r: r.held_out.predicted_responses is not None
    ),
    "permutation_test": Drawing("The permutation test", _SCORE, lambda r: len(r.null_scores)),
    "animal_scores": Drawing("Each animal's score", _SCORE, lambda r: r.animals),
    "lambda_curve": Drawing("The choice of λ", _SCORE, lambda r: "lam" in r.selection.searched),
    "offdiagonal": Drawing("Z off its diagonal", _CIRCUIT, lambda r: r.circuit.weights.any()),
    "rank_curve": Drawing("How many modes Z needs", _THEORY, lambda r: r.rank_curve),
    "modes_and_eigenvectors": Drawing(
        "Modes and eigenvectors",
        _THEORY,
        lambda r: len(r.explanation.modes) and "u" in r.explanation.alignments,
    ),
    "diagonal_law": Drawing(
        "The gains against their law",
        _THEORY,
        lambda r: r.explanation.diagonal_law and "diag_law_r2" in r.metrics,
    ),
    "sign_losses": Drawing(
        "The boxed loss for each count of signs", _THEORY, lambda r: any(r.sign_losses)
    ),
}


def names(result: Findings) -> list[str]:
    return [name for name, drawing in DRAWINGS.items() if drawing.applies(result)]


def draw(result: Findings, name: str, ax: Any = None) -> "Figure":
    check_choice("The figure", name, names(result))
    return captioned(result, name)[0]


def captioned(result: Findings, name: str) -> tuple["Figure", str]:
    """A figure that applies to the result, and the caption that says how to read it."""
    from connfit.report.drawing import finish, style
    from connfit.report.fonts import key_to

    function = getattr(import_module(f"connfit.report.{DRAWINGS[name].module}"), name)
    with style():
        figure, caption = function(result)
        return finish(figure, result.data.simulated), caption + key_to(figure)
