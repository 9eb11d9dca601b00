"""Start connfit commands in milliseconds, for tests and experiments that need hundreds of them.

A server imports everything once and then forks for each request. The fork is a process like any
other, with its own id, session, folder, environment and signals; only the imports are spared.

Run as a script, this file stands in for ``python``: ``forking.py SOCKET -m connfit ...``.
"""

import json
import os
import signal
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

# Set this in a fork's environment to have it, and its workers, do nothing the quick way.
NO_SHORT_CUTS = "FORKING_NO_SHORT_CUTS"


class Fork:
    """``python -m ...`` or ``python -c ...``, with a few methods of ``subprocess.Popen``."""

    def __init__(
        self,
        address: str,
        arguments: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        outputs: Sequence[int],
    ) -> None:
        self.returncode: int | None = None
        self._line = socket.socket(socket.AF_UNIX)
        self._line.connect(address)
        socket.send_fds(self._line, [b"."], outputs)
        self._line.sendall(json.dumps([list(arguments), cwd, dict(env)]).encode() + b"\n")
        self.pid = self._number()

    def _number(self) -> int:
        return int(self._line.recv(10))

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            self._line.settimeout(timeout)
            self.returncode = self._number()
            self._line.close()
        return self.returncode

    def poll(self) -> int | None:
        with suppress(BlockingIOError):
            self.wait(0)
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


@contextmanager
def server() -> Iterator[str]:
    """A folder that holds the server's ``socket``, an empty ``mlflow.db``, and in ``bin`` the
    commands ``connfit``, ``mlflow`` and ``python``, which fork from the server."""
    import shlex
    import subprocess
    import tempfile

    with tempfile.TemporaryDirectory(prefix="forks") as folder:
        os.mkdir(f"{folder}/bin")
        client = shlex.join([sys.executable, "-S", "-I", __file__, f"{folder}/socket"])
        for name, start in (("python", ""), ("connfit", "-m connfit"), ("mlflow", "-m mlflow")):
            with open(f"{folder}/bin/{name}", "w") as script:
                script.write(f'#!/bin/sh\nexec {client} {start} "$@"\n')
            os.chmod(script.name, 0o755)
        code = f"from tests.fork_server import serve; serve({folder!r})"
        root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        # The server ends when its input is closed.
        with subprocess.Popen(
            [sys.executable, "-c", code],
            cwd=root,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            assert process.stdout is not None
            if process.stdout.readline() != b"ready\n":
                raise RuntimeError("The fork server did not start.")
            yield folder


def _stand_in(address: str, arguments: list[str]) -> None:
    arguments = arguments[arguments[:1] == ["-u"] :]
    # submitit knows the process that watches over a job by its id, so that one must be real.
    if arguments[0] not in ("-m", "-c") or arguments[1] == "submitit.local._local":
        os.execv(sys.executable, [sys.executable, *arguments])
    fork = Fork(address, arguments, os.getcwd(), os.environ, [1, 2])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, lambda number, _: os.kill(fork.pid, number))
    code = fork.wait()
    sys.exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    _stand_in(sys.argv[1], sys.argv[2:])
