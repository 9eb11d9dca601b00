"""A run's result: its config and its findings, and views of those."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from connfit._arrays import Array
from connfit.circuit.readouts import Readout
from connfit.data.dataset import Dataset
from connfit.evaluation.held_out import HeldOut
from connfit.evaluation.selection import Selection
from connfit.findings import Findings, rows_of
from connfit.post.claims import Claim
from connfit.post.explanation import Explanation
from connfit.solvers.circuit import Circuit
from connfit.steps.animals import Animals
from connfit.steps.circuit import circuit_in
from connfit.steps.data_summary import DataSummary
from connfit.steps.evidence import Comparison, comparisons_in
from connfit.steps.prediction import held_out_in
from connfit.steps.refit import selection_in
from connfit.steps.sensitivity import Influence, ModeCurve
from connfit.steps.verdict import Evidence

_NO_METHODS = "This run was stored without a methods paragraph. Run it again to get one."


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Record:
    """All that a run's folder holds. Each property is a view of ``findings``.

    Attributes:
        config: the settings, under the keys that the command uses.
        findings: what the steps returned.
        warnings: caveats that a reader must see.
        command: the command that reruns it, if a command made it.
        model: the preprocessing and the model refitted on everything; it takes raw inputs.
        animal_models: each animal's own model, if it has one.
        dataset, given_dataset: the data as they were fitted, and before any averaging over
            animals or matching. Neither is stored with a run.
    """

    name: str
    config: dict[str, Any]
    findings: Findings
    warnings: list[str]
    command: str | None = None
    model: Any = None
    animal_models: dict[str, Any] = field(default_factory=dict)
    dataset: Dataset | None = None
    given_dataset: Dataset | None = None

    @property
    def metrics(self) -> dict[str, float]:
        """Every number, under its flat name."""
        return self.findings.metrics

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Copies, by name, such as ``mechanisms``, ``scores``, ``gains`` and ``claims``."""
        return {name: table.copy() for name, table in self.findings.tables.items()}

    @property
    def arrays(self) -> dict[str, Any]:
        return self.findings.arrays

    @property
    def texts(self) -> dict[str, str]:
        return self.findings.texts

    @property
    def notes(self) -> list[str]:
        """What was done to the data, and the limits that the run met."""
        return self.findings.notes

    @property
    def methods(self) -> str:
        """What was done to these data, as a paragraph for a paper."""
        return self.texts.get("methods", _NO_METHODS)

    @property
    def data(self) -> DataSummary:
        return DataSummary.of(self.findings)

    @property
    def evidence(self) -> Evidence | None:
        """What the layer is shown to do. A run of format 1 has no verdict."""
        return Evidence.of(self.findings)

    @property
    def comparisons(self) -> list[Comparison]:
        """The fit against each baseline and any second model, in each scope."""
        return comparisons_in(self.findings.tables.get("scores"))

    @property
    def claims(self) -> list[Claim]:
        """The post's claims, with their verdicts."""
        return [Claim(**row) for row in rows_of(self.findings.tables.get("claims"))]

    @property
    def circuit(self) -> Circuit | None:
        """The model's Z. This and the next two are None if the input was a matrix."""
        return circuit_in(self.findings)

    @property
    def readout(self) -> Readout | None:
        """Z's gains and lateral weights, by channel name."""
        return Readout.of(self.findings)

    @property
    def explanation(self) -> Explanation | None:
        """Z's diagonal and modes, beside the theory's predictions."""
        return Explanation.of(self.findings)

    @property
    def stimulus_gains(self) -> Array | None:
        """For each stimulus, ‖Zx‖/‖x‖: how much the circuit scales its pattern of input."""
        table = self.findings.tables.get("stimulus_gains")
        return None if table is None else table["gain"].to_numpy(copy=True)

    @property
    def held_out(self) -> HeldOut:
        """The outer folds' predictions."""
        return held_out_in(self.findings)

    @property
    def selection(self) -> Selection:
        """The search for the final parameters."""
        return selection_in(self.findings)

    @property
    def influence(self) -> Influence | None:
        """The stimuli that sway the score, if any do."""
        return Influence.of(self.findings)

    @property
    def mode_curve(self) -> ModeCurve | None:
        """Held-out R² against the number of modes kept."""
        return ModeCurve.of(self.findings)

    @property
    def rank_curve(self) -> dict[int, float]:
        """Off-diagonal R² of Z's decomposition, by number of terms."""
        return self._mapping("ranks", "rank_r2")

    @property
    def sign_losses(self) -> dict[str, float]:
        """The boxed loss by count of signs, if it was fitted."""
        return self._mapping("sign_counts", "sign_losses")

    @property
    def null_scores(self) -> Array:
        """Held-out R² under each permutation; empty without the test."""
        return self.arrays["null_scores"]

    @property
    def animals(self) -> Animals | None:
        """The scores across animals."""
        return Animals.of(self.findings)

    @property
    def advice(self) -> str:
        """When to pick this model, and when another."""
        return self.texts.get("advice", "")

    def _mapping(self, keys: str, values: str) -> dict[Any, float]:
        if keys not in self.arrays:
            return {}
        return dict(zip(self.arrays[keys].tolist(), self.arrays[values].tolist(), strict=True))
