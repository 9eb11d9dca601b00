"""The process that does a job: which it is, whether it still lives, and how it ends early."""

import errno
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from connfit._secrets import redacted
from connfit.errors import InputError

DIED = "Its process died, as by SIGKILL or lack of memory."
# How long a worker whose command has died may take to record that its job was killed.
_SECONDS_TO_CLEAN_UP = 20
# To preempt a job, Slurm sends SIGTERM. Some sites send submitit's signal too, within this time.
_SECONDS_TO_REQUEUE = 3.0
_LONGEST_MESSAGE = 400
_orphaned = threading.Event()


def host() -> str:
    return socket.gethostname()


def identity(pid: int | None = None) -> str:
    """A process's id and when it started, since the system hands out an id more than once."""
    process = psutil.Process(pid)
    return f"{process.pid} {process.create_time() - psutil.boot_time():.0f}"


def is_dead(its_host: str, its_identity: str) -> bool:
    """Whether a process is known to have ended. Of another machine's, nothing is known."""
    if its_host != host():
        return False
    pid = int(its_identity.split()[0])
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE or identity(pid) != its_identity
    except psutil.NoSuchProcess:
        return True


def follow(command_pid: int) -> None:
    """End this worker when the command that started it ends, as it may by SIGKILL."""

    def watch() -> None:
        while os.getppid() == command_pid:
            time.sleep(0.1)
        _orphaned.set()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_SECONDS_TO_CLEAN_UP)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def leave_if_orphaned() -> None:
    """Called between jobs, so that a worker without a command takes no further job."""
    if _orphaned.is_set():
        os._exit(1)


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
    """An error in a line, without secrets. One that is not meant for the user has its type too."""
    text = redacted(str(error))
    if isinstance(error, InputError):
        return text
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{error.strerror}: the disk is full, or over its quota. Free some space."
    first_line = text.strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:_LONGEST_MESSAGE]}"
