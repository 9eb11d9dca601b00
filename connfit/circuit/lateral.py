"""The lateral weights of a circuit, and the strongest of them, with no N × N array.

A recurrent layer y = x − W y settles at y = Z x, where W = Z⁻¹ − I. So W[i, j] is the weight from
channel j onto channel i, and a positive weight inhibits.
"""

import numpy as np
from numpy.typing import ArrayLike

from connfit._arrays import Array, Index
from connfit.solvers.circuit import Circuit, circuit_in

# A circuit whose weakest gain is below this share of its strongest counts as singular.
_SINGULAR = 1e-10
_TILE = 512


def entries(circuit: Circuit, rows: ArrayLike, columns: ArrayLike) -> Array:
    """The entries at (rows[0], columns[0]), (rows[1], columns[1]), and so on."""
    i, j = (np.asarray(index, dtype=np.intp) for index in (rows, columns))
    terms = np.einsum("k,k...,k...->...", circuit.weights, circuit.modes[:, i], circuit.right[:, j])
    n = len(circuit.base)
    return terms + np.where(i % n == j % n, circuit.base[i], 0.0)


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


def strongest_pairs(W: Circuit, count: int) -> tuple[Index, Index]:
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
    leaders = [_Leaders(count, rounding), _Leaders(count, rounding)]
    for i in range(0, len(left), _TILE):
        for j in range(i if W.symmetric else 0, len(right), _TILE):
            if row_lengths[i] * column_lengths[j] <= min(kind.bar for kind in leaders):
                break
            tile = left[i : i + _TILE] @ right[j : j + _TILE].T
            rows, columns = row_order[i : i + _TILE], column_order[j : j + _TILE]
            if not W.symmetric:
                tile[np.intersect1d(rows, columns, True, return_indices=True)[1:]] = 0
            elif i == j:
                tile = np.triu(tile, 1)
            if tile.max() > leaders[0].bar:
                leaders[0].add(tile, rows, columns)
            if -tile.min() > leaders[1].bar:
                leaders[1].add(-tile, rows, columns)
    pairs = np.vstack([kind.pairs for kind in leaders])
    if W.symmetric:
        pairs = np.sort(pairs, axis=1)[:, ::-1]
    return pairs[:, 0], pairs[:, 1]


def strongest_pairs_within(W: Circuit, groups: Index, count: int) -> tuple[Index, Index]:
    """``strongest_pairs``, among the pairs whose channels have the same number in ``groups``."""
    found = []
    for group in np.unique(groups):
        own = np.flatnonzero(groups == group)
        sources = None if W.symmetric else W.right[:, own]
        part = Circuit(W.base[own], W.weights, W.modes[:, own], sources)
        found.append(own[np.array(strongest_pairs(part, count))])
    to, source = np.hstack(found)
    weights = entries(W, to, source)
    order = np.argsort(-np.abs(weights), kind="stable")
    kept = np.concatenate([order[sign * weights[order] > 0][:count] for sign in (1, -1)])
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
