"""Everything that one run found."""

from dataclasses import dataclass
from typing import Any

from sklearn.pipeline import Pipeline

from connfit._arrays import Array
from connfit.analysis.claims import Claim
from connfit.analysis.explanation import Explanation
from connfit.data.dataset import Dataset
from connfit.evaluation.nested import HeldOut
from connfit.evaluation.selection import Selection
from connfit.solvers.circuit import Circuit


@dataclass(frozen=True, eq=False)
class Result:
    """
    Attributes:
        config: the resolved settings.
        model: the preprocessing and the model refitted on everything; it takes raw inputs.
        circuit: that model's Z, or its symmetric part.
        rank_curve: off-diagonal R² of Z's decomposition, by number of terms.
        sign_losses: the boxed loss by sign count, if it was fitted.
        null_scores: held-out R² under each permutation; empty without the test.
        notes: what was done to the data, and the limits that the run met.
    """

    name: str
    config: dict[str, Any]
    dataset: Dataset
    model: Pipeline
    circuit: Circuit
    held_out: HeldOut
    selection: Selection
    explanation: Explanation
    rank_curve: dict[int, float]
    sign_losses: dict[str, float]
    null_scores: Array
    metrics: dict[str, float]
    claims: list[Claim]
    notes: list[str]
    warnings: list[str]
