"""Signs that a column of numbers is not a channel."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from connfit._arrays import Array
from connfit.data.files.names import is_summary, suggests
from connfit.data.files.table import is_counter


def is_metadata_heading(name: str) -> bool:
    """The stricter test for a name among stimuli, which may be called anything."""
    one_word = name.isalpha() and suggests(name, "trial", "metadata", "label", "channel")
    return (
        one_word or name in ("x", "y", "z") or bool(re.fullmatch(r"(?i)\w+[ _](id|no|index)", name))
    )


def suspects(names: Sequence[str], values: Array) -> Iterator[tuple[str, str]]:
    """Each doubtful column of a rows × columns table, with the reason."""
    if not names:
        return
    shapes = Counter(re.sub(r"\d+", "0", name) for name in names)
    usual, count = shapes.most_common(1)[0]
    numbered = "0" in usual and count >= max(3, 0.7 * len(names))
    filled = np.nan_to_num(values, posinf=0, neginf=0)
    whole = (filled == np.round(filled)).all(axis=0)
    least, most = np.abs(filled).min(axis=0), np.abs(filled).max(axis=0)
    typical, mostly_fractions = np.median(most), whole.sum() <= max(1, 0.1 * len(names))
    for i, name in enumerate(names):
        plain = not any(map(str.isdigit, name)) or name.startswith("Unnamed")
        if is_summary(name) or (plain and suggests(name, "trial", "metadata", "label", "stimulus")):
            yield name, "its name"
        elif plain and numbered:
            yield name, "its name, which is unlike the others"
        elif len(values) > 3 and is_counter(values[:, i]):
            yield name, "its values, which count the rows"
        elif (
            plain
            and len(names) > 2
            and len(values) > 3
            and mostly_fractions
            and whole[i]
            and least[i] >= 1
        ):
            yield name, "its values, which alone are whole numbers"
        elif plain and len(names) > 2 and least[i] > 20 * typical > 0:
            yield name, "its values, which are far larger than the others"
