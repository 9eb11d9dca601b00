"""Which process does a job, whether it still lives, and how a worker follows its command."""

import os
import signal
import socket
import threading
import time

import psutil

# How long a worker whose command has died may take to record that its job was killed.
_SECONDS_TO_CLEAN_UP = 20
DIED = "Its process died, as by SIGKILL or lack of memory."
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
