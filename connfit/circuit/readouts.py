"""Any circuit as tables by channel name: who is turned up or down, and who inhibits whom.

A recurrent layer y = x − W y settles at y = Z x, where W = Z⁻¹ − I. So W[i, j] is the weight from
channel j onto channel i, and a positive weight inhibits. Nothing here builds an N × N array.
"""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from connfit._arrays import Array, Index
from connfit._checks import check_count
from connfit.circuit.factored import among, entries, offdiagonal_product
from connfit.errors import ConnfitWarning, InputError
from connfit.findings import Findings
from connfit.solvers.circuit import Circuit, circuit_in

# A circuit is singular if it passes some pattern by less than this share of another,
_SINGULAR = 1e-10
# and nearly singular if it passes one this many times less than another.
_NEARLY_SINGULAR = 20
# The search for the strongest pairs takes this many channels at a time.
_TILE = 512


def read_circuit(
    circuit: Circuit,
    channels: Sequence[str],
    max_channels: int = 200,
    n_pairs: int = 20,
    resamples: Sequence[Circuit] = (),
    animals: Sequence[str] | None = None,
) -> Findings:
    """Tabulate a circuit's gains and lateral weights.

    Args:
        channels: the name of each channel.
        max_channels: the most channels in the square table. Those with the largest sum of
            squared weights to and from other channels are kept.
        n_pairs: how many pairs of each kind to list. They are the strongest of all channels.
        resamples: the circuit refitted on random halves of the stimuli; 50 are enough. They add
            the 95% intervals ``gain_low``, ``gain_high``, ``weight_low`` and ``weight_high``.
        animals: each channel's animal. Only pairs within one are listed.

    Returns:
        Three tables, and the array ``readout_notes`` of what their reader must know. A singular Z
        has no W, so it has only the first table.

        - ``gains``: a row per ``channel``. ``gain`` is Z's own diagonal: how much of the channel's
          input reaches its own output. ``self_weight`` is W's diagonal.
        - ``lateral_weights``: W. The first column, ``to``, names the channel that receives, and
          each other column is named after the channel that sends.
        - ``strongest_pairs``: ``kind`` (inhibitory or excitatory), ``from``, ``to``, ``weight``.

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
    groups = np.unique(animals or [""] * n, return_inverse=True)[1]
    W = lateral_weights(_symmetric_if_so(circuit))
    gains = pd.DataFrame({"channel": names, "gain": circuit.diagonal(), "self_weight": np.nan})
    tables, notes = {"gains": gains}, []
    boost = _boost(circuit, resamples) if len(resamples) else 1.0
    if len(resamples):
        margin = boost * _gain_margin(resamples)
        gains["gain_low"], gains["gain_high"] = gains["gain"] - margin, gains["gain"] + margin

    if W is None:
        notes.append(
            "The circuit is singular: it silences some pattern of input completely, which no "
            "finite lateral weights can do. Only its gains are given."
        )
    else:
        _warn_if_nearly_singular(circuit, W)
        gains["self_weight"] = W.diagonal()
        shown = _most_connected(W, max_channels)
        square = pd.DataFrame(W.dense(shown), columns=names[shown])
        square.insert(0, "to", names[shown], allow_duplicates=True)
        to, source = _strongest_pairs_within(W, groups, n_pairs)
        weights = entries(W, to, source)
        kinds = np.where(weights > 0, "inhibitory", "excitatory")
        pairs = pd.DataFrame(
            {"kind": kinds, "from": names[source], "to": names[to], "weight": weights}
        )
        tables |= {"lateral_weights": square, "strongest_pairs": pairs}
        notes += _notes_on_weights(W, len(shown), len(pairs), several_animals=bool(groups.any()))
        if len(resamples) and len(pairs):
            margin = boost * _weight_margin(W, to, source, resamples, np.bincount(groups))
            pairs["weight_low"], pairs["weight_high"] = weights - margin, weights + margin
            if np.isnan(margin).any():
                notes.append("The weights have no intervals, because too many refits are singular.")

    if len(resamples):
        notes.append(
            f"The 95% intervals come from {len(resamples)} refits on half of the stimuli. They "
            "show how far the fit would move with other stimuli. They do not allow for its pull "
            "toward the identity, so the true values may lie outside them."
        )
    return Findings(tables=tables, arrays={"readout_notes": np.array(notes, dtype=str)})


def _notes_on_weights(W: Circuit, n_shown: int, n_listed: int, several_animals: bool) -> list[str]:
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
    if several_animals and n_listed:
        notes.append(
            "Channels of different animals cannot be wired together, so only pairs within an "
            "animal are listed. The table of lateral weights also holds the fit's other entries."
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
    refits = np.array([entries(refit, to, source) for refit in inverted if refit is not None])
    inside = int(np.ceil(0.8 * len(resamples)))
    if len(refits) < inside:
        return np.full(len(to), np.nan)
    spread = np.sort(np.abs(refits - np.median(refits, axis=0)), axis=0)[inside - 1] / ndtri(0.9)
    # This is Benjamini and Yekutieli's rule for intervals on selected values.
    n_candidates = float(sizes @ (sizes - 1))
    if W.symmetric:
        n_candidates /= 2
    miss = 0.05 * len(to) / n_candidates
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

    whole = overlap(circuit)
    if not whole > 0:
        return 1.0
    return float(1 / np.clip(np.mean([overlap(refit) for refit in resamples]) / whole, 0.25, 1))


def lateral_weights(circuit: Circuit) -> Circuit | None:
    """W = Z⁻¹ − I, or None if Z is singular: its gains span more than ten orders of magnitude.

    W's modes are orthonormal, and so are its sources.
    """
    circuit = _orthonormal(circuit, np.diag(circuit.weights))
    size = max(np.abs(circuit.base).max(), np.abs(circuit.weights).max(initial=0))
    circuit = _without_small_base(circuit, size)
    base, weights = circuit.base, circuit.weights
    if not np.abs(base).min() > _SINGULAR * size:
        return None
    # This is the Woodbury identity.
    modes = circuit.modes / base
    sources = None if circuit.sources is None else circuit.sources / base
    coupling = np.eye(len(weights)) + weights[:, None] * (circuit.right @ modes.T)
    try:
        core = np.asarray(np.linalg.solve(coupling, np.diag(-weights)), dtype=float)
    except np.linalg.LinAlgError:
        return None
    W = _orthonormal(Circuit(1 / base - 1, weights, modes, sources), core)
    return W if np.abs(W.weights).max(initial=0) * size < 1 / _SINGULAR else None


def _orthonormal(circuit: Circuit, core: Array) -> Circuit:
    """The circuit with ``core`` in place of diag(weights), rewritten with orthonormal factors."""
    if not len(core):
        return Circuit(circuit.base, circuit.weights, circuit.modes)
    left, to_left = np.linalg.qr(circuit.modes.T)
    if circuit.sources is None:
        return circuit_in(left.T, circuit.base, to_left @ core @ to_left.T, symmetric=True)
    right, to_right = np.linalg.qr(circuit.sources.T)
    turn_left, weights, turn_right = np.linalg.svd(to_left @ core @ to_right.T)
    return Circuit(circuit.base, weights, turn_left.T @ left.T, turn_right @ right.T)


def _without_small_base(circuit: Circuit, size: float) -> Circuit:
    """The same matrix, with the entries of its base that are too small to divide by raised.

    One more rank-1 term takes each raise back. With k terms, only the k smallest entries need
    this, since Z has a gain that is as small as the next one.
    """
    smallest = np.argsort(np.abs(circuit.base))[: len(circuit.weights)]
    small = smallest[np.abs(circuit.base[smallest]) < 1e-3 * size]
    if not len(small):
        return circuit
    base, units = circuit.base.copy(), np.zeros((len(small), len(circuit.base)))
    base[small], units[np.arange(len(small)), small] = size, 1
    return Circuit(
        base,
        np.concatenate([circuit.weights, circuit.base[small] - size]),
        np.vstack([circuit.modes, units]),
        None if circuit.sources is None else np.vstack([circuit.sources, units]),
    )


def _strongest_pairs(W: Circuit, count: int) -> tuple[Index, Index]:
    """The rows and columns of the extreme entries of ``lateral_weights``, off the diagonal.

    Up to ``count`` positive entries come first, and then as many negative ones, each kind from
    its strongest down. A symmetric W gives each pair once. The search is exact. An entry is at
    most the product of its row's and its column's length in the factors, so the search takes the
    channels in order of that length, a tile at a time, until no entry can make the list.
    """
    roots = np.sqrt(np.abs(W.weights))
    left, row_order, row_lengths = _longest_first(W.modes.T * (roots * np.sign(W.weights)))
    right, column_order, column_lengths = _longest_first(W.right.T * roots)
    rounding = 1e-12 * (1 + np.abs(W.weights).max(initial=0))
    positive, negative = _Leaders(count, rounding), _Leaders(count, rounding)
    for i in range(0, len(left), _TILE):
        for j in range(i if W.symmetric else 0, len(right), _TILE):
            if row_lengths[i] * column_lengths[j] <= min(positive.bar, negative.bar):
                break
            tile = left[i : i + _TILE] @ right[j : j + _TILE].T
            rows, columns = row_order[i : i + _TILE], column_order[j : j + _TILE]
            if not W.symmetric:
                _, in_rows, in_columns = np.intersect1d(rows, columns, True, return_indices=True)
                tile[in_rows, in_columns] = 0
            elif i == j:
                tile = np.triu(tile, 1)
            if tile.max() > positive.bar:
                positive.add(tile, rows, columns)
            if -tile.min() > negative.bar:
                negative.add(-tile, rows, columns)
    pairs = np.vstack([positive.pairs, negative.pairs])
    if W.symmetric:
        pairs = np.sort(pairs, axis=1)[:, ::-1]
    return pairs[:, 0], pairs[:, 1]


def _strongest_pairs_within(W: Circuit, groups: Index, count: int) -> tuple[Index, Index]:
    """``_strongest_pairs``, among the pairs whose channels have the same number in ``groups``."""
    by_group = []
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        by_group.append(members[np.array(_strongest_pairs(among(W, members), count))])
    to, source = np.hstack(by_group)
    weights = entries(W, to, source)
    order = np.argsort(-np.abs(weights), kind="stable")
    positive, negative = order[weights[order] > 0], order[weights[order] < 0]
    kept = np.concatenate([positive[:count], negative[:count]])
    return to[kept], source[kept]


def _longest_first(vectors: Array) -> tuple[Array, Index, Array]:
    lengths = np.linalg.norm(vectors, axis=1)
    order = np.argsort(-lengths, kind="stable")
    return vectors[order], order, lengths[order]


class _Leaders:
    """The largest values seen so far, and the ``bar`` that another must pass to join them."""

    def __init__(self, count: int, bar: float) -> None:
        self.count, self.bar = count, bar
        self.values: Array = np.empty(0)
        self.pairs: Index = np.empty((0, 2), dtype=np.intp)

    def add(self, tile: Array, rows: Index, columns: Index) -> None:
        i, j = np.nonzero(tile > self.bar)
        values = np.concatenate([self.values, tile[i, j]])
        pairs = np.vstack([self.pairs, np.column_stack([rows[i], columns[j]])])
        best = np.argsort(-values, kind="stable")[: self.count]
        self.values, self.pairs = values[best], pairs[best]
        if len(best) == self.count:
            self.bar = float(self.values[-1])
