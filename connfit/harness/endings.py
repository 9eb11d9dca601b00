"""How a job or a command ends early: by a signal, or by an error."""

import errno
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from connfit.errors import InputError
from connfit.harness.passwords import without_passwords

# To preempt a job, Slurm sends SIGTERM. Some sites send submitit's signal too, within this time.
_SECONDS_TO_REQUEUE = 3.0


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


@contextmanager
def _handling(number: int, handler: Callable[..., None]) -> Iterator[Any]:
    if threading.current_thread() is not threading.main_thread():
        yield None
        return
    previous = signal.signal(number, handler)
    try:
        yield previous
    finally:
        signal.signal(number, previous)


@contextmanager
def terminable() -> Iterator[None]:
    """Turn SIGTERM into ``Terminated``."""

    def stop(*_: object) -> None:
        # A scheduler may signal twice, and the second must not cut short the cleaning up.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise Terminated

    with _handling(signal.SIGTERM, stop):
        yield


@contextmanager
def requeueable() -> Iterator[None]:
    """For a job that submitit started, inside ``terminable``.

    When a job is preempted or out of time, submitit's signal handler requeues it and exits on the
    spot. Here the signal first unwinds the job, which records its ending, and the handler is called
    afterwards. On SIGTERM alone the job exits without handing submitit a result, so that its
    command goes on waiting if Slurm requeues it.
    """
    import submitit

    number, asked = getattr(signal, f"SIG{submitit.JobEnvironment.USR_SIG}"), []

    def note(*_: object) -> None:
        asked.append(True)
        signal.raise_signal(signal.SIGTERM)

    with _handling(number, note) as requeue:
        try:
            yield
        except KeyboardInterrupt:
            deadline = time.monotonic() + _SECONDS_TO_REQUEUE
            with suppress(KeyboardInterrupt):
                while not asked and time.monotonic() < deadline:
                    time.sleep(0.05)
            if not asked:
                sys.exit(128 + signal.SIGTERM)
    if asked:
        requeue(number, None)


def describe(error: BaseException) -> str:
    """An error in a line: as it stands if it is meant for the user, and else with its type."""
    text = without_passwords(str(error))
    if isinstance(error, InputError):
        return text
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{error.strerror}: the disk is full, or over its quota. Free some space."
    return f"{type(error).__name__}: {text.strip().partition(chr(10))[0][:400]}"
