"""The ``connfit`` command."""

import difflib
import os
import signal
import sys
import traceback

import hydra
from hydra.errors import (
    HydraException,
    InstantiationException,
    MissingConfigException,
    OverrideParseException,
)
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from connfit._version import __version__
from connfit.errors import InputError
from connfit.harness import commands
from connfit.harness.endings import Terminated, describe, terminable
from connfit.harness.overrides import as_typed
from connfit.harness.sweep import SweepWatcher, conclude, quick_validation


def main() -> None:
    # A terminal or log that cannot show λ must not stop a run, here or in a worker.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("PYTHONIOENCODING", ":backslashreplace")
    sys.exit(_guarded(sys.argv[1:]))


def _guarded(arguments: list[str]) -> int:
    try:
        with terminable():
            return _dispatch(arguments)
    except KeyboardInterrupt as interruption:
        print("Interrupted.", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(interruption, Terminated) else signal.SIGINT)
    except InstantiationException:
        raise
    except (HydraException, OmegaConfBaseException) as error:
        print(f"Error: {_config_message(error)}", file=sys.stderr)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
    return 1


def _dispatch(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(f"connfit {__version__}")
        return 0
    if arguments and arguments[0] in commands.NAMES:
        return commands.main(arguments)
    if arguments and arguments[0][:1].isalpha() and "=" not in arguments[0]:
        raise InputError(
            f"There is no command {arguments[0]!r}. Choose from: {', '.join(commands.NAMES)}; or "
            "give settings as KEY=VALUE, which `connfit --help` lists."
        )
    return _launch(arguments)


def task(cfg: DictConfig) -> None:
    # Imported here, so that a process that only launches jobs never loads the solvers.
    from connfit.harness.execution import execute

    execute(cfg)


def _launch(arguments: list[str]) -> int:
    # So that Hydra passes errors on, and does not print them itself.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    sys.argv[1:] = as_typed(arguments)
    SweepWatcher.config = None
    try:
        with quick_validation():
            hydra.main("pkg://connfit.conf", "config", version_base="1.3")(task)()
    except BaseException as error:
        config = SweepWatcher.config
        if config is None or isinstance(error, HydraException | OmegaConfBaseException):
            raise
        if not isinstance(error, KeyboardInterrupt):
            print(f"The launcher stopped: {describe(error)}", file=sys.stderr)
            _await_submitted(error)
        conclude(config, complete=False)
        if isinstance(error, KeyboardInterrupt):
            raise
        return 1
    return 0 if SweepWatcher.config is None else conclude(SweepWatcher.config, complete=True)


def _await_submitted(error: BaseException) -> None:
    """Hydra's submitit launcher gives up at the first killed job, while the others still run."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").endswith("submitit_launcher"):
            for job in frame.f_locals.get("jobs", ()):
                job.wait()


def _config_message(error: BaseException) -> str:
    """Hydra's complaint, cut to its point, with the choices."""
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        return f"{group} cannot be {name!r}. Choose from: {', '.join(error.options)}."
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read {error.override!r} as KEY=VALUE. Quote a value that holds special "
            "characters twice, as in \"KEY='VALUE'\"."
        )
    cause = error.__cause__
    parent = getattr(cause, "parent_node", None)
    if str(error).startswith("Could not override") and isinstance(parent, DictConfig):
        keys = [str(key) for key in parent if not str(key).startswith("_")]
        near = difflib.get_close_matches(str(getattr(cause, "key", "")), keys, 1)
        hint = f" Did you mean {near[0]}?" if near else ""
        key = getattr(cause, "full_key", "")
        return f"There is no setting {key}.{hint} Choose from: {', '.join(keys)}."
    return str(error).partition("Config search path")[0].partition("See https:")[0].strip()
