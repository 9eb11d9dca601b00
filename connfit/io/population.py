"""Several files, or several variables, as one layer."""

from collections.abc import Mapping, Sequence

import numpy as np

from connfit.data import names
from connfit.data.layer import Layer
from connfit.errors import InputError
from connfit.io.assembly import real_names
from connfit.io.matching import with_names, without_row_numbers
from connfit.io.options import check_size


def combined(layers: Mapping[str, Layer], match: str) -> Layer:
    """The parts' channels side by side, each part a group; or, for matrices, their repeats.

    A trial or a stimulus that one part lacks is NaN there.
    """
    parts = list(layers.values())
    if len(parts) == 1:
        return parts[0]
    parts = without_row_numbers(parts) if match == "auto" else parts
    stimuli, rows = _union(parts, match)
    whole = Layer(
        f"{parts[0].source} and {len(parts) - 1} more",
        _joined_values(parts, rows, len(stimuli or rows[0])),
        stimuli,
        oriented=all(part.oriented for part in parts),
        notes=[note for part in parts for note in part.notes],
        numbered=all(part.numbered for part in parts),
        warnings=[warning for part in parts for warning in part.warnings],
        kind=parts[0].kind,
    )
    for part, places in zip(parts, rows, strict=True):
        if part.stimulus_groups and stimuli:
            known = with_names(part, [stimuli[i] for i in places]).stimulus_groups or {}
            whole.stimulus_groups = known | (whole.stimulus_groups or {})
    if whole.is_matrix:
        return whole
    channels, whole.groups = [], []
    for label, part in zip(layers, parts, strict=True):
        n = part.values.shape[2]
        channels += [f"{label}/{name}" for name in part.channels or range(1, n + 1)]
        whole.groups += part.groups or [label] * n
    whole.channels = channels if any(part.channels for part in parts) else None
    own = [part.identities if part.groups else real_names(part.channels) for part in parts]
    whole.identities = [name for found in own for name in found or ()] if all(own) else None
    seen = [group for part in parts for group in set(part.groups or ())]
    if shared := [group for group in names.duplicates(seen) if names.are_serial([group])]:
        whole.warnings.append(
            f"{whole.source}: the animals {names.listed(sorted(shared))} occur in several files, "
            "and are taken to be the same in all. If they are not, give them different names."
        )
    return whole


def _joined_values(parts: Sequence[Layer], rows: list[list[int]], n_stimuli: int) -> np.ndarray:
    trials, _, channels = zip(*(part.values.shape for part in parts), strict=True)
    matrix = parts[0].is_matrix
    shape = (
        (sum(trials), n_stimuli, n_stimuli) if matrix else (max(trials), n_stimuli, sum(channels))
    )
    check_size("The population", np.prod(shape, dtype=float))
    values = np.full(shape, np.nan)
    for i, (part, places) in enumerate(zip(parts, rows, strict=True)):
        if matrix:
            values[sum(trials[:i]) : sum(trials[: i + 1]), np.c_[places], places] = part.values
        else:
            values[: trials[i], places, sum(channels[:i]) : sum(channels[: i + 1])] = part.values
    return values


def _union(parts: Sequence[Layer], match: str) -> tuple[list[str] | None, list[list[int]]]:
    """Every stimulus of any file, and the places of each file's stimuli among them."""
    if match == "position" or any(part.stimuli is None for part in parts):
        counts = [part.values.shape[1] for part in parts]
        if len(set(counts)) > 1 or (match != "position" and any(part.stimuli for part in parts)):
            raise InputError(
                f"{parts[0].source} and the files beside it have {', '.join(map(str, counts))} "
                "stimuli, and cannot be matched by name. Name the stimuli in all of them, or "
                "check the axes option."
            )
        return parts[0].stimuli, [list(range(count)) for count in counts]
    places: dict[str, int] = {}
    rows = []
    for part in parts:
        own = part.stimuli or []
        same = names.match(list(places), own) if match == "auto" else {}
        rows.append([places.setdefault(same.get(name, name), len(places)) for name in own])
    return list(places), rows
