"""Rebuild the records of format 2 from a folder of format 1, which has no ``details`` files."""

import warnings
from typing import Any

import numpy as np

from connfit.circuit.decomposition import decompose_circuit
from connfit.circuit.readouts import read_circuit
from connfit.evaluation.held_out import HeldOut
from connfit.evaluation.intervals import Interval
from connfit.evaluation.lam_grid import choose
from connfit.evaluation.selection import Selection
from connfit.findings import Findings
from connfit.post.claims import Claim
from connfit.post.explanation import Explanation
from connfit.steps.circuit import circuit_in, rank_curve
from connfit.steps.data_summary import DataSummary
from connfit.steps.evidence import Comparison, title_of

_NOTE = (
    "This run is stored in format 1. Its verdicts are the stored ones, from an earlier method that "
    "does not allow for intervals, shared strength or chance. Run it again for those."
)


def parts_of(record: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    m, config, curve = record["metrics"], record["config"], record["curve"]
    channels, stimuli = arrays["channels"].tolist(), arrays["stimuli"].tolist()
    circuit = circuit_in(Findings(arrays=arrays))
    assert circuit is not None
    decomposition = decompose_circuit(circuit, 0.0, len(arrays["weights"]))
    explanation = Explanation(arrays["diagonal"], arrays["weights"], arrays["modes"], decomposition)
    with warnings.catch_warnings(record=True) as caught:
        readout = read_circuit(circuit, channels, config["report"]["max_channels"])
    lams, scores = np.array(curve["lam"]), np.array([curve["cv_r2"]])
    index, place = int(np.argmin(np.abs(lams - m["lam"]))), choose(lams, scores[0])[1]
    data = (record["data_name"], record["data_digest"], record["simulated"], stimuli, stimuli)
    held_out = (arrays["observed"], arrays["predicted"], arrays["fold_lams"])
    return {
        "data": DataSummary(*data, channels, [], config["data"].get("output_kind", "responses")),
        "claims": [Claim(**claim) for claim in record["claims"]],
        "notes": [*record["notes"], *(str(each.message) for each in caught), _NOTE],
        "readout": readout,
        "explanation": explanation,
        "rank_curve": rank_curve(circuit, explanation),
        "held_out": HeldOut(*held_out, record["folds_digest"]),
        "selection": Selection([{}], lams, scores, np.full_like(scores, np.nan), 0, index, place),
        "comparisons": [
            Comparison("pairs", name, title_of(name), m[f"r2_{name}"], _difference(m, name))
            for name in ("identity", "blind", "versus")
            if f"delta_{name}" in m
        ],
    }


def _difference(m: dict[str, float], name: str) -> Interval:
    return Interval(m[f"delta_{name}"], m.get(f"delta_{name}_low"), m.get(f"delta_{name}_high"))
