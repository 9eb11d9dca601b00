"""Any circuit as tables by channel name: who is turned up or down, and who inhibits whom."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from connfit._arrays import Array, Index
from connfit._checks import check_count
from connfit.circuit.factored import offdiagonal_product
from connfit.circuit.lateral import entries, lateral_weights, strongest_pairs_within
from connfit.errors import ConnfitWarning, InputError
from connfit.findings import Findings
from connfit.solvers.circuit import Circuit

# A circuit is nearly singular if it passes some pattern this many times less than another.
_NEARLY_SINGULAR = 20


@dataclass(frozen=True, eq=False)
class Readout:
    """A circuit Z and its lateral weights W = Z⁻¹ − I, in which a positive weight inhibits.

    Attributes:
        gains: a row per ``channel``. ``gain`` is Z's own diagonal: how much of the channel's
            input reaches its own output. It means the same in every model. ``self_weight`` is
            W's diagonal.
        lateral_weights: W. The first column, ``to``, names the channel that receives, and each
            other column is named after the channel that sends.
        strongest_pairs: ``kind`` (inhibitory or excitatory), ``from``, ``to`` and ``weight``.
        notes: what a reader of the tables must know.

    A singular Z has no W. Its ``self_weight`` is then NaN, and the last two tables have no rows.
    """

    gains: pd.DataFrame
    lateral_weights: pd.DataFrame
    strongest_pairs: pd.DataFrame
    notes: list[str]

    def findings(self, beside_modes: Array) -> Findings:
        """``beside_modes`` is D: what the explained modes leave of each gain."""
        tables = {
            "gains": self.gains.assign(gain_beside_modes=beside_modes),
            "lateral_weights": self.lateral_weights,
            "strongest_pairs": self.strongest_pairs,
        }
        return Findings(tables=tables, arrays={"readout_notes": np.array(self.notes, dtype=str)})

    @classmethod
    def of(cls, found: Findings) -> Self | None:
        if "gains" not in found.tables:
            return None
        no_pairs = pd.DataFrame(columns=["kind", "from", "to", "weight"])
        return cls(
            found.tables["gains"].drop(columns="gain_beside_modes"),
            found.tables.get("lateral_weights", pd.DataFrame(columns=["to"])).copy(),
            found.tables.get("strongest_pairs", no_pairs).copy(),
            found.arrays["readout_notes"].tolist(),
        )


def read_circuit(
    circuit: Circuit,
    channels: Sequence[str],
    max_channels: int = 200,
    n_pairs: int = 20,
    resamples: Sequence[Circuit] = (),
    animals: Sequence[str] | None = None,
) -> Readout:
    """Tabulate a circuit's gains and lateral weights.

    Args:
        channels: the name of each channel.
        max_channels: the most channels in the square table. Those with the largest sum of
            squared weights to and from other channels are kept.
        n_pairs: how many pairs of each kind to list. They are the strongest of all channels.
        resamples: the circuit refitted on random halves of the stimuli; 50 are enough. They add
            the 95% intervals ``gain_low``, ``gain_high``, ``weight_low`` and ``weight_high``.
        animals: each channel's animal. Only pairs within one are listed.

    An interval covers the gain or weight of the average fit, over new draws of as many stimuli.
    That is not the true circuit's value, since λ pulls every fit toward the identity.
    It is centred on the full fit, and its width comes from the s.d. of the refits, scaled up by
    as much as they are weaker than the full fit. The listed pairs were picked for being extreme,
    so their intervals are widened further, to keep 95% of the listed ones right on average.
    With few stimuli the intervals err on the wide side.
    """
    check_count("max_channels", max_channels, 1)
    check_count("n_pairs", n_pairs, 1)
    n = len(circuit.base)
    if len(channels) != n or any(len(refit.base) != n for refit in resamples):
        raise InputError(
            f"The circuit has {n} channels, and the {len(channels)} names or the refitted circuits "
            "do not match them. Give a name for each channel, and refit on the same channels."
        )
    if len(resamples) == 1:
        raise InputError("One refit gives no interval. Ask for at least 2; 50 are enough.")
    names = np.array(list(channels), dtype=object)
    W = lateral_weights(_symmetric_if_so(circuit))
    groups = np.unique(animals or [""] * n, return_inverse=True)[1]
    if W is None:
        shown = to = source = np.empty(0, dtype=np.intp)
        self_weights, square, weights = np.full(n, np.nan), np.empty((0, 0)), np.empty(0)
    else:
        shown = _most_connected(W, max_channels)
        to, source = strongest_pairs_within(W, groups, n_pairs)
        _warn_if_nearly_singular(circuit, W)
        self_weights, square, weights = W.diagonal(), W.dense(shown), entries(W, to, source)
    notes = _notes(W, len(shown), len(weights))
    if groups.any() and len(weights):
        notes.append(
            "Channels of different animals cannot be wired together, so only pairs within an "
            "animal are listed. The table of lateral weights also holds the fit's other entries."
        )

    gains = pd.DataFrame(
        {"channel": names, "gain": circuit.diagonal(), "self_weight": self_weights}
    )
    table = pd.DataFrame(square, columns=names[shown])
    table.insert(0, "to", names[shown], allow_duplicates=True)
    kinds = np.where(weights > 0, "inhibitory", "excitatory")
    pairs = pd.DataFrame({"kind": kinds, "from": names[source], "to": names[to], "weight": weights})

    if len(resamples):
        boost = _boost(circuit, resamples)
        margin = boost * _gain_margin(resamples)
        gains["gain_low"], gains["gain_high"] = gains["gain"] - margin, gains["gain"] + margin
        margin = np.empty(0)
        if W is not None and len(weights):
            margin = boost * _weight_margin(W, to, source, resamples, np.bincount(groups))
        pairs["weight_low"], pairs["weight_high"] = weights - margin, weights + margin
        if np.isnan(margin).any():
            notes.append("The weights have no intervals, because too many refits are singular.")
        notes.append(
            f"The 95% intervals come from {len(resamples)} refits on half of the stimuli. They "
            "show how far the fit would move with other stimuli. They do not allow for its pull "
            "toward the identity, so the true values may lie outside them."
        )
    return Readout(gains, table, pairs, notes)


def _notes(W: Circuit | None, n_shown: int, n_listed: int) -> list[str]:
    if W is None:
        return [
            "The circuit is singular: it silences some pattern of input completely, which no "
            "finite lateral weights can do. Only its gains are given."
        ]
    notes = []
    if not n_listed:
        notes.append("The circuit is diagonal: no channel acts on another, so no pair is listed.")
    elif W.symmetric:
        notes.append("The circuit is symmetric, so each listed weight holds in both directions.")
    if n_shown < len(W.base):
        notes.append(
            f"The table of lateral weights holds only the {n_shown:,} of {len(W.base):,} channels "
            "with the largest weights. The gains and the strongest pairs cover all channels."
        )
    return notes


def _warn_if_nearly_singular(Z: Circuit, W: Circuit) -> None:
    """W's largest term is about 1 over the gain of the pattern that Z passes least."""
    largest = np.abs(W.weights).max(initial=0)
    size = max(np.abs(Z.diagonal()).max(), np.abs(Z.weights).max(initial=0))
    if largest * size > _NEARLY_SINGULAR:
        warnings.warn(
            f"The circuit is nearly singular: it passes some pattern of input about "
            f"{largest * size:.0f} times less than another. The lateral weights invert the "
            "circuit, so that pattern dominates them, and slightly different data could change "
            "their size and sign. Rely on the gains, or fit with a larger λ.",
            ConnfitWarning,
            stacklevel=3,
        )


def _symmetric_if_so(circuit: Circuit) -> Circuit:
    """A circuit with sources may still be symmetric, but for its solver's rounding."""
    symmetric, rest = circuit.symmetric_part()
    return symmetric if rest <= 1e-14 * np.sum(symmetric.weights**2) else circuit


def _most_connected(W: Circuit, count: int) -> Index:
    """The channels with the largest weights, in their own order. Self-weights settle ties."""
    strength = W.weights**2 @ (W.modes**2 + W.right**2) - 2 * W.mode_diagonal() ** 2
    return np.sort(np.lexsort((-np.abs(W.diagonal()), -strength))[:count])


def _gain_margin(resamples: Sequence[Circuit]) -> Array:
    """Half the width of each interval. Halves of a sample vary as new samples would."""
    spread = np.std([refit.diagonal() for refit in resamples], axis=0, ddof=1)
    return stdtrit(len(resamples) - 1, 0.975) * spread


def _weight_margin(
    W: Circuit, to: Index, source: Index, resamples: Sequence[Circuit], sizes: Index
) -> Array:
    """The same for the listed weights; NaN if more than a fifth of the refits are singular.

    A refit that is singular, or nearly so, has enormous weights. So the s.d. is taken from the
    range that holds four fifths of the refits.
    """
    inverted = (lateral_weights(refit) for refit in resamples)
    refits = np.array([entries(each, to, source) for each in inverted if each is not None])
    inside = int(np.ceil(0.8 * len(resamples)))
    if len(refits) < inside:
        return np.full(len(to), np.nan)
    spread = np.sort(np.abs(refits - np.median(refits, axis=0)), axis=0)[inside - 1] / ndtri(0.9)
    # This is Benjamini and Yekutieli's rule for intervals on selected values.
    miss = 0.05 * len(to) / (sizes @ (sizes - 1) / (2 if W.symmetric else 1))
    return -stdtrit(len(resamples) - 1, miss / 2) * spread


def _boost(circuit: Circuit, resamples: Sequence[Circuit]) -> float:
    """How many times stronger the full fit's pattern is than it is in the refits.

    Where the data outweigh λ, a fit is like a mean over stimuli, and this is 1. Where they do
    not, a fit is like a sum over stimuli or over their pairs, which a half shrinks by 2 or by 4,
    and its variation with it.
    """
    pattern = circuit.diagonal() - circuit.diagonal().mean()

    def overlap(other: Circuit) -> float:
        return offdiagonal_product(circuit, other) + float(pattern @ other.diagonal())

    if not (whole := overlap(circuit)) > 0:
        return 1.0
    return float(1 / np.clip(np.mean([overlap(refit) for refit in resamples]) / whole, 0.25, 1))
