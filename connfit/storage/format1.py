"""From a folder of format 1 to the findings of format 3.

Such a folder has no ``details`` files. It holds the metrics, the circuit's factors and the held-out
similarities, so the tables that follow from the circuit are worked out again here.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from connfit.circuit.decomposition import RANKS, decompose_circuit, rank_curve
from connfit.circuit.readouts import read_circuit
from connfit.evaluation.selection import choose_lam
from connfit.findings import Findings
from connfit.solvers.circuit import Circuit
from connfit.storage import format2
from connfit.storage.format2 import Record

_NOTE = (
    "This run is stored in format 1. Its verdicts are the stored ones, from an earlier method that "
    "does not allow for intervals, shared strength or chance. Run it again for those."
)


def findings_of(record: Record, arrays: dict[str, Any]) -> Findings:
    """``record`` is what ``read_result`` gives, and ``arrays`` are those of the two npz files."""
    claims = [{"value": None, "chance": None, "reason": ""} | claim for claim in record["claims"]]
    columns = ["name", "post", "measured", "criterion", "verdict", "value", "chance", "reason"]
    return (
        format2.data_findings(_data(record, arrays))
        | format2.search_findings(_selection(record))
        | Findings(
            tables={
                "claims": pd.DataFrame(claims, columns=columns),
                "scores": format2.comparisons_table(_comparisons(record["metrics"])),
            },
            arrays={"deal_scores": np.empty(0)},
            texts={"folds_digest": record["folds_digest"], "advice": ""},
            notes=record["notes"],
        )
        | _circuit_findings(arrays, record["config"]["report"]["max_channels"])
        | Findings(notes=[_NOTE])
    )


def _data(record: Record, arrays: dict[str, Any]) -> Record:
    return {
        "name": record["data_name"],
        "digest": record["data_digest"],
        "simulated": record["simulated"],
        "stimuli": arrays["stimuli"],
        "stimulus_labels": arrays["stimuli"],
        "input_channels": arrays["channels"],
        "output_channels": [],
        "output_kind": record["config"]["data"].get("output_kind", "responses"),
        "n_trials": [],
        "credit": "",
    }


def _selection(record: Record) -> Record:
    lams, scores = np.array(record["curve"]["lam"]), np.array([record["curve"]["cv_r2"]])
    return {
        "candidates": [{}],
        "lams": lams,
        "scores": scores,
        "unseen_scores": np.full_like(scores, np.nan),
        "candidate": 0,
        "index": int(np.argmin(np.abs(lams - record["metrics"]["lam"]))),
        "place": choose_lam(lams, scores[0])[1],
    }


def _comparisons(metrics: dict[str, float]) -> list[Record]:
    return [
        {
            "scope": "pairs",
            "opponent": name,
            "theirs": metrics[f"r2_{name}"],
            "difference": {
                "value": metrics[f"delta_{name}"],
                "low": metrics.get(f"delta_{name}_low"),
                "high": metrics.get(f"delta_{name}_high"),
            },
        }
        for name in ("identity", "blind", "versus")
        if f"delta_{name}" in metrics
    ]


def _circuit_findings(arrays: dict[str, Any], max_channels: int) -> Findings:
    circuit = Circuit(arrays["z_base"], arrays["z_weights"], arrays["z_modes"])
    channels, n_modes = arrays["channels"].tolist(), len(arrays["weights"])
    with warnings.catch_warnings(record=True) as caught:
        readout = read_circuit(circuit, channels, max_channels)
    decomposition = decompose_circuit(circuit, 0.0, n_modes)
    ranks = rank_curve(circuit, len(channels), max(RANKS, n_modes))
    readout.tables["gains"]["gain_beside_modes"] = arrays["diagonal"]
    return (
        readout
        | format2.curve_findings(ranks, sign_losses={})
        | Findings(
            tables=format2.mode_tables(arrays["weights"], arrays["modes"], channels),
            arrays={f"decomposition_{name}": value for name, value in vars(decomposition).items()}
            | {"alignments": np.array([], dtype=str)},
            notes=[str(warning.message) for warning in caught],
        )
    )
