"""Draw any name: in an installed font that has its letters, or else as a stand-in."""

import re
from collections.abc import Sequence
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from connfit.report.names import LONGEST, short

# Matplotlib ships this font, and it has every symbol of the figures' own text.
FONT = "DejaVu Sans"


def labels(names: Sequence[str], kind: str, most: int = LONGEST) -> list[str]:
    """Short and distinct labels that can be drawn.

    A name with a letter that no font has is given by its place in the list, and by what can be
    drawn of it, as in ``#3 (10 µM)``, or else ``stimulus #3``.
    """
    return short([_drawable(name, kind, i) for i, name in enumerate(names, 1)], most)


def _drawable(name: str, kind: str, place: int) -> str:
    if name.isascii() and name.isprintable():
        return name
    name = " ".join(name.split())
    kept = "".join(letter if _family(letter) else " " for letter in name)
    if kept == name:
        return name
    return f"#{place} ({' '.join(kept.split())})" if kept.strip() else f"{kind} #{place}"


def key_to(figure: Figure) -> str:
    """A sentence for the caption, if the figure gives any name by its number."""
    axes = (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis))
    texts = (tick.label1.get_text() for axis in axes for tick in axis.majorTicks)
    return (
        " A number after # is a name's place in the order read; the tables give the names in full."
        * any(re.search(r"(^| )#\d", text) for text in texts)
    )


def add_fallbacks(figure: Figure) -> None:
    """Give each text the further fonts that its letters need."""
    for text in figure.findobj(Text):
        if not (written := text.get_text()).isascii():
            others = {family for letter in written if (family := _family(letter))} - {FONT}
            text.set_fontfamily([FONT, *sorted(others)])


@cache
def _family(letter: str) -> str | None:
    if not letter.isprintable():
        return None
    if ord(letter) in _letters(_file_of(FONT)):
        return FONT
    for font in sorted(font_manager.fontManager.ttflist, key=lambda f: (f.weight != 400, f.name)):
        # The Last Resort font has every letter, as a box.
        usable = font.style == "normal" and "lastresort" not in font.name.lower().replace(" ", "")
        has_it = usable and ord(letter) in _letters(font.fname)
        if has_it and ord(letter) in _letters(_file_of(font.name)):
            return font.name
    return None


def _file_of(family: str) -> str:
    return font_manager.findfont(font_manager.FontProperties(family=[family]))


@cache
def _letters(file: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(file).get_charmap())
    except (OSError, RuntimeError):
        # Matplotlib's list of fonts can outlive a font.
        return frozenset()
