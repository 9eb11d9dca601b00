"""Do the work that runs share only once in a process.

The jobs of a sweep mostly have the same data, and so the same verdict. Jobs that differ only in
the number of modes to explain also have the same cross-validation, and jobs with other seeds often
have the same final fit.
"""

import copy
import pickle
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import joblib

_MOST_ENTRIES = 64
_MOST_BYTES = 128 * 2**20

Value = TypeVar("Value")


@dataclass(frozen=True)
class _Entry:
    value: Any
    warnings: list[warnings.WarningMessage]
    n_bytes: int


# The entry that was used last is at the end.
_entries: OrderedDict[str, _Entry] = OrderedDict()
_lock = threading.Lock()


def remembered(content: Any, compute: Callable[[], Value]) -> Value:
    """What ``compute`` returns, or what it returned before for equal ``content``.

    Every caller gets a copy of its own, and the warnings of the first call.

    Args:
        content: everything that the result depends on, or None if that cannot be told. Arrays
            count by their values, and classes by their names.
    """
    if content is None:
        return compute()
    key = joblib.hash(content, hash_name="sha1")
    with _lock:
        entry = _entries.get(key)
        if entry is not None:
            _entries.move_to_end(key)
    if entry is not None:
        _warn_again(entry.warnings)
        return copy.deepcopy(entry.value)

    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            value = compute()
    finally:
        _warn_again(caught)
    _keep(key, value, caught)
    return value


def shared(function: Callable[..., Value], *arguments: Any) -> Value:
    """``remembered``, for a function of connfit's whose result depends on its arguments alone."""
    return remembered((function.__qualname__, arguments), lambda: function(*arguments))


def forget() -> None:
    """Empty the cache, so that the next run does all of its work. A benchmark needs this."""
    with _lock:
        _entries.clear()


def _keep(key: str, value: Any, caught: list[warnings.WarningMessage]) -> None:
    n_bytes = _size_of(value)
    if n_bytes > _MOST_BYTES / 2:
        return
    entry = _Entry(copy.deepcopy(value), caught, n_bytes)
    with _lock:
        _entries[key] = entry
        while (
            len(_entries) > _MOST_ENTRIES
            or sum(kept.n_bytes for kept in _entries.values()) > _MOST_BYTES
        ):
            _entries.popitem(last=False)


def _size_of(value: Any) -> int:
    """Its size in bytes, found without copying its arrays."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return len(rest) + sum(memoryview(buffer).nbytes for buffer in buffers)


def _warn_again(caught: list[warnings.WarningMessage]) -> None:
    for warning in caught:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
