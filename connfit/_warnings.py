"""Gather a run's warnings, which every fold may repeat."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from sklearn.exceptions import ConvergenceWarning

from connfit.errors import ConnfitWarning

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?")
# Warnings that differ only in their numbers are listed one by one, up to this many.
_LISTED = 3


@contextmanager
def gathered_warnings() -> Iterator[list[str]]:
    """The list is filled at the end, and nothing is raised."""
    lines: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConnfitWarning)
        warnings.simplefilter("always", ConvergenceWarning)
        yield lines
    kinds: dict[str, list[str]] = {}
    for warning in caught:
        kinds.setdefault(_NUMBER.sub("#", str(warning.message)), []).append(str(warning.message))
    for texts in kinds.values():
        distinct = list(dict.fromkeys(texts))
        if len(distinct) > _LISTED:
            lines.append(_counted(texts[-1], len(texts)))
        else:
            lines += [_counted(text, texts.count(text)) for text in distinct]


def _counted(text: str, count: int) -> str:
    return text if count == 1 else f"{text} ({count} fits of this run gave such a warning.)"
