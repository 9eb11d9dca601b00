"""The fitted circuit, channel by channel: its gains, its lateral weights and its rotation."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from connfit.report import axes, statements
from connfit.report.axes import BLUE, GREY, NARROW, ORANGE
from connfit.report.blocks import Block, aside, figure, heading, number, numbers, spans, table, text
from connfit.report.contents import Drawn, plot, section
from connfit.report.fonts import labels
from connfit.report.statements import NO_INTERVALS
from connfit.result import Record
from connfit.solvers.circuit import Circuit
from connfit.solvers.matched_polar import polar_split

_LISTED, _EXTREMES, _MOST_IN_MAP = 5, 8, 20


def _sorted_gains(result: Record) -> pd.DataFrame:
    return result.findings.tables["gains"].sort_values("gain", kind="stable")


def _has_modes(gains: pd.DataFrame) -> bool:
    return not np.allclose(gains["gain"], gains["gain_beside_modes"])


def _gains_differ(gains: pd.DataFrame) -> bool:
    return len(set(numbers(gains["gain"].iloc[[0, -1]]))) > 1


def _named(name: str, kind: str) -> str:
    """In a sentence, a bare number would not read as a name."""
    return f"{kind} {name}" if name.isdigit() else name


def extreme_gains(result: Record) -> str:
    rows = _sorted_gains(result)
    lowest, highest = (
        statements.with_ends(row["gain"], row.get("gain_low"), row.get("gain_high"), ".3f")
        for row in (rows.iloc[0], rows.iloc[-1])
    )
    sentence = f"Every channel has a gain of {lowest}."
    if _gains_differ(rows):
        first, last = (_named(rows["channel"].iloc[i], "channel") for i in (0, -1))
        sentence = f"The gains run from {lowest} for {first} to {highest} for {last}."
    return sentence if "gain_low" in rows else f"{sentence} They have no intervals; {NO_INTERVALS}."


@section(60, "Gains", "How much of each channel does the fit pass on?")
def gains(result: Record) -> Iterator[Block]:
    if "gains" not in result.findings.tables:
        return
    rows, preprocess = _sorted_gains(result), result.config.get("preprocess", {})
    yield statements.caveat_block(result)
    yield text(
        "A channel's gain is Z's own diagonal entry: how much of the channel's input reaches its "
        "own output. It means the same in every model.",
        "Preprocessing rescaled the layers, so gains are relative: compare channels with each "
        "other, and do not read 1 as unchanged in the recorded units."
        if preprocess.get("rms", True) or preprocess.get("scale", "none") != "none"
        else "A channel with a gain of 1 passes unchanged.",
    )
    yield text(extreme_gains(result), id="effect")
    ends = {"Lowest gains": rows[:_LISTED], "Highest gains": rows[::-1][:_LISTED]}
    if len(rows) <= 2 * _LISTED + 1:
        ends = {"Channel, lowest gain first": rows}
    if _gains_differ(rows):
        yield Block("row", items=[_gain_table(*each, _has_modes(rows)) for each in ends.items()])
    yield figure("sorted_diagonal")
    yield text(_stimulus_gains(result), id="stimulus_gains")


def _gain_table(title: str, rows: pd.DataFrame, has_modes: bool) -> Block:
    columns = {title: rows["channel"], "Gain": numbers(rows["gain"])}
    if "gain_low" in rows:
        columns["95% interval"] = spans(rows["gain_low"], rows["gain_high"])
    if has_modes:
        columns["D"] = numbers(rows["gain_beside_modes"])
    return table(columns)


def _stimulus_gains(result: Record) -> str:
    # The gains that earlier runs stored can include the model's compression of strong inputs.
    if "stimulus_gains" not in result.findings.tables or statements.outcome_of(result) == "earlier":
        return ""
    rows = result.findings.tables["stimulus_gains"].assign(label=result.data.stimulus_labels)
    rows = rows.dropna(subset="gain").sort_values("gain", kind="stable")
    if rows.empty or not _gains_differ(rows):
        return ""
    lowest, highest = (
        f"{number(row.gain)} for {_named(row.label, 'stimulus')}"
        for row in rows.iloc[[0, -1]].itertuples()
    )
    return (
        "A stimulus's gain is the length of its input pattern after Z, over its length before, so "
        f"it does not depend on how strong the input is. These run from {lowest} to {highest}. "
        "They have no intervals; to see how far they move, repeat the run on part of the stimuli."
    )


@section(80, "Weights", "Which channel acts on which, in the fit?")
def weights(result: Record) -> Iterator[Block]:
    if result.readout is None:
        return
    m, pairs = result.metrics, result.findings.tables.get("strongest_pairs")
    if pairs is not None:
        yield statements.caveat_block(result)
        yield text(
            "The lateral weights, W = Z⁻¹ − I, are the connections between channels with which a "
            "recurrent layer would act as Z does. A positive weight inhibits, and a negative one "
            "excites. They are effective connections, not synapses.",
            "" if "weight_low" in pairs else f"They have no intervals; {NO_INTERVALS}.",
        )
        kinds = pairs.groupby("kind", sort=False)
        yield Block("row", items=[_pair_table(result, str(kind), rows) for kind, rows in kinds])
    yield aside(*result.readout.notes)
    yield figure("lateral_weights")
    if "rotation_share" in m:
        yield heading("The stretch and the rotation")
        yield text(
            "Any circuit is a stretch S followed by a rotation Q. Similarity, and so the verdict, "
            f"depends on the stretch alone: it cannot see {m['rotation_share']:.0%} of this "
            "circuit's change from the identity. Noise in the fit counts toward that share, so it "
            "is no test that the real circuit rotates.",
            f"Off the diagonal, a fit to similarity alone correlates {m['stretch_corr']:z.2f} with "
            f"the stretch, and {m['circuit_corr']:z.2f} with the whole circuit."
            if "stretch_corr" in m and "circuit_corr" in m
            else "",
        )
        yield figure("stretch_and_rotation")


def _pair_table(result: Record, kind: str, rows: pd.DataFrame) -> Block:
    rows = rows[:_LISTED]
    columns = {
        f"Strongest {kind} pairs": statements.pair_names(result, rows),
        "Weight": numbers(rows["weight"], "+.2g"),
    }
    if "weight_low" in rows:
        columns["95% interval"] = spans(rows["weight_low"], rows["weight_high"], "+.2g")
    return table(columns)


@plot("Each channel's gain", lambda result: "gains" in result.findings.tables)
def sorted_diagonal(result: Record, ax: Any) -> Drawn:
    rows, caption = _sorted_gains(result), "Channels are sorted by gain."
    every = labels(result.data.input_channels, "channel", 20)
    named, names = rows, [every[i] for i in rows.index]
    places = np.arange(len(rows))
    if len(rows) > axes.MOST_NAMES:
        # The middle of the axis holds all but the extremes, as a curve.
        middle = rows["gain"].to_numpy()[_EXTREMES:-_EXTREMES]
        curve = middle[axes.evenly(len(middle), 200)]
        ax.plot(np.linspace(_EXTREMES, 2 * _EXTREMES, len(curve)), curve, color=BLUE)
        named = pd.concat([rows[:_EXTREMES], rows[-_EXTREMES:]])
        names = [*names[:_EXTREMES], *names[-_EXTREMES:]]
        places = np.r_[:_EXTREMES, 2 * _EXTREMES + 1 : 3 * _EXTREMES + 1]
        caption += f" The curve between the extremes is the other {len(middle):,}."
    ax.plot(places, named["gain"], "o", ms=5, color=BLUE, label="gain")
    if _has_modes(rows):
        ax.plot(places, named["gain_beside_modes"], "x", color=ORANGE, label="D, beside the modes")
    if "gain_low" in rows:
        ax.vlines(places, named["gain_low"], named["gain_high"], color=BLUE, lw=1)
        caption += " A vertical line is a gain's 95% interval."
    ax.axhline(rows["gain"].median(), color=GREY, lw=0.8, ls="--", label="median")
    ax.set_ylabel("gain")
    axes.name_axis(ax.xaxis, names, places=places)
    axes.legend_above(ax, 3)
    return caption, (NARROW, 2.6 + 0.06 * max(map(len, names)))


@plot("Lateral weights", lambda result: "strongest_pairs" in result.findings.tables)
def lateral_weights(result: Record, ax: Any) -> Drawn:
    rows, channels = result.findings.tables["lateral_weights"], result.data.input_channels
    W = rows.iloc[:, 1:].to_numpy(dtype=float, copy=True)
    np.fill_diagonal(W, np.nan)
    strength = np.nansum(W**2 + W.T**2, axis=1)
    count = len(W) if len(W) <= axes.MOST_NAMES else 2 * _EXTREMES
    kept = np.sort(np.argsort(-strength, kind="stable")[:count])
    every = dict(zip(channels, labels(channels, "channel", 22), strict=True))
    W, names = W[np.ix_(kept, kept)], [every[name] for name in rows.iloc[kept, 0]]
    reach = np.abs(np.nan_to_num(W)).max() or 1.0
    axes.maps(ax, {"": W}, "← excites      weight      inhibits →", -reach, reach, "RdBu")
    axes.name_axis(ax.xaxis, names)
    axes.name_axis(ax.yaxis, names)
    ax.set(xlabel="from", ylabel="to")
    side = max(2.8, 0.14 * len(names)) + 0.07 * max(map(len, names))
    return (
        "Each column's channel acts on each row's: blue inhibits, and red excites. Grey entries "
        "are left out, and no interval is drawn."
        + axes.subset(count, len(channels), "channels, those with the largest weights")
    ), (side + 1.2, side + 0.4)


def circuit_maps(result: Record, ax: Any, circuits: Mapping[str, Circuit]) -> Drawn:
    """Circuits side by side without their diagonals. Two are followed by their difference."""
    channels = result.data.input_channels
    shown, caption = np.arange(len(channels)), "Diagonals are left out."
    if len(channels) > _MOST_IN_MAP:
        first = next(iter(circuits.values())).modes[0]
        if "modes_over_channels" in result.findings.tables:
            first = result.findings.tables["modes_over_channels"]["mode_1"].to_numpy()
        shown = axes.spread_over(first, result.config["report"]["max_channels"])
        caption += " Channels are in the order of mode 1."
    matrices = {title: circuit.dense(shown) for title, circuit in circuits.items()}
    whole, part, *others = matrices.values()
    if not others:
        matrices["What is left"] = whole - part
    reach = np.quantile(np.abs(whole - np.diag(whole.diagonal())), 0.995) or 1.0
    for matrix in matrices.values():
        np.fill_diagonal(matrix, np.nan)
    axes.maps(ax, matrices, "entry of the matrix", -reach, reach, "RdBu_r")
    ax.set(xlabel="from channel, in the order of the rows", ylabel="to channel", yticks=[])
    if len(channels) <= _MOST_IN_MAP:
        axes.name_axis(ax.yaxis, labels(channels, "channel", 20), 7.5)
    return caption + axes.subset(len(shown), len(channels), "channels"), (axes.WIDE, 3.2)


@plot(
    "The stretch and the rotation",
    lambda r: "rotation_share" in r.metrics and r.circuit and r.circuit.weights.any(),
)
def stretch_and_rotation(result: Record, ax: Any) -> Drawn:
    parts = result.circuit and polar_split(result.circuit)
    assert result.circuit and parts
    circuits = {"Z = Q·S": result.circuit, "The stretch, S": parts[1], "The rotation, Q": parts[0]}
    caption, size = circuit_maps(result, ax, circuits)
    return f"Similarity shows the stretch, and nothing of the rotation. {caption}", size
