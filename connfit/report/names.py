"""Names made short enough for an axis or a sentence, while they stay distinct."""

from collections.abc import Sequence
from os.path import commonprefix

LONGEST = 28


def short(names: Sequence[str], most: int = LONGEST) -> list[str]:
    """Each name in at most ``most`` characters, and no two alike.

    A long name loses its middle, since a concentration or a number is usually at its end. Names
    that are then alike keep the part in which they differ, or else get their place in the list.
    """
    labels = [_without_middle(name, most) for name in names]
    for group in _alike(labels):
        shared = commonprefix([names[i] for i in group])  # noqa: RUF071
        head = most // 3
        # The difference is shown from the start of its word, if that is near.
        start = max(shared.rfind(" ") + 1, len(shared) - head // 2, head)
        for i in group:
            if len(names[i]) > most and start > head:
                labels[i] = f"{names[i][:head]}…{_without_end(names[i][start:], most - head - 1)}"
    for i in (i for group in _alike(labels) for i in group):
        labels[i] = f"{_without_middle(labels[i], most - len(f' #{i + 1}'))} #{i + 1}"
    return labels


def _without_middle(name: str, most: int) -> str:
    tail = 2 * most // 5
    return name if len(name) <= most else f"{name[: most - tail - 1]}…{name[-tail:]}"


def _without_end(name: str, most: int) -> str:
    return name if len(name) <= most else name[: most - 1] + "…"


def _alike(labels: Sequence[str]) -> list[list[int]]:
    """The places of each label that occurs more than once."""
    if len(set(labels)) == len(labels):
        return []
    places: dict[str, list[int]] = {}
    for i, label in enumerate(labels):
        places.setdefault(label, []).append(i)
    return [group for group in places.values() if len(group) > 1]
