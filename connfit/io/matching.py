"""Which input stimulus is which output stimulus. In files, names and axes may be in doubt."""

import re
from collections.abc import Sequence
from dataclasses import replace

from connfit.data import names
from connfit.data.layer import Layer, align
from connfit.errors import InputError


def without_row_numbers(layers: Sequence[Layer]) -> list[Layer]:
    """The layers, without names that only number the rows and disagree with the other layers."""
    named = [layer for layer in layers if layer.stimuli]
    sets = [frozenset(map(names.unpadded, layer.stimuli or ())) for layer in named]
    real = [found for layer, found in zip(named, sets, strict=True) if not layer.numbered]
    numbers = [found for layer, found in zip(named, sets, strict=True) if layer.numbered]
    starts = {names.count_start(layer.stimuli) for layer in named}
    equally_long = len({len(found) for found in sets}) == 1
    shifted = {0, 1} <= starts and equally_long
    if len(set(sets)) < 2:
        return list(layers)
    if real and not shifted and all(a <= b or b <= a for a in real for b in numbers):
        return list(layers)
    if (real and shifted) or not equally_long:
        described = " and ".join(
            f"{layer.source} has {len(own)}, from {own[0]!r} to {own[-1]!r}"
            for layer in named[:4]
            if (own := layer.stimuli)
        )
        raise InputError(
            f"The stimuli are numbered differently: {described}. Row numbers are not names. Name "
            "the stimuli; or set data.match=position to pair the rows in order, or "
            "data.match=exact if equal numbers are the same stimulus."
        )
    return [
        replace(
            layer,
            stimuli=None,
            notes=[*layer.notes, f"{layer.source}: its row numbers were not taken for names."],
        )
        if layer.numbered
        else layer
        for layer in layers
    ]


def matched(first: Layer, second: Layer, match: str) -> tuple[list[Layer], list[str]]:
    """Both layers with the stimuli that they share, in one order and under one name; and notes."""
    if match == "auto":
        first, second = without_row_numbers([first, second])
    if match == "position" or not (first.stimuli and second.stimuli):
        _check_shapes(first, second)
        count = first.values.shape[1]
        stimuli = first.stimuli or second.stimuli or [str(i + 1) for i in range(count)]
        notes = [f"The {count} stimuli were matched by position, not by name."]
    else:
        notes = _check_orientation(first, second)
        remedy = "Name them alike, list other names in data.aliases, or set data.match=position."
        ours = first.stimuli
        first = first.with_stimuli(sorted(range(len(ours)), key=lambda i: names.natural(ours[i])))
        rows, others, losses = align(first, second, remedy, exact=match == "exact")
        if first.numbered and second.numbered:
            notes.append(
                f"The {len(rows)} stimuli have only row numbers, and were matched by position."
            )
        first, second = first.with_stimuli(rows), second.with_stimuli(others)
        stimuli, notes = first.stimuli or [], notes + losses
    return [with_names(layer, stimuli) for layer in (first, second)], notes


def with_names(layer: Layer, stimuli: list[str]) -> Layer:
    """The layer with other names for its stimuli."""
    groups = layer.stimulus_groups
    if groups:
        pairs = zip(layer.stimuli or groups, stimuli, strict=False)
        groups = {new: groups[old] for old, new in pairs}
    return replace(layer, stimuli=stimuli, stimulus_groups=groups)


def _turnings(first: Layer, second: Layer) -> dict[str, tuple[bool, bool]]:
    """The settings that would turn layers whose orientation is unsaid, and which each turns."""
    scopes = {"input_": (True, False), "output_": (False, True), "": (True, True)}
    return {
        f"data.{scope}options.axes=[channel,stimulus]": turned
        for scope, turned in scopes.items()
        if not ((turned[0] and first.oriented) or (turned[1] and second.oriented))
    }


def _check_orientation(first: Layer, second: Layer) -> list[str]:
    """Rows are stimuli, unless the names point the other way."""

    def count_shared(turned: tuple[bool, bool]) -> int:
        ours, theirs = (
            {names.unpadded(name.casefold()) for name in (x.channels if t else x.stimuli) or ()}
            for x, t in zip((first, second), turned, strict=True)
        )
        return 0 if all(turned) and _all_like(first.channels, "channel") else len(ours & theirs)

    turnings = _turnings(first, second)
    turn = max(turnings, key=lambda x: count_shared(turnings[x]), default=None)
    if not turn or count_shared(turnings[turn]) < 3 or _all_like(first.stimuli, "stimulus"):
        return []
    shared, count = count_shared((False, False)), count_shared(turnings[turn])
    doubtful = shared < 3 or _all_like(first.stimuli, "channel")
    if all(turnings[turn]):
        # Channels are usually numbered, and stimuli named and the same in both layers.
        (n, width), (m, other_width) = first.values.shape[1:], second.values.shape[1:]
        doubtful |= _stem(first.stimuli) not in (None, "s", "o") and _stem(first.channels) is None
        doubtful |= _all_like(first.channels, "stimulus")
        doubtful |= n != m and width == other_width == count > shared
    if doubtful:
        raise InputError(
            f"The orientation is ambiguous: {shared} row names of {first.source} and "
            f"{second.source} match, and {count} names match if stimuli are in columns. If they "
            f"are, set {turn}; if they are in rows, set data.options.axes=[stimulus,channel]."
        )
    return [f"Rows were read as stimuli, though {count} names would match with {turn}."]


def _all_like(labels: Sequence[str] | None, kind: str) -> bool:
    return all(names.suggests(label, kind) for label in labels or ["none"])


def _stem(labels: Sequence[str] | None) -> str | None:
    """What is left of names that differ only by their numbers."""
    stems = {re.sub(r"[\d\W_]", "", label).lower() for label in labels or ()}
    return stems.pop() if len(stems) == 1 else None


def _check_shapes(first: Layer, second: Layer) -> None:
    """Rows can be paired by position only if no other axes could be."""
    a, b = first.values.shape[1:], second.values.shape[1:]
    shapes = f"{first.source} is {a[0]} × {a[1]}, and {second.source} is {b[0]} × {b[1]}."
    hint = " or ".join(turn for turn, (i, j) in _turnings(first, second).items() if a[i] == b[j])
    if a[0] != b[0]:
        remedy = f"If stimuli are in columns, set {hint}." if hint else "Name the stimuli in both."
        raise InputError(
            f"The input has {a[0]} stimuli (rows) and the output has {b[0]}: {shapes} {remedy}"
        )
    if hint:
        raise InputError(
            f"The orientation is ambiguous: {shapes} If stimuli are in rows, set "
            f"data.options.axes=[stimulus,channel]; if in columns, {hint}."
        )
