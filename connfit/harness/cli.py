"""The ``connfit`` command."""

import os
import sys

from connfit.harness.startup import importing


def main() -> None:
    # A terminal or log that cannot show λ must not stop a run, here or in a worker.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("PYTHONIOENCODING", ":backslashreplace")
    with importing():
        from connfit.harness.dispatch import carry_out
    sys.exit(carry_out(sys.argv[1:]))
