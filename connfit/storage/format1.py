"""Rebuild the parts of a result from a folder of format 1, which has no ``details`` files."""

from pathlib import Path
from typing import Any

import numpy as np

from connfit.analysis.claims import Claim
from connfit.analysis.decomposition import Decomposition, decompose_circuit
from connfit.analysis.evidence import Comparison
from connfit.analysis.explanation import Explanation
from connfit.analysis.readouts import read_circuit
from connfit.analysis.result import DataSummary
from connfit.analysis.structure import rank_curve
from connfit.evaluation.baselines import BASELINES
from connfit.evaluation.held_out import HeldOut
from connfit.evaluation.lam_grid import choose
from connfit.evaluation.selection import Selection
from connfit.report.statements import with_interval
from connfit.solvers.circuit import Circuit

_NOTE = (
    "This run is stored in format 1. Its verdicts are the stored ones, which do not allow for "
    "intervals, shared strength or chance. Run it again for those."
)


def parts_of(folder: Path, record: dict[str, Any], circuit: Circuit) -> dict[str, Any]:
    m, config, curve = record["metrics"], record["config"], record["curve"]
    with np.load(folder / "factors.npz") as factors, np.load(folder / "heldout.npz") as held:
        channels, stimuli = factors["channels"].tolist(), held["stimuli"].tolist()
        parts = [factors[name] for name in ("diagonal", "weights", "modes")]
        observed, predicted, fold_lams, null_scores = (
            held[name] for name in ("observed", "predicted", "fold_lams", "null_scores")
        )
    decomposition: Decomposition = decompose_circuit(circuit, 0.0, len(parts[1]))
    explanation = Explanation(parts[0], parts[1], parts[2], decomposition)
    lams, scores = np.array(curve["lam"]), np.array([curve["cv_r2"]])
    index, place = int(np.argmin(np.abs(lams - m["lam"]))), choose(lams, scores[0])[1]
    titles = {baseline.name: baseline.title for baseline in BASELINES}
    data = (record["data_name"], record["data_digest"], record["simulated"], stimuli, stimuli)
    return {
        "data": DataSummary(*data, channels, [], config["data"].get("output_kind", "responses")),
        "claims": [Claim(**claim) for claim in record["claims"]],
        "notes": [*record["notes"], _NOTE],
        "readout": read_circuit(circuit, channels, config["report"]["max_channels"]),
        "explanation": explanation,
        "rank_curve": rank_curve(circuit, explanation),
        "held_out": HeldOut(observed, predicted, fold_lams, record["folds_digest"]),
        "selection": Selection([{}], lams, scores, np.full_like(scores, np.nan), 0, index, place),
        "null_scores": null_scores,
        "comparisons": [
            Comparison("pairs", name, title, m[f"r2_{name}"], with_interval(m, f"delta_{name}"))
            for name, title in (titles | {"versus": "the second model"}).items()
            if f"delta_{name}" in m
        ],
    }
