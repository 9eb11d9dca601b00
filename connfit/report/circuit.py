"""The fitted circuit, channel by channel: its gains, its lateral weights and its rotation."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit.circuit.factored import stored_circuit
from connfit.report import axes, wording
from connfit.report.axes import BLUE, GREY, LIGHT_BLUE, NARROW, ORANGE, WIDE
from connfit.report.contents import (
    Axes,
    Block,
    Drawn,
    Facts,
    aside,
    figures,
    has,
    heading,
    plot,
    section,
    table,
    text,
)
from connfit.report.names import labels
from connfit.report.wording import about, estimate, number, numbers, spans
from connfit.solvers.circuit import Circuit, polar_split

_LISTED = 5
# How many channels the map of weights picks out, and how many a map of Z can name.
_MOST_CONNECTED, _MOST_NAMED_IN_MAP = 16, 20
_NO_INTERVALS = "They have no intervals; uncertainty.stability=50 gives them."


@section(70, "Gains", "How much of each channel does the model pass on?")
def gains(facts: Facts) -> Iterator[Block]:
    if "gains" not in facts.tables:
        return
    rows = _sorted_gains(facts)
    yield wording.caveat_block(facts)
    yield text(
        "A gain is the factor by which a response is scaled. A channel's gain says how much of the "
        "channel's input reaches its own output, and is its entry on the diagonal of Z.",
        _units_of_gains(facts),
    )
    yield text(extreme_gains(facts), id="effect")
    if _range_of(rows, "channel"):
        if len(rows) <= 2 * _LISTED + 1:
            yield _gain_table("Channel, lowest gain first", rows)
        else:
            yield _gain_table("Lowest gains", rows[:_LISTED])
            yield _gain_table("Highest gains", rows[::-1][:_LISTED])
    yield text(_stimulus_gains(facts), id="stimulus_gains")


def extreme_gains(facts: Facts) -> str:
    """A sentence on the lowest and the highest gain."""
    rows = _sorted_gains(facts)
    if ends := _range_of(rows, "channel"):
        sentence = f"The channels' gains run {ends}."
    else:
        sentence = f"The channels' gains are all {estimate(dict(rows.iloc[0]), 'gain')}."
    return sentence if "gain_low" in rows else f"{sentence} {_NO_INTERVALS}"


def _sorted_gains(facts: Facts) -> pd.DataFrame:
    return facts.tables["gains"].sort_values("gain", kind="stable")


def _units_of_gains(facts: Facts) -> str:
    if "adjust_gain" in facts.metrics:
        return (
            "Preprocessing rescaled the input, and evened out its strong and weak stimuli, before "
            "Z acted on it. So gains are relative: compare channels with each other, and do not "
            "read 1 as unchanged in the recorded units."
        )
    preprocess = facts.config.get("preprocess", {})
    if not preprocess.get("rms", True) and preprocess.get("scale", "none") == "none":
        return "A channel with a gain of 1 passes unchanged."
    return (
        "Preprocessing rescaled the layers, so gains are relative: compare channels with each "
        "other, and do not read 1 as unchanged in the recorded units."
    )


def _range_of(rows: pd.DataFrame, kind: str) -> str:
    """The lowest and the highest of some sorted gains, or nothing if they look equal.

    ``kind`` is the column of names: ``channel`` or ``stimulus``.
    """

    def named(row: Mapping[str, str]) -> str:
        return f"{estimate(row, 'gain')} for {wording.as_name(row[kind], kind)}"

    lowest, highest = dict(rows.iloc[0]), dict(rows.iloc[-1])
    if number(lowest["gain"]) == number(highest["gain"]):
        return ""
    return f"from {named(lowest)} to {named(highest)}"


def _gain_table(title: str, rows: pd.DataFrame) -> Block:
    return table({title: rows["channel"], **_with_intervals(rows, "gain", ".3f")})


def _with_intervals(rows: pd.DataFrame, name: str, form: str) -> dict[str, list[str]]:
    columns = {name.capitalize(): numbers(rows[name], form)}
    if f"{name}_low" in rows:
        columns["95% interval"] = spans(rows[f"{name}_low"], rows[f"{name}_high"], form)
    return columns


def _stimulus_gains(facts: Facts) -> str:
    # The gains that earlier runs stored can include the model's compression of strong inputs.
    if "stimulus_gains" not in facts.tables or wording.outcome_of(facts) == "earlier":
        return ""
    rows = facts.tables["stimulus_gains"].assign(stimulus=facts.stimuli)
    rows = rows.dropna(subset="gain").sort_values("gain", kind="stable")
    if rows.empty or not (ends := _range_of(rows, "stimulus")):
        return ""
    return (
        "A stimulus's gain is the factor by which Z scales its whole pattern of input, so it does "
        f"not depend on how strong that input is. These run {ends}. They have no intervals; to "
        "see how far they move, repeat the run on part of the stimuli."
    )


@section(80, "Weights", "Which channel acts on which, in the model?")
def weights(facts: Facts) -> Iterator[Block]:
    if "gains" not in facts.tables:
        return
    if "strongest_pairs" in facts.tables:
        pairs = facts.tables["strongest_pairs"]
        yield wording.caveat_block(facts)
        yield text(
            "The lateral weights, W = Z⁻¹ − I, are the connections between channels with which a "
            "recurrent layer would act as Z does. A positive weight inhibits, and a negative one "
            "excites. They are effective connections, not synapses.",
            "" if "weight_low" in pairs else _NO_INTERVALS,
        )
        for kind, rows in pairs.groupby("kind", sort=False):
            strongest = rows[:_LISTED]
            names = {f"Strongest {kind} pairs": wording.pair_names(facts, strongest)}
            yield table(names | _with_intervals(strongest, "weight", "+.2g"))
    yield aside(*facts.arrays["readout_notes"])
    yield from figures("lateral_weights")
    if "rotation_share" in facts.metrics:
        yield heading("The stretch and the rotation")
        yield text(
            "Any circuit is a stretch S followed by a rotation Q. Similarity, and so the verdict, "
            f"depends on the stretch alone: it cannot see {facts.metrics['rotation_share']:.0%} of "
            "this circuit's change from the identity. Noise in the fit counts toward that share, "
            "so it is no test that the real circuit rotates.",
            about(
                facts,
                "Off the diagonal, a circuit fitted to the similarities alone has a correlation of "
                "{stretch_corr} with the stretch, and of {circuit_corr} with the whole circuit.",
            ),
        )
        yield from figures("stretch_and_rotation")


def extreme_weights(facts: Facts) -> str:
    """A sentence on the most inhibitory and the most excitatory pair, if Z has lateral weights."""
    if "strongest_pairs" not in facts.tables:
        return ""
    pairs = facts.tables["strongest_pairs"].drop_duplicates("kind")
    sentences = [
        f"The most {pair['kind']} pair is {name}, at {estimate(pair, 'weight', '+.2g')}."
        for pair, name in zip(
            pairs.to_dict("records"), wording.pair_names(facts, pairs), strict=True
        )
    ]
    if "weight_low" not in pairs or pairs["weight_low"].isna().all():
        sentences.append("They have no intervals.")
    return " ".join(sentences)


@plot("The sorted diagonal", has("gains"))
def sorted_diagonal(facts: Facts, ax: Axes) -> Drawn:
    rows = _sorted_gains(facts)
    has_modes = not np.allclose(rows["gain"], rows["gain_beside_modes"])
    if len(rows) <= axes.MOST_NAMES:
        caption, height = _gains_by_name(facts, ax, rows, has_modes)
    else:
        caption, height = _gains_by_rank(ax, rows, has_modes), 3.0
    ax.axhline(1, color=GREY, lw=0.8, ls="--")
    ax.set_ylabel("gain")
    axes.legend_above(ax)
    return Drawn(f"{caption} The dashed line is the identity.", NARROW, height)


def _gains_by_name(
    facts: Facts, ax: Axes, rows: pd.DataFrame, has_modes: bool
) -> tuple[str, float]:
    """A dot for each channel. Returns the caption, and the height that the names need."""
    every = labels(facts.channels, "channel", 20)
    names, places = [every[i] for i in rows.index], np.arange(len(rows))
    caption = "A dot is a channel's gain, and the channels are sorted by it."
    ax.plot(places, rows["gain"], "o", ms=5, color=BLUE, label="diagonal of Z")
    if has_modes:
        ax.plot(places, rows["gain_beside_modes"], "x", color=ORANGE, label="D, without the modes")
        caption += " A cross is the same channel's entry in D."
    if "gain_low" in rows:
        ax.vlines(places, rows["gain_low"], rows["gain_high"], color=BLUE, lw=1)
        caption += " A vertical line is a gain's 95% interval."
    axes.name_axis(ax.xaxis, names)
    return caption, 2.6 + 0.06 * max(map(len, names))


def _gains_by_rank(ax: Axes, rows: pd.DataFrame, has_modes: bool) -> str:
    """Curves over all the channels. Returns the caption."""
    ranks = np.arange(1, len(rows) + 1)
    caption = "The thick curve is every channel's gain, from the lowest to the highest."
    if "gain_low" in rows:
        ax.fill_between(ranks, rows["gain_low"], rows["gain_high"], color="#e4e4e4", lw=0)
        caption += " The grey band holds their 95% intervals."
    ax.plot(ranks, rows["gain"], color=LIGHT_BLUE, lw=4.5, label="diagonal of Z")
    if has_modes:
        diagonal_term = np.sort(rows["gain_beside_modes"])
        ax.plot(ranks, diagonal_term, color=ORANGE, lw=1.2, label="D, without the modes")
        caption += " The thin one is D, in its own order."
    ax.set_xlabel("channel, by rank")
    return caption


@plot("Lateral weights", has("strongest_pairs"))
def lateral_weights(facts: Facts, ax: Axes) -> Drawn:
    rows, channels = facts.tables["lateral_weights"], facts.channels
    tabulated = rows.iloc[:, 0]
    W = rows.iloc[:, 1:].to_numpy(dtype=float, copy=True)
    # Neither a channel and itself, nor two of different animals, have a lateral connection.
    animal_of = pd.Series(facts.arrays.get("channel_animals", np.zeros(len(channels))), channels)
    animals = animal_of[tabulated].to_numpy()
    W[animals != animals[:, None]] = np.nan
    np.fill_diagonal(W, np.nan)

    count = len(W) if len(W) <= axes.MOST_NAMES else _MOST_CONNECTED
    strength = np.nansum(W**2 + W.T**2, axis=1)
    kept = np.sort(np.argsort(-strength, kind="stable")[:count])
    W = W[np.ix_(kept, kept)]
    label_of = dict(zip(channels, labels(channels, "channel", 22), strict=True))
    names = [label_of[name] for name in tabulated.iloc[kept]]
    reach = np.abs(np.nan_to_num(W)).max() or 1.0
    axes.maps(ax, {"": W}, "← excites      weight      inhibits →", -reach, reach, "RdBu")
    axes.name_axis(ax.xaxis, names)
    axes.name_axis(ax.yaxis, names)
    ax.set(xlabel="from", ylabel="to")
    caption = (
        "Each column's channel acts on each row's: blue inhibits, and red excites. Grey marks "
        "a channel with itself, or with one of another animal. No interval is drawn."
    )
    caption += axes.subset(count, len(channels), "channels: those with the largest weights")
    side = max(2.8, 0.14 * len(names)) + 0.07 * max(map(len, names))
    return Drawn(caption, side + 1.2, side + 0.4)


def has_lateral_terms(facts: Facts) -> bool:
    """Whether the run has a Z, and that has entries off its diagonal."""
    return "z_weights" in facts.arrays and bool(facts.arrays["z_weights"].any())


def offdiagonal_maps(
    facts: Facts, ax: Axes, circuits: Mapping[str, Circuit], with_difference: bool = False
) -> Drawn:
    """Titled circuits side by side, without their diagonals, on the first one's colour scale.

    Args:
        with_difference: whether to add a map of the first circuit minus the second.
    """
    channels = facts.channels
    shown, caption = np.arange(len(channels)), "Diagonals are left out."
    if len(channels) > _MOST_NAMED_IN_MAP:
        shown = axes.spread_over(_first_mode(facts), facts.max_channels)
        caption += " Channels are in the order of the model's first mode."
    matrices = {title: circuit.dense(shown) for title, circuit in circuits.items()}
    first, second, *_ = matrices.values()
    if with_difference:
        matrices["What is left"] = first - second
    reach = np.quantile(np.abs(first - np.diag(first.diagonal())), 0.995) or 1.0
    for matrix in matrices.values():
        np.fill_diagonal(matrix, np.nan)
    axes.maps(ax, matrices, "entry of the matrix", -reach, reach, "RdBu_r")
    ax.set(xlabel="from channel, in the order of the rows", ylabel="to channel", yticks=[])
    if len(channels) <= _MOST_NAMED_IN_MAP:
        axes.name_axis(ax.yaxis, labels(channels, "channel", 20), 7.5)
    return Drawn(caption + axes.subset(len(shown), len(channels), "channels"), WIDE, 3.2)


def _first_mode(facts: Facts) -> Array:
    if "modes_over_channels" in facts.tables:
        return facts.tables["modes_over_channels"]["mode_1"].to_numpy()
    return facts.arrays["z_modes"][0]


@plot(
    "The stretch and the rotation",
    lambda facts: "rotation_share" in facts.metrics and has_lateral_terms(facts),
)
def stretch_and_rotation(facts: Facts, ax: Axes) -> Drawn:
    circuit = stored_circuit(facts.arrays)
    assert circuit is not None
    parts = polar_split(circuit)
    assert parts is not None
    rotation, stretch = parts
    circuits = {"Z = Q·S": circuit, "The stretch, S": stretch, "The rotation, Q": rotation}
    drawn = offdiagonal_maps(facts, ax, circuits)
    caption = f"Similarity shows the stretch, and nothing of the rotation. {drawn.caption}"
    return drawn._replace(caption=caption)
