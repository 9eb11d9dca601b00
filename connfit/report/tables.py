"""A result's tables, by the names of its own channels and stimuli."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit.analysis.evidence import SCOPES, Comparison
from connfit.analysis.result import Findings

Table: TypeAlias = pd.DataFrame | None


def tables(result: Findings) -> dict[str, pd.DataFrame]:
    """Those that apply to this result."""
    found = {name: build(result) for name, build in TABLES.items()}
    return {name: table for name, table in found.items() if table is not None}


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Names stay text in a spreadsheet. The byte-order mark makes Excel read UTF-8."""
    table = table.rename(columns=_inert)
    for i in np.flatnonzero([dtype.kind == "O" for dtype in table.dtypes]):
        table.isetitem(i, table.iloc[:, i].map(_inert))
    table.to_csv(path, index=False, encoding="utf-8-sig")


def _inert(value: Any) -> Any:
    """Text that a spreadsheet would take for a formula, behind an apostrophe."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" + value if formula else value


def _differences(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "scored_on": SCOPES[each.scope].title,
            "against": each.opponent,
            "r2": each.theirs + each.difference.value,
            "their_r2": each.theirs,
            "difference": each.difference.value,
            "low": each.difference.low,
            "high": each.difference.high,
            "verdict": each.verdict,
        }
        for each in comparisons
    )


def _gains(result: Findings) -> Table:
    """``gain`` is Z's own diagonal. ``gain_beside_modes`` is D, what the modes leave of it."""
    return result.readout.gains.assign(gain_beside_modes=result.explanation.diagonal)


def _modes(result: Findings) -> Table:
    weights = result.explanation.weights
    numbers = np.arange(1, len(weights) + 1)
    return pd.DataFrame({"mode": numbers, "weight": weights}) if len(weights) else None


def _by_mode(first: pd.DataFrame, rows: Array | None) -> Table:
    if rows is None or not len(rows):
        return None
    # A joint fit has a row for each trial of each stimulus.
    rows = rows.reshape(len(rows), -1, len(first)).mean(axis=1)
    return first.assign(**{f"mode_{i}": row for i, row in enumerate(rows, 1)})


def _stimuli(result: Findings) -> pd.DataFrame:
    data = result.data
    labels = {} if data.stimulus_labels == data.stimuli else {"label": data.stimulus_labels}
    return pd.DataFrame({"stimulus": data.stimuli} | labels)


def _responses(result: Findings, values: Array | None) -> Table:
    if values is None:
        return None
    table = pd.DataFrame(values, columns=result.data.output_channels)
    return pd.concat([_stimuli(result), table], axis=1)


def _mode_curve(result: Findings) -> Table:
    if (curve := result.mode_curve) is None:
        return None
    return pd.DataFrame(
        {"modes": k, "r2": score, "below_all": loss.value, "low": loss.low, "high": loss.high}
        for k, score, loss in zip(curve.counts, curve.scores, curve.losses, strict=True)
    )


def _search(result: Findings) -> Table:
    selection = result.selection
    if not selection.searched:
        return None
    lams = [{"lam": lam} for lam in selection.lams] or [{}]
    return pd.DataFrame(
        candidate | lam | {"cv_r2": selection.scores[row, column]}
        for row, candidate in enumerate(selection.candidates)
        for column, lam in enumerate(lams)
    )


def _unless_empty(table: pd.DataFrame) -> Table:
    return table if len(table) else None


TABLES: dict[str, Callable[[Findings], Table]] = {
    "scores": lambda result: _differences(result.comparisons),
    "claims": lambda result: pd.DataFrame(map(asdict, result.claims)),
    "gains": _gains,
    "stimulus_gains": lambda result: (
        None if (x := result.stimulus_gains) is None else _stimuli(result).assign(gain=x)
    ),
    "lateral_weights": lambda result: _unless_empty(result.readout.lateral_weights),
    "strongest_pairs": lambda result: _unless_empty(result.readout.strongest_pairs),
    "modes": _modes,
    "modes_over_channels": lambda result: _by_mode(
        pd.DataFrame({"channel": result.data.input_channels}), result.explanation.modes
    ),
    "modes_over_stimuli": lambda r: _by_mode(_stimuli(r), r.explanation.stimulus_modes),
    "modes_kept": _mode_curve,
    "predicted_responses": lambda result: _responses(result, result.held_out.predicted_responses),
    "observed_responses": lambda result: _responses(result, result.held_out.observed_responses),
    "search": _search,
    "animal_scores": lambda result: result.animals and result.animals.scores,
    "animal_differences": lambda r: r.animals and _differences(r.animals.comparisons),
    "animal_gains": lambda result: result.animals and result.animals.gains,
    "animal_pairs": lambda result: result.animals and result.animals.pairs,
}
