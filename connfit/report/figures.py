"""A result's figures, by name."""

from matplotlib.figure import Figure

from connfit._validation import check_choice
from connfit.analysis.result import Findings
from connfit.report import circuit_figures as circuit
from connfit.report import score_figures as score
from connfit.report.drawing import style

DRAWINGS = {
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


def names(result: Findings) -> list[str]:
    with style():
        return [name for name, (_, drawing) in DRAWINGS.items() if drawing(result)]


def draw(result: Findings, name: str) -> Figure:
    with style():
        drawn = DRAWINGS[name][1](result) if name in DRAWINGS else None
    if drawn is None:
        check_choice("The figure", name, names(result))
    assert drawn is not None
    return drawn[0]
