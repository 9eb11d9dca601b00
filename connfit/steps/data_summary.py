"""What was analysed, without its values."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from connfit.data.dataset import Dataset
from connfit.findings import Findings


@dataclass(frozen=True)
class DataSummary:
    """
    Attributes:
        digest: SHA-256 of the data as they were given.
        stimuli, stimulus_labels: their names, and what to call them in tables and figures.
        input_channels, output_channels: those that the circuit links, after any averaging over
            animals or matching. A matrix has none, and a folder of format 1 does not record the
            output's.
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
    input_kind: str = "responses"

    def findings(self) -> Findings:
        names = {
            "stimuli": self.stimuli,
            "stimulus_labels": self.stimulus_labels,
            "channels": self.input_channels,
            "output_channels": self.output_channels,
        }
        return Findings(
            arrays={key: np.array(each, dtype=str) for key, each in names.items()}
            | {"simulated": self.simulated, "n_trials": np.array(self.n_trials, dtype=int)},
            texts={
                "data_name": self.name,
                "data_digest": self.digest,
                "input_kind": self.input_kind,
                "output_kind": self.output_kind,
                "credit": self.credit,
            },
        )

    @classmethod
    def of(cls, found: Findings) -> Self:
        arrays, texts = found.arrays, found.texts
        return cls(
            name=texts["data_name"],
            digest=texts["data_digest"],
            simulated=bool(arrays["simulated"]),
            stimuli=arrays["stimuli"].tolist(),
            stimulus_labels=arrays["stimulus_labels"].tolist(),
            input_channels=arrays["channels"].tolist(),
            output_channels=arrays["output_channels"].tolist(),
            output_kind=texts["output_kind"],
            n_trials=arrays["n_trials"].tolist(),
            credit=texts["credit"],
            input_kind=texts["input_kind"],
        )

    def by_stimulus(self, values: np.ndarray | None, columns: list[str]) -> pd.DataFrame | None:
        """A table of some values, with each row's stimulus named."""
        if values is None or not columns:
            return None
        names = pd.DataFrame({"stimulus": self.stimuli})
        if self.stimulus_labels != self.stimuli:
            names["label"] = self.stimulus_labels
        return pd.concat([names, pd.DataFrame(values, columns=columns)], axis=1)


def summarise(given: Dataset, arranged: Dataset) -> DataSummary:
    """``arranged`` is the given data set, with the channels that the circuit links."""
    return DataSummary(
        name=given.name,
        digest=given.digest(),
        simulated=given.simulated,
        stimuli=list(arranged.stimuli),
        stimulus_labels=list(arranged.stimulus_labels or arranged.stimuli),
        input_channels=list(arranged.input.channels) if given.input.kind == "responses" else [],
        output_channels=list(arranged.output.channels) if given.output.kind == "responses" else [],
        output_kind=given.output.kind,
        n_trials=[len(given.inputs), len(given.outputs)],
        credit=given.credit,
        input_kind=given.input.kind,
    )
