"""A user's model that fails in a chosen way, until a file named ``calm`` appears."""

import os
import signal
import sys
import time
from pathlib import Path

from connfit import FreeConnectivity


class Troubled(FreeConnectivity):
    def __init__(self, lam="auto", trouble="none"):
        super().__init__(lam)
        self.trouble = trouble

    def fit(self, X, y, blocks=None):
        trouble = "none" if Path("calm").exists() else self.trouble
        if trouble == "raise":
            raise ZeroDivisionError("planted fault")
        if trouble == "exit":
            sys.exit(3)
        if trouble in ("die", "cancel"):
            os.kill(os.getpid(), signal.SIGKILL if trouble == "die" else signal.SIGTERM)
        if trouble == "hang":
            Path("hanging").touch()
            time.sleep(600)
        return super().fit(X, y, blocks)
