"""The process that does a job: whether it lives, how it is stopped, and how it tells of errors."""

import errno
import logging
import math
import os
import signal
import socket
import sys
import threading
import time
import warnings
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


class Abort(BaseException):
    """Carries an error past Hydra, which would turn it into a warning or add lines of its own."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


@contextmanager
def _handling(number: int, handler: Callable[..., None]) -> Iterator[Any]:
    """Handle a signal for a while, and give the handler that it had. Only the main thread can."""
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

    number = getattr(signal, f"SIG{submitit.JobEnvironment.USR_SIG}")
    requeue_asked = False

    def note(*_: object) -> None:
        nonlocal requeue_asked
        requeue_asked = True
        signal.raise_signal(signal.SIGTERM)

    with _handling(number, note) as requeue:
        try:
            yield
        except KeyboardInterrupt:
            deadline = time.monotonic() + _SECONDS_TO_REQUEUE
            with suppress(KeyboardInterrupt):
                while not requeue_asked and time.monotonic() < deadline:
                    time.sleep(0.05)
            if not requeue_asked:
                sys.exit(128 + signal.SIGTERM)
    if requeue_asked:
        requeue(number, None)


def describe(error: BaseException) -> str:
    """An error in a line, without secrets. One that is not meant for the user has its type too."""
    if shortage := memory_shortage(error):
        return _out_of_memory(shortage)
    text = redacted(str(error))
    if isinstance(error, InputError):
        return text
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{error.strerror}: the disk is full, or over its quota. Free some space."
    first_line = text.strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:_LONGEST_MESSAGE]}"


def is_for_the_user(error: BaseException) -> bool:
    """Whether ``describe`` says all that the user needs, so that no traceback should be shown."""
    return isinstance(error, InputError | OSError) or memory_shortage(error) is not None


def memory_shortage(error: BaseException | None) -> BaseException | None:
    """The refusal of memory behind an error, however a library has wrapped it, if there was one."""
    while error is not None:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return error
        error = error.__cause__
    return None


def _out_of_memory(error: BaseException) -> str:
    """NumPy's error has the array's shape and type. Other code seldom says what it asked for."""
    held = _size(psutil.Process().memory_info().rss)
    shape, dtype = getattr(error, "shape", None), getattr(error, "dtype", None)
    if shape is not None and dtype is not None:
        array = f"an array of {' × '.join(f'{length:,}' for length in shape)} values"
        needed = f"{_size(math.prod(shape) * dtype.itemsize)} for {array}, beside the {held} in use"
    else:
        needed = f"more than the {held} in use"
    return (
        f"Out of memory: this needed {needed}. Reduce the number of stimuli or channels, use "
        "trials=average and not joint, or run fewer jobs at once. On Slurm, raise "
        "hydra.launcher.mem_gb."
    )


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.0f} MB"


def redact_output() -> None:
    """From now on, keep secrets out of this process's warnings and logs, whoever writes them."""

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        print(f"Warning: {redacted(str(message))}", file=sys.stderr)

    def make_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = logging.LogRecord(*args, **kwargs)
        # A message that does not fit its arguments is left for the handler to report.
        with suppress(TypeError, ValueError):
            record.msg, record.args = redacted(record.getMessage()), None
        if record.exc_info:
            record.exc_text = redacted(logging.Formatter().formatException(record.exc_info))
        return record

    warnings.showwarning = show_warning
    logging.setLogRecordFactory(make_record)
