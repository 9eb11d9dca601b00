"""The ``connfit`` command."""

import os
import sys

from connfit.harness.startup import importing


def main() -> None:
    # A terminal or log that cannot show λ must not stop a run, here or in a worker.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("PYTHONIOENCODING", ":backslashreplace")
    # An idle OpenBLAS thread spins before it sleeps. 2²⁰ cycles still bridge two calls in a row,
    # where the default burns a tenth of a second for each thread, from the import on.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    with importing():
        from connfit.harness.dispatch import run_command
    sys.exit(run_command(sys.argv[1:]))
