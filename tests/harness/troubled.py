"""A user's model that fails in a chosen way, until a file named ``calm`` appears."""

import atexit
import os
import resource
import signal
import sys
import threading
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
        if trouble in ("requeue", "preempt") and not Path(trouble).exists():
            # Slurm sends submitit's signal near the time limit, and after SIGTERM to preempt.
            Path(trouble).touch()
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGUSR2]).start()
            if trouble == "preempt":
                os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)
        if trouble == "term" and not Path(trouble).exists():
            # Slurm sends SIGTERM alone, and requeues the job. So does the local executor, on 144.
            Path(trouble).touch()
            atexit.register(os._exit, 144)
            os.kill(os.getpid(), signal.SIGTERM)
        if trouble == "full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        if trouble == "hang":
            Path("hanging").touch()
            while not Path("calm").exists():
                time.sleep(0.02)
        return super().fit(X, y, blocks)
