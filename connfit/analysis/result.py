"""Everything that one analysis found."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from connfit._arrays import Array
from connfit.analysis.animals import Animals
from connfit.analysis.claims import Claim
from connfit.analysis.evidence import Comparison, Evidence
from connfit.analysis.explanation import Explanation
from connfit.analysis.readouts import Readout
from connfit.analysis.sensitivity import Influence, ModeCurve
from connfit.data.dataset import Dataset
from connfit.evaluation.held_out import HeldOut
from connfit.evaluation.selection import Selection
from connfit.solvers.circuit import Circuit


@dataclass(frozen=True)
class DataSummary:
    """What was analysed, without its values.

    Attributes:
        digest: SHA-256 of the data as they were given.
        stimuli, stimulus_labels: their names, and what to call them in tables and figures.
        input_channels, output_channels: those that the circuit links, after any averaging over
            animals or matching. A matrix has no output channels, and a folder of format 1 does
            not record them.
        n_trials: in the input and the output; empty in a folder of format 1.
    """

    name: str
    digest: str
    simulated: bool
    stimuli: list[str]
    stimulus_labels: list[str]
    input_channels: list[str]
    output_channels: list[str] = field(default_factory=list)
    output_kind: str = "responses"
    n_trials: list[int] = field(default_factory=list)
    credit: str = ""

    @classmethod
    def of(cls, data: Dataset, digest: str) -> Self:
        return cls(
            name=data.name,
            digest=digest,
            simulated=data.simulated,
            stimuli=list(data.stimuli),
            stimulus_labels=list(data.stimulus_labels or data.stimuli),
            input_channels=list(data.input_channels),
            output_channels=list(data.output_channels) if data.output_kind == "responses" else [],
            output_kind=data.output_kind,
            n_trials=[len(data.inputs), len(data.outputs)],
            credit=data.credit,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Findings:
    """The fields of a result. Those with a default may be absent, as in a folder of format 1.

    Attributes:
        config: the settings, under the keys that the command uses.
        metrics: every number, under its flat name.
        evidence: whether the held-out data show a circuit.
        comparisons: the fit against each baseline and any second model, in each scope.
        claims: the post's claims, with their verdicts.
        notes: what was done to the data, and the limits that the run met.
        warnings: caveats that a reader must see.
        model: the preprocessing and the model refitted on everything; it takes raw inputs.
        circuit: that model's Z.
        readout: Z's gains and lateral weights, by channel name.
        stimulus_gains: for each stimulus, the size of the circuit's output over that of its input.
        explanation: Z's diagonal and modes, beside the theory's predictions.
        held_out, selection: the outer folds' predictions, and the search for the final parameters.
        influence: the stimuli that carry the score, if any do.
        mode_curve: held-out R² against the number of modes kept.
        rank_curve: off-diagonal R² of Z's decomposition, by number of terms.
        sign_losses: the boxed loss by count of signs, if it was fitted.
        null_scores: held-out R² under each permutation; empty without the test.
        animals, animal_models: scores across animals, and each one's own model if it has one.
        advice: when to pick this model, and when another.
        command: the command that reruns it, if a command made it.
        dataset: the data that were fitted. They are not stored with a run.
    """

    name: str
    config: dict[str, Any]
    data: DataSummary
    metrics: dict[str, float]
    claims: list[Claim]
    notes: list[str]
    warnings: list[str]
    circuit: Circuit
    readout: Readout
    explanation: Explanation
    held_out: HeldOut
    selection: Selection
    comparisons: list[Comparison]
    evidence: Evidence | None = None
    stimulus_gains: Array | None = None
    influence: Influence | None = None
    mode_curve: ModeCurve | None = None
    rank_curve: dict[int, float] = field(default_factory=dict)
    sign_losses: dict[str, float] = field(default_factory=dict)
    null_scores: Array = field(default_factory=lambda: np.empty(0))
    animals: Animals | None = None
    advice: str = ""
    command: str | None = None
    model: Any = None
    animal_models: dict[str, Any] = field(default_factory=dict)
    dataset: Dataset | None = None
