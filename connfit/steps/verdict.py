"""The run's verdict: the tests of change, which need no model."""

from dataclasses import dataclass
from typing import Self

from connfit._progress import Stage
from connfit.change import describe_change
from connfit.data.dataset import Dataset
from connfit.findings import Findings


@dataclass(frozen=True)
class Evidence:
    """What the layer is shown to do.

    Attributes:
        outcome: ``untested``, ``nothing``, ``strength``, ``unchanged``, ``generic``, ``changed``
            or ``circuit``; see ``describe_change``.
        scope: the scores by which the model's prediction is judged; a key of ``scores.SCOPES``.
        earlier_method: true for a run stored in formats 1 to 3. Its verdict came from held-out
            scores or from random halves, which took the channels for independent.
    """

    outcome: str
    scope: str
    sentence: str
    earlier_method: bool = False

    def findings(self) -> Findings:
        texts = {"outcome": self.outcome, "scope": self.scope, "verdict": self.sentence}
        return Findings(
            texts=texts | ({"verdict_method": "earlier"} if self.earlier_method else {})
        )

    @classmethod
    def of(cls, findings: Findings) -> Self | None:
        texts = findings.texts
        if "outcome" not in texts:
            return None
        return cls(texts["outcome"], texts["scope"], texts["verdict"], "verdict_method" in texts)

    @property
    def predicts(self) -> bool:
        """Whether the output is shown to follow the input's pattern."""
        return self.outcome == "unchanged" or self.shows_change

    @property
    def shows_change(self) -> bool:
        return self.outcome in ("generic", "changed", "circuit")


def judge_change(data: Dataset, replicates: str, center: str, stage: Stage) -> Findings:
    """The same for every model, scheme and seed. It sees the data as given, but for centring."""
    tick = stage("Tests of change", 1)
    change = describe_change(data.replace(warnings=()), replicates=replicates, center=center)
    tick()
    return change
