"""Everything that relies on more than the documented interfaces of Hydra and its launchers.

Each entry says what is missing there. Check them when the bound on ``hydra-core`` is raised.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import hydra
import psutil
from hydra.core.plugins import Plugins
from omegaconf import DictConfig

from connfit.harness.processes import follow


def run_hydra(task: Callable[[DictConfig], None], arguments: list[str]) -> None:
    """``hydra.main`` takes its arguments only from ``sys.argv``, and unless this variable is set
    it prints an error itself and exits, where connfit has a clearer message to give."""
    os.environ["HYDRA_FULL_ERROR"] = "1"
    sys.argv[1:] = arguments
    hydra.main("pkg://connfit.conf", "config", version_base="1.3")(task)()


def register_plugin(plugin: Any) -> None:
    """Hydra accepts a plugin only if its name starts with ``hydra_plugins``. It would not find a
    real package of that name in an editable install, so the class's module is given that name."""
    sys.modules["hydra_plugins.connfit"] = sys.modules[plugin.__module__]
    plugin.__module__ = "hydra_plugins.connfit"
    Plugins.instance().register(plugin)


def end_workers_with_command(launcher: Any) -> None:
    """joblib's workers outlive a command that is killed. joblib takes an initializer, which can
    prevent that, but the config of Hydra's launcher has no key for one."""
    if hasattr(launcher, "joblib"):
        launcher.joblib |= {"initializer": follow, "initargs": (os.getpid(),)}


def await_submitted(launcher: Any, since: float) -> None:
    """Hydra's submitit launcher raises at the first job that was killed, while the others still
    run, and does not hand them out. They are found by the file that submitit writes for each."""
    folder = getattr(launcher, "params", {}).get("submitit_folder")
    if folder is None:
        return
    import submitit

    root = Path(folder.partition("%")[0] + "_").parent
    for path in root.rglob("*_submitted.pkl"):
        job_id = path.name.removesuffix("_submitted.pkl")
        if path.stat().st_mtime < since - 1:
            continue
        if type(launcher).__name__ == "SlurmLauncher":
            submitit.SlurmJob(folder, job_id).wait()
            continue
        # A local job's id is that of the process which watches over it.
        with suppress(psutil.NoSuchProcess):
            if (process := psutil.Process(int(job_id))).ppid() == os.getpid():
                process.wait()


def gist(error: BaseException) -> str:
    """Hydra appends its search path and links to a message, and has no field for the rest."""
    return str(error).partition("Config search path")[0].partition("See https:")[0].strip()
