"""How a job or a command ends early: by a signal, or by an error."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from connfit.errors import InputError


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


@contextmanager
def terminable() -> Iterator[None]:
    def stop(*_: object) -> None:
        # A scheduler may signal twice, and the second must not cut short the cleaning up.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def describe(error: BaseException) -> str:
    """An error in a line: as it stands if it is meant for the user, and else with its type."""
    if isinstance(error, InputError):
        return str(error)
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:400]}"
