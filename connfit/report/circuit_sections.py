"""The report's sections on what the circuit does: its gains, modes and lateral weights."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit.analysis.result import Findings
from connfit.report.answer import caveat, rescaled
from connfit.report.blocks import Block, aside, figure, heading, number, span, table, text
from connfit.report.statements import by_stimulus

_LISTED = 5


def qualified(result: Findings) -> Iterator[Block]:
    if sentence := caveat(result):
        yield text(sentence, style="caveat")


def gains(result: Findings) -> Iterator[Block]:
    yield from qualified(result)
    rows = result.readout.gains.assign(beside=result.explanation.diagonal)
    has_modes = not np.allclose(rows["gain"], rows["beside"])
    yield text(
        "A channel's gain is Z's own diagonal entry: how much of the channel's input reaches its "
        "own output. It means the same in every model, so it is the number to compare.",
        "Preprocessing rescaled the layers, so gains are relative: compare channels with each "
        "other, and do not read 1 as unchanged in the recorded units."
        if rescaled(result)
        else "A channel with a gain of 1 passes unchanged.",
        "D is the gain that is left once the modes have taken their share. It depends on the "
        "model and on the number of modes." * has_modes,
    )
    rows = rows.sort_values("gain", kind="stable")
    count = min(_LISTED, len(rows) // 2)
    ends = {"Most turned down": rows[: max(count, 1)], "Most turned up": rows[::-1][:count]}
    if len(rows) <= 2 * _LISTED + 1:
        ends = {"Channel, lowest gain first": rows}
    yield Block("row", items=[_gain_table(title, some, has_modes) for title, some in ends.items()])
    yield figure("sorted_diagonal")


def _gain_table(title: str, rows: pd.DataFrame, has_modes: bool) -> Block:
    columns = {title: list(rows["channel"]), "Gain": [f"{x:.3f}" for x in rows["gain"]]}
    if "gain_low" in rows:
        columns["95% interval"] = list(map(span, rows["gain_low"], rows["gain_high"]))
    if has_modes:
        columns["D"] = [f"{x:.3f}" for x in rows["beside"]]
    return table(list(columns), zip(*columns.values(), strict=True))


def modes(result: Findings) -> Iterator[Block]:
    logic, m = result.explanation, result.metrics
    if not len(logic.modes) and not result.mode_curve:
        return
    yield from qualified(result)
    yield text(
        "A mode is a pattern over the channels that the circuit amplifies, if its weight is "
        "positive, or suppresses, if it is negative. A stimulus drives a mode as far as its input "
        "contains that pattern.",
        f"The modes shown describe Z off its diagonal with R² {m['decomp_r2_offdiag']:.3f}."
        if "decomp_r2_offdiag" in m and len(logic.modes)
        else "",
        f"They recover the planted modes at |cos| {m['planted_cos_mean']:.2f}."
        if "planted_cos_mean" in m
        else "",
    )
    if len(logic.modes):
        columns = {
            "Mode": [f"Mode {i}" for i in range(1, len(logic.modes) + 1)],
            "Weight": [
                f"{w:+.3g} ({'amplified' if w > 0 else 'suppressed'})" for w in logic.weights
            ],
            "Strongest channels": _largest(logic.modes, result.data.input_channels),
        }
        if logic.stimulus_modes is not None:
            drives = by_stimulus(result, logic.stimulus_modes)
            columns["Stimuli that drive it most"] = _largest(drives, result.data.stimulus_labels)
        if "stability_1" in m:
            found = (m.get(f"stability_{i}") for i in range(1, len(logic.modes) + 1))
            columns["|cos| in refits on half of the stimuli"] = [number(x, ".2f") for x in found]
        yield table(list(columns), zip(*columns.values(), strict=True), "prose")
    yield figure("modes_over_channels")
    yield figure("modes_over_stimuli")
    if result.mode_curve:
        yield heading("How many modes matter?")
        yield text(result.mode_curve.sentence)
        yield figure("modes_kept")


def _largest(rows: Array, names: Sequence[str]) -> list[str]:
    return [
        "; ".join(
            f"{names[i]} ({row[i]:+.2f})" for i in np.argsort(-np.abs(row), kind="stable")[:_LISTED]
        )
        for row in rows
    ]


def lateral(result: Findings) -> Iterator[Block]:
    pairs = result.readout.strongest_pairs
    if len(pairs):
        yield from qualified(result)
    yield text(
        "The lateral weights, W = Z⁻¹ − I, are the connections between channels with which a "
        "recurrent layer would act as Z does. A positive weight inhibits, and a negative one "
        "excites. They are effective connections, not synapses."
    )
    if len(pairs):
        kinds = pairs.groupby("kind", sort=False)
        yield Block("row", items=[_pair_table(result, str(kind), rows) for kind, rows in kinds])
    if result.readout.notes:
        yield aside(*result.readout.notes)
    yield figure("lateral_weights")
    yield from _rotation(result.metrics)


def pair_names(result: Findings, rows: pd.DataFrame) -> list[str]:
    link = "↔" if result.circuit.symmetric else "→"
    return [f"{a} {link} {b}" for a, b in zip(rows["from"], rows["to"], strict=True)]


def _pair_table(result: Findings, kind: str, rows: pd.DataFrame) -> Block:
    rows = rows[:_LISTED]
    columns = {
        f"Strongest {kind} pairs": pair_names(result, rows),
        "Weight": [f"{weight:+.2g}" for weight in rows["weight"]],
    }
    if "weight_low" in rows:
        ends = zip(rows["weight_low"], rows["weight_high"], strict=True)
        columns["95% interval"] = [span(low, high, "+.2g") for low, high in ends]
    return table(list(columns), zip(*columns.values(), strict=True))


def _rotation(m: dict[str, float]) -> Iterator[Block]:
    if "rotation_share" not in m:
        return
    yield heading("The stretch and the rotation")
    both = "stretch_corr" in m and "circuit_corr" in m
    yield text(
        "Any circuit is a stretch S followed by a rotation Q, and similarity depends on the "
        f"stretch alone. Similarity cannot see {m['rotation_share']:.0%} of this circuit's change "
        "from the identity. Noise in the fit counts toward that share, so it is no test that the "
        "real circuit rotates.",
        f"Off the diagonal, a fit to similarity alone correlates {m['stretch_corr']:.2f} with the "
        f"stretch, and {m['circuit_corr']:.2f} with the whole circuit."
        if both
        else "",
    )
    yield figure("stretch_and_rotation")
