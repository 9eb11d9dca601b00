"""From a folder of format 2 to the findings of format 3.

Its ``details.json`` holds a tree of records. Here they become plain dictionaries, and then named
tables, arrays and texts. The names below are those of format 3, and stay so whatever a run calls
them today, so that each format needs only a migration to the next.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from connfit.findings import Findings

Record = dict[str, Any]

# The tables that a folder of this format may have as CSV files.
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
_SCORED_ON = {
    "pairs": "held-out pairs",
    "anchored": "held-out pairs, anchored to the recorded output",
    "unseen": "pairs of two held-out stimuli",
    "responses": "held-out responses",
}


def decoded(node: Any, arrays: Mapping[str, Any]) -> Any:
    """A node of ``details.json`` as plain values. ``arrays`` holds those of ``details.npz``."""
    if isinstance(node, list):
        return [decoded(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    match node["type"]:
        case "array":
            return arrays[node["key"]]
        case "float":
            return float(node["text"])
        case "mapping":
            return dict(decoded(node["items"], arrays))
        case "table":
            table = pd.DataFrame(dict(enumerate(decoded(node["columns"], arrays))))
            return table.set_axis(node["names"], axis=1)
    return {name: decoded(item, arrays) for name, item in node["fields"].items()}


def findings_of(parts: Record) -> Findings:
    """All but the metrics, the circuit's factors and the null scores, which are in other files."""
    data = parts["data"]
    findings = (
        data_findings(data)
        | _held_out(parts["held_out"], data)
        | search_findings(parts["selection"])
        | _explanation(parts["explanation"], data)
        | curve_findings(parts["rank_curve"], parts["sign_losses"])
        | _readout(parts["readout"], parts["explanation"]["diagonal"])
        | Findings(
            tables={
                "claims": pd.DataFrame(parts["claims"]),
                "scores": comparisons_table(parts["comparisons"]),
                "stimulus_gains": _by_stimulus(data, parts["stimulus_gains"], ["gain"]),
            },
            texts={"advice": parts["advice"]},
            notes=parts["notes"],
        )
    )
    if parts["influence"]:
        findings |= _influence(parts["influence"])
    if parts["mode_curve"]:
        findings |= _mode_curve(parts["mode_curve"])
    if parts["animals"]:
        findings |= _animals(parts["animals"])
    if parts["evidence"]:
        findings |= _evidence(parts["evidence"])
    return findings


def data_findings(data: Record) -> Findings:
    """What was analysed."""
    return Findings(
        arrays={
            "stimuli": _texts(data["stimuli"]),
            "stimulus_labels": _texts(data["stimulus_labels"]),
            "channels": _texts(data["input_channels"]),
            "output_channels": _texts(data["output_channels"]),
            "simulated": data["simulated"],
            "n_trials": np.array(data["n_trials"], dtype=int),
        },
        texts={
            "data_name": data["name"],
            "data_digest": data["digest"],
            "input_kind": "responses",
            "output_kind": data["output_kind"],
            "credit": data["credit"],
        },
    )


def search_findings(selection: Record) -> Findings:
    """The search for the final parameters."""
    candidates, scores = selection["candidates"], selection["scores"]
    lams = [{"lam": lam} for lam in selection["lams"]] or [{}]
    table = pd.DataFrame(
        candidate | lam | {"cv_r2": scores[row, column]}
        for row, candidate in enumerate(candidates)
        for column, lam in enumerate(lams)
    )
    return Findings(
        tables={"search": table if len(table) > 1 else None},
        arrays={
            "search_lams": selection["lams"],
            "search_scores": scores,
            "search_unseen_scores": selection["unseen_scores"],
            "search_choice": [selection["candidate"], selection["index"]],
        },
        texts={"search_candidates": json.dumps(candidates), "search_place": selection["place"]},
    )


def comparisons_table(comparisons: Sequence[Record]) -> pd.DataFrame:
    """The model against each opponent."""
    rows = []
    for comparison in comparisons:
        difference = comparison["difference"]
        low, high = difference["low"], difference["high"]
        if low is None or high is None or low <= 0 <= high:
            verdict = "inconclusive"
        else:
            verdict = "better" if low > 0 else "worse"
        rows.append(
            {
                "scored_on": _SCORED_ON[comparison["scope"]],
                "against": comparison["opponent"],
                "r2": comparison["theirs"] + difference["value"],
                "their_r2": comparison["theirs"],
                "difference": difference["value"],
                "low": low,
                "high": high,
                "verdict": verdict,
            }
        )
    return pd.DataFrame(rows)


def _held_out(held_out: Record, data: Record) -> Findings:
    names = ("observed", "predicted", "anchored", "fold_lams", "deal_scores")
    arrays = {name: held_out[name] for name in names}
    arrays["resampled_units"] = held_out["units"]
    for kind, totals in held_out["totals"].items():
        arrays[f"{kind}_count"] = totals["count"]
        arrays[f"{kind}_sum"] = totals["observed"]
        arrays[f"{kind}_squares"] = totals["squares"]
        for predictor in ("model", "anchored"):
            arrays[f"{kind}_errors_{predictor}"] = totals["errors"].get(predictor)
    return Findings(
        arrays=arrays,
        tables={
            name: _by_stimulus(data, held_out[name], data["output_channels"])
            for name in ("predicted_responses", "observed_responses")
        },
        texts={"folds_digest": held_out["folds_digest"]},
    )


def _explanation(explanation: Record, data: Record) -> Findings:
    arrays = {name: explanation[name] for name in ("diagonal", "weights", "modes")}
    arrays["stimulus_modes"] = drives = explanation["stimulus_modes"]
    arrays["alignments"] = _texts(list(explanation["alignments"]))
    arrays |= _prefixed("decomposition_", explanation["decomposition"])
    arrays |= _prefixed("law_", explanation["diagonal_law"] or {})
    for name, alignment in explanation["alignments"].items():
        arrays |= _prefixed(f"align_{name}_", alignment)
    tables = mode_tables(explanation["weights"], explanation["modes"], data["input_channels"])
    if len(drives):
        # A joint fit has an entry for each trial of each stimulus.
        means = drives.reshape(len(drives), -1, len(data["stimuli"])).mean(axis=1)
        columns = [f"mode_{number}" for number in range(1, len(drives) + 1)]
        tables["modes_over_stimuli"] = _by_stimulus(data, means.T, columns)
    return Findings(arrays=arrays, tables=tables)


def mode_tables(weights: Any, modes: Any, channels: Sequence[str]) -> dict[str, Any]:
    """The tables ``modes`` and ``modes_over_channels``, unless there are no modes."""
    if not len(weights):
        return {}
    columns = {f"mode_{number}": mode for number, mode in enumerate(modes, 1)}
    return {
        "modes": pd.DataFrame({"mode": np.arange(1, len(weights) + 1), "weight": weights}),
        "modes_over_channels": pd.DataFrame({"channel": channels} | columns),
    }


def curve_findings(ranks: Mapping[int, float], sign_losses: Mapping[str, float]) -> Findings:
    """The decomposition's R² by its number of terms, and the boxed loss by its signs."""
    return Findings(
        arrays={
            "ranks": np.array(list(ranks), dtype=int),
            "rank_r2": list(ranks.values()),
            "sign_counts": _texts(list(sign_losses)),
            "sign_losses": list(sign_losses.values()),
        }
    )


def _readout(readout: Record, diagonal: Any) -> Findings:
    return Findings(
        tables={
            "gains": readout["gains"].assign(gain_beside_modes=diagonal),
            "lateral_weights": readout["lateral_weights"],
            "strongest_pairs": readout["strongest_pairs"],
        },
        arrays={"readout_notes": _texts(readout["notes"])},
    )


def _influence(influence: Record) -> Findings:
    return Findings(
        arrays={
            "influential_stimuli": influence["stimuli"],
            "r2_without_each": influence["without_each"],
        }
    )


def _mode_curve(curve: Record) -> Findings:
    table = pd.DataFrame(
        {
            "modes": count,
            "r2": r2,
            "below_all": loss["value"],
            "low": loss["low"],
            "high": loss["high"],
        }
        for count, r2, loss in zip(curve["counts"], curve["scores"], curve["losses"], strict=True)
    )
    return Findings(tables={"modes_kept": table})


def _animals(animals: Record) -> Findings:
    return Findings(
        tables={
            "animal_scores": animals["scores"],
            "animal_differences": comparisons_table(animals["comparisons"]),
            "animal_gains": animals["gains"],
            "animal_pairs": animals["pairs"],
        },
        arrays={"animal_notes": _texts(animals["notes"])},
        texts={"animals": animals["how"]},
    )


def _evidence(evidence: Record) -> Findings:
    texts = {
        "outcome": evidence["outcome"],
        "scope": evidence["scope"],
        "verdict": evidence["sentence"],
        "verdict_method": "earlier",
    }
    return Findings(texts=texts, notes=[_EARLIER])


def _by_stimulus(data: Record, values: Any, columns: Sequence[str]) -> pd.DataFrame | None:
    if values is None or not columns:
        return None
    names = pd.DataFrame({"stimulus": data["stimuli"]})
    if data["stimulus_labels"] != data["stimuli"]:
        names["label"] = data["stimulus_labels"]
    return pd.concat([names, pd.DataFrame(values, columns=columns)], axis=1)


def _prefixed(prefix: str, record: Record) -> Record:
    return {prefix + name: value for name, value in record.items()}


def _texts(texts: Sequence[str]) -> np.ndarray:
    return np.array(texts, dtype=str)
