"""All that a run's folder holds: its config, its findings and its models."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from connfit.data.dataset import Dataset
from connfit.findings import Findings
from connfit.steps.verdict import Evidence

_NO_METHODS = "This run was stored without a methods paragraph. Run it again to get one."


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Record:
    """A result without the means to draw or save it, which is what storage and the report take.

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
        """What figures and comparisons need, such as ``observed`` and ``predicted``."""
        return self.findings.arrays

    @property
    def texts(self) -> dict[str, str]:
        """Sentences and labels, such as ``verdict`` and ``data_name``."""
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
    def evidence(self) -> Evidence | None:
        """What the layer is shown to do. A run of format 1 has no verdict."""
        return Evidence.of(self.findings)
