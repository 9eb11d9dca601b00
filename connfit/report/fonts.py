"""Draw any name: in an installed font that has its letters, or else as a stand-in."""

from collections.abc import Sequence
from functools import cache
from typing import Any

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


def add_fallbacks(artist: Any) -> None:
    """Give each text in a figure, or in some axes, the further fonts that its letters need."""
    for text in artist.findobj(lambda part: hasattr(part, "set_fontfamily")):
        if not (written := text.get_text()).isascii():
            needed = {family for letter in written if (family := _family(letter))}
            text.set_fontfamily([*text.get_fontfamily(), *sorted(needed - {FONT})])


@cache
def _family(letter: str) -> str | None:
    from matplotlib.font_manager import FontProperties, fontManager

    if not letter.isprintable():
        return None
    fonts = sorted(fontManager.ttflist, key=lambda f: (f.name != FONT, f.weight != 400, f.name))
    for font in fonts:
        # The Last Resort font has every letter, as a box.
        usable = font.style == "normal" and "lastresort" not in font.name.lower().replace(" ", "")
        if usable and ord(letter) in _letters(font.fname):
            chosen = fontManager.findfont(FontProperties(family=[font.name]))
            if ord(letter) in _letters(chosen):
                return font.name
    return None


@cache
def _letters(file: str) -> frozenset[int]:
    from matplotlib.font_manager import get_font

    try:
        return frozenset(get_font(file).get_charmap())
    except (OSError, RuntimeError):
        # Matplotlib's list of fonts can outlive a font.
        return frozenset()
