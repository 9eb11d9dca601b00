"""The server behind ``tests.forking``."""

import atexit
import gc
import importlib
import io
import json
import os
import runpy
import select
import shutil
import signal
import socket
import sys
import threading
import traceback
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import NoReturn

from tests.forking import NO_SHORT_CUTS

_WARM_UP = "-m data.n_inputs=6 data.n_stimuli=8 lam_grid=coarse analysis.boxed=false"


def serve(folder: str) -> None:
    before = dict(os.environ)
    # Nothing that the imports create is garbage, and searching it takes a third of their time.
    gc.disable()
    _warm_up(Path(folder))
    # What connfit's imports add to the environment is added for every fork too.
    added = {name: value for name, value in os.environ.items() if name not in before}
    sys.path.remove("")
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen(32)
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as line:
                if os.fork() == 0:
                    listener.close()
                    _watch(line, added, Path(folder))
    os._exit(0)


def _warm_up(folder: Path) -> None:
    """A whole small sweep imports everything that a command will need."""
    from connfit.harness import cli, reuse
    from connfit.harness.tracking.store import tracking_uri

    for name in ("mlflow.sklearn", "mlflow.pyfunc", "submitit", "connfit.harness.compare"):
        importlib.import_module(name)
    address = tracking_uri(uri=f"sqlite:///{folder}/outputs/mlflow.db")
    shutil.copy(folder / "outputs" / "mlflow.db", folder)
    sys.argv[1:] = [*_WARM_UP.split(), f"tracking.uri={address}"]
    said = io.TextIOWrapper(io.BytesIO())
    with chdir(folder), redirect_stdout(said), redirect_stderr(said), suppress(SystemExit):
        cli.main()
    reuse.first_job_started.cache_clear()


def _watch(line: socket.socket, added: dict[str, str], folder: Path) -> NoReturn:
    """Fork the requested process, and report its id and then its exit code."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    outputs = socket.recv_fds(line, 1, 2)[1]
    with line.makefile("rb") as request:
        arguments, cwd, env = json.loads(request.readline())
    if (pid := os.fork()) == 0:
        line.close()
        os.setsid()
        for number, output in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
            os.dup2(output, number)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(added | env)
        if NO_SHORT_CUTS not in env:
            _take_short_cuts(folder)
        _run(arguments)

    def end_with_client() -> None:
        with suppress(OSError):
            line.recv(1)
        os.kill(pid, signal.SIGKILL)

    with suppress(OSError):
        line.sendall(b"%10d" % pid)
        threading.Thread(target=end_with_client, daemon=True).start()
        # The fork is left unreaped, so that no other process can take its id while this one lives.
        ending = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        assert ending is not None
        line.sendall(b"%10d" % (ending.si_status * (1 if ending.si_code == os.CLD_EXITED else -1)))
    os._exit(0)


def _take_short_cuts(folder: Path) -> None:
    """Workers are forked too, a new store is copied, and submitit waits less for a dead job."""
    import submitit
    from joblib.externals.loky.backend.context import set_start_method

    from connfit.harness.tracking import store

    def copy_store(path: Path) -> None:
        shutil.copy(folder / "mlflow.db", f"{path}.copy")
        os.replace(f"{path}.copy", path)

    store._create = copy_store
    warnings.filterwarnings("ignore", "`fork` start method")
    set_start_method("fork", force=True)
    sys.executable = str(folder / "bin" / "python")
    submitit.Job._results_timeout_s = 0


def _run(arguments: list[str]) -> NoReturn:
    """Do what the interpreter does for ``-m`` or ``-c``."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    paths = [".", *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    sys.path[:0] = map(os.path.abspath, paths)
    importlib.invalidate_caches()
    sys.argv, code = arguments[1:], 0
    try:
        if arguments[0] == "-m":
            runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        else:
            exec(arguments[1], vars(sys.modules["__main__"]))
    except SystemExit as ending:
        code = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
    except BaseException:
        traceback.print_exc()
        code = 1
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code % 256)
