"""The fitted circuit, channel by channel: its gains, its lateral weights and its rotation."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from connfit.circuit.factored import stored_circuit
from connfit.report import axes, statements
from connfit.report.axes import BLUE, GREY, NARROW, ORANGE
from connfit.report.blocks import (
    Block,
    aside,
    figures,
    heading,
    number,
    numbers,
    spans,
    table,
    text,
)
from connfit.report.contents import Drawn, has, plot, section
from connfit.report.fonts import labels
from connfit.report.statements import about, estimate
from connfit.result import Record
from connfit.solvers.circuit import Circuit, polar_split

_LISTED, _EXTREMES, _MOST_IN_MAP = 5, 8, 20
_NO_INTERVALS = "They have no intervals; uncertainty.stability=50 gives them."


def _sorted_gains(result: Record) -> pd.DataFrame:
    return result.findings.tables["gains"].sort_values("gain", kind="stable")


def _has_modes(gains: pd.DataFrame) -> bool:
    return not np.allclose(gains["gain"], gains["gain_beside_modes"])


def _range_of(rows: pd.DataFrame, kind: str) -> str:
    """The lowest and the highest of some sorted gains, or nothing if they look equal."""
    ends = rows.iloc[[0, -1]].to_dict("records")
    if number(ends[0]["gain"]) == number(ends[1]["gain"]):
        return ""
    # In a sentence, a bare number would not read as a name.
    names = (f"{kind} {row[kind]}" if row[kind].isdigit() else row[kind] for row in ends)
    return "from " + " to ".join(f"{estimate(row, 'gain')} for {next(names)}" for row in ends)


def extreme_gains(result: Record) -> str:
    rows = _sorted_gains(result)
    sentence = f"The gains are all {estimate(dict(rows.iloc[0]), 'gain')}."
    if ends := _range_of(rows, "channel"):
        sentence = f"The gains run {ends}."
    return sentence if "gain_low" in rows else f"{sentence} {_NO_INTERVALS}"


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
    for title, some in ends.items() if _range_of(rows, "channel") else ():
        beside = {"D": numbers(some["gain_beside_modes"])} if _has_modes(rows) else {}
        yield table({title: some["channel"], **_columns(some, "gain", ".3f"), **beside})
    yield from figures("sorted_diagonal")
    yield text(_stimulus_gains(result), id="stimulus_gains")


def _columns(rows: pd.DataFrame, name: str, form: str) -> dict[str, list[str]]:
    columns = {name.capitalize(): numbers(rows[name], form)}
    if f"{name}_low" in rows:
        columns["95% interval"] = spans(rows[f"{name}_low"], rows[f"{name}_high"], form)
    return columns


def _stimulus_gains(result: Record) -> str:
    # The gains that earlier runs stored can include the model's compression of strong inputs.
    if "stimulus_gains" not in result.findings.tables or statements.outcome_of(result) == "earlier":
        return ""
    rows = result.findings.tables["stimulus_gains"].assign(
        stimulus=result.arrays["stimulus_labels"].tolist()
    )
    rows = rows.dropna(subset="gain").sort_values("gain", kind="stable")
    if rows.empty or not (ends := _range_of(rows, "stimulus")):
        return ""
    return (
        "A stimulus's gain is the length of its input pattern after Z, over its length before, so "
        f"it does not depend on how strong the input is. These run {ends}. "
        "They have no intervals; to see how far they move, repeat the run on part of the stimuli."
    )


@section(80, "Weights", "Which channel acts on which, in the fit?")
def weights(result: Record) -> Iterator[Block]:
    if "gains" not in result.findings.tables:
        return
    m, pairs = result.metrics, result.findings.tables.get("strongest_pairs")
    if pairs is not None:
        yield statements.caveat_block(result)
        yield text(
            "The lateral weights, W = Z⁻¹ − I, are the connections between channels with which a "
            "recurrent layer would act as Z does. A positive weight inhibits, and a negative one "
            "excites. They are effective connections, not synapses.",
            "" if "weight_low" in pairs else _NO_INTERVALS,
        )
        for kind, rows in pairs.groupby("kind").head(_LISTED).groupby("kind", sort=False):
            names = statements.pair_names(result, rows)
            yield table({f"Strongest {kind} pairs": names, **_columns(rows, "weight", "+.2g")})
    yield aside(*result.arrays["readout_notes"])
    yield from figures("lateral_weights")
    if "rotation_share" in m:
        yield heading("The stretch and the rotation")
        yield text(
            "Any circuit is a stretch S followed by a rotation Q. Similarity, and so the verdict, "
            f"depends on the stretch alone: it cannot see {m['rotation_share']:.0%} of this "
            "circuit's change from the identity. Noise in the fit counts toward that share, so it "
            "is no test that the real circuit rotates."
        )
        likeness = "{stretch_corr} with the stretch, and {circuit_corr} with the whole circuit."
        yield text(about(result, f"Off the diagonal, a fit to similarity correlates {likeness}"))
        yield from figures("stretch_and_rotation")


@plot("Each channel's gain", has("gains"))
def sorted_diagonal(result: Record, ax: Any) -> Drawn:
    rows, caption = _sorted_gains(result), "Channels are sorted by gain."
    every = labels(result.arrays["channels"].tolist(), "channel", 20)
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


@plot("Lateral weights", has("strongest_pairs"))
def lateral_weights(result: Record, ax: Any) -> Drawn:
    rows, channels = result.findings.tables["lateral_weights"], result.arrays["channels"].tolist()
    W = rows.iloc[:, 1:].to_numpy(dtype=float, copy=True)
    # Neither a channel and itself, nor two of different animals, have a lateral connection.
    animal_of = pd.Series(result.arrays.get("channel_animals", np.zeros(len(channels))), channels)
    animals = animal_of[rows.iloc[:, 0]].to_numpy()
    W[np.eye(len(W), dtype=bool) | (animals != animals[:, None])] = np.nan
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
        "Each column's channel acts on each row's: blue inhibits, and red excites. Grey marks "
        "a channel with itself, or with one of another animal. No interval is drawn."
        + axes.subset(count, len(channels), "channels, those with the largest weights")
    ), (side + 1.2, side + 0.4)


def circuit_maps(result: Record, ax: Any, circuits: Mapping[str, Circuit]) -> Drawn:
    """Circuits side by side without their diagonals. Two are followed by their difference."""
    channels = result.arrays["channels"].tolist()
    shown, caption = np.arange(len(channels)), "Diagonals are left out."
    if len(channels) > _MOST_IN_MAP:
        first = next(iter(circuits.values())).modes[0]
        first = result.findings.tables.get("modes_over_channels", {}).get("mode_1", first)
        shown = axes.spread_over(np.asarray(first), result.config["report"]["max_channels"])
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
    lambda r: "rotation_share" in r.metrics and r.arrays["z_weights"].any(),
)
def stretch_and_rotation(result: Record, ax: Any) -> Drawn:
    circuit = stored_circuit(result.arrays)
    parts = circuit and polar_split(circuit)
    assert circuit and parts
    circuits = {"Z = Q·S": circuit, "The stretch, S": parts[1], "The rotation, Q": parts[0]}
    caption, size = circuit_maps(result, ax, circuits)
    return f"Similarity shows the stretch, and nothing of the rotation. {caption}", size
