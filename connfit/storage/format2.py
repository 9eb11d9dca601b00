"""The findings of a folder of format 2, whose ``details.json`` holds a tree of records.

A node with the key ``type`` is an array in ``details.npz``, a table, a mapping or one of the
records below; nothing else is ever built from a file.
"""

from dataclasses import replace
from typing import Any

import pandas as pd

from connfit.circuit.decomposition import Decomposition
from connfit.circuit.readouts import Readout
from connfit.evaluation.held_out import HeldOut
from connfit.evaluation.intervals import Interval
from connfit.evaluation.scores import Totals
from connfit.evaluation.selection import Selection
from connfit.findings import Findings
from connfit.post.alignment import Alignment
from connfit.post.claims import Claim, claims_findings
from connfit.post.diagonal_law import DiagonalLaw
from connfit.post.explanation import Explanation
from connfit.steps.animals import Animals
from connfit.steps.circuit import curves_findings, explanation_findings
from connfit.steps.data_summary import DataSummary
from connfit.steps.evidence import Comparison, comparisons_table
from connfit.steps.prediction import held_out_findings
from connfit.steps.refit import selection_findings
from connfit.steps.sensitivity import Influence, ModeCurve
from connfit.steps.verdict import Evidence

TABLES = (
    "scores", "claims", "gains", "stimulus_gains", "lateral_weights", "strongest_pairs", "modes",
    "modes_over_channels", "modes_over_stimuli", "modes_kept", "predicted_responses",
    "observed_responses", "search", "animal_scores", "animal_differences", "animal_gains",
    "animal_pairs",
)  # fmt: skip
_EARLIER = (
    "This run's verdict is from an earlier method, which compared held-out scores with baselines "
    "and can mistake noise, or the sample of cells, for a circuit. Run it again for the tests of "
    "change."
)
_RECORDS: dict[str, Any] = {
    "alignment": Alignment,
    "animals": Animals,
    "claim": Claim,
    "comparison": Comparison,
    "data": DataSummary,
    "decomposition": Decomposition,
    "diagonal_law": DiagonalLaw,
    "evidence": Evidence,
    "explanation": Explanation,
    "held_out": HeldOut,
    "influence": Influence,
    "interval": Interval,
    "mode_curve": ModeCurve,
    "readout": Readout,
    "selection": Selection,
    "totals": Totals,
}


def parts_of(tree: dict[str, Any], arrays: Any) -> dict[str, Any]:
    return {name: _decode(node, arrays) for name, node in tree.items()}


def findings_of(parts: dict[str, Any]) -> Findings:
    """All but the circuit's factors and the null scores, which have files of their own."""
    data, explanation = parts["data"], parts["explanation"]
    found = (
        data.findings()
        | held_out_findings(parts["held_out"], data)
        | selection_findings(parts["selection"])
        | explanation_findings(explanation, data)
        | curves_findings(parts["rank_curve"], parts.get("sign_losses", {}))
        | parts["readout"].findings(explanation.diagonal)
        | claims_findings(parts["claims"])
        | Findings(
            tables={
                "scores": comparisons_table(parts["comparisons"]),
                "stimulus_gains": data.by_stimulus(parts.get("stimulus_gains"), ["gain"]),
            },
            texts={"advice": parts.get("advice", "")},
        )
    )
    for name in ("influence", "mode_curve", "animals"):
        if parts.get(name):
            found |= parts[name].findings()
    if evidence := parts.get("evidence"):
        found |= replace(evidence, earlier_method=True).findings()
    return replace(found, notes=[*parts["notes"], _EARLIER] if evidence else parts["notes"])


def _decode(node: Any, arrays: Any) -> Any:
    if isinstance(node, list):
        return [_decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    match node["type"]:
        case "array":
            return arrays[node["key"]]
        case "float":
            return float(node["text"])
        case "mapping":
            return dict(_decode(node["items"], arrays))
        case "table":
            table = pd.DataFrame(dict(enumerate(_decode(node["columns"], arrays))))
            return table.set_axis(node["names"], axis=1)
    parts = {name: _decode(item, arrays) for name, item in node["fields"].items()}
    return _RECORDS[node["type"]](**parts)
