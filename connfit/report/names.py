"""Users' names for stimuli and channels, made to fit a sentence or an axis and to stay distinct."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from os.path import commonprefix

LONGEST = 28
# Matplotlib ships this font, and it has every symbol of the figures' own text.
FONT = "DejaVu Sans"
# Names in Chinese, Japanese or Korean are drawn in the first of these that is installed.
_FURTHER_FONTS = (
    "Noto Sans CJK JP",
    "Arial Unicode MS",
    "Hiragino Sans",
    "Microsoft YaHei",
    "Yu Gothic",
    "Malgun Gothic",
)


def short(names: Sequence[str], most: int = LONGEST) -> list[str]:
    """Each name in at most ``most`` characters, and no two alike.

    A long name loses its middle, since a concentration or a number is usually at its end. Names
    that are then alike keep the part in which they differ, or else get their place in the list.
    """
    shortened = [_without_middle(name, most) for name in names]
    head = most // 3
    for group in _alike(shortened):
        shared = commonprefix([names[i] for i in group])  # noqa: RUF071
        # The difference is shown from the start of its word, if that is near.
        start = max(shared.rfind(" ") + 1, len(shared) - head // 2)
        for i in group:
            if len(names[i]) > most and start > head:
                difference = _without_end(names[i][start:], most - head - 1)
                shortened[i] = f"{names[i][:head]}…{difference}"
    for group in _alike(shortened):
        for i in group:
            place = f" #{i + 1}"
            shortened[i] = _without_middle(shortened[i], most - len(place)) + place
    return shortened


def labels(names: Sequence[str], kind: str, most: int = LONGEST) -> list[str]:
    """Short and distinct names that a figure can draw.

    A name with a letter that the fonts lack is given by its place in the list, and by what can be
    drawn of it, as in ``#3 (10 µM)``. If nothing can be, it becomes ``stimulus #3``, where
    ``kind`` is the word in front.
    """
    return short([_drawable(name, kind, place) for place, name in enumerate(names, 1)], most)


@cache
def fonts() -> list[str]:
    """The figures' font, and those of the further ones that are installed."""
    from matplotlib.font_manager import get_font_names

    installed = get_font_names()
    return [FONT, *(font for font in _FURTHER_FONTS if font in installed)]


@cache
def _letters() -> frozenset[str]:
    from matplotlib.font_manager import findfont, get_font

    return frozenset(
        chr(code) for font in fonts() for code in get_font(findfont(font)).get_charmap()
    )


def _drawable(name: str, kind: str, place: int) -> str:
    if name.isascii() and name.isprintable():
        return name
    name = " ".join(name.split())
    kept = "".join(
        letter if letter.isprintable() and letter in _letters() else " " for letter in name
    )
    if kept == name:
        return name
    if kept.strip():
        return f"#{place} ({' '.join(kept.split())})"
    return f"{kind} #{place}"


def _without_middle(name: str, most: int) -> str:
    tail = 2 * most // 5
    return name if len(name) <= most else f"{name[: most - tail - 1]}…{name[-tail:]}"


def _without_end(name: str, most: int) -> str:
    return name if len(name) <= most else name[: most - 1] + "…"


def _alike(names: Sequence[str]) -> list[list[int]]:
    """The places of each name that occurs more than once."""
    places = defaultdict(list)
    for i, name in enumerate(names):
        places[name].append(i)
    return [group for group in places.values() if len(group) > 1]
