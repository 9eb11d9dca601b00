"""From the command's arguments to a run, a sweep or another command, and to an exit code."""

import difflib
import signal
import sys
import warnings
from datetime import datetime

from hydra.errors import (
    HydraException,
    InstantiationException,
    MissingConfigException,
    OverrideParseException,
)
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from connfit._version import __version__
from connfit.errors import InputError
from connfit.harness import commands
from connfit.harness.endings import Terminated, describe, terminable
from connfit.harness.overrides import as_typed
from connfit.harness.startup import import_libraries
from connfit.harness.sweep import SweepWatcher, conclude
from connfit.harness.workarounds import gist, run_hydra


def run_command(arguments: list[str]) -> int:
    try:
        with terminable(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return _dispatch(arguments)
    except KeyboardInterrupt as interruption:
        print("Interrupted.", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(interruption, Terminated) else signal.SIGINT)
    except InstantiationException:
        raise
    except (HydraException, OmegaConfBaseException) as error:
        print(f"Error: {_config_message(error)}", file=sys.stderr)
    except (InputError, OSError) as error:
        print(f"Error: {describe(error)}", file=sys.stderr)
    return 1


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _dispatch(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(f"connfit {__version__}")
        return 0
    if arguments and arguments[0] in commands.COMMANDS:
        return commands.main(arguments)
    if arguments and arguments[0][:1].isalpha() and "=" not in arguments[0]:
        raise InputError(
            f"There is no command {arguments[0]!r}. Choose from: {', '.join(commands.COMMANDS)}; "
            "or give settings as KEY=VALUE, which `connfit --help` lists."
        )
    return _launch(arguments)


def _launch(arguments: list[str]) -> int:
    launch, swept = f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}", SweepWatcher.swept
    SweepWatcher.config, swept[:] = None, []

    def task(cfg: DictConfig) -> None:
        # Imported here, so that a process that only launches jobs never loads the solvers.
        import_libraries()
        from connfit.harness.execution import execute

        execute(cfg, launch, swept)

    try:
        run_hydra(task, as_typed(arguments))
    except (HydraException, OmegaConfBaseException, InputError):
        raise
    except BaseException as error:
        if SweepWatcher.config is None:
            raise
        if isinstance(error, KeyboardInterrupt):
            conclude(SweepWatcher.config, launch, "Interrupted.")
            raise
        return conclude(SweepWatcher.config, launch, describe(error))
    return 0 if SweepWatcher.config is None else conclude(SweepWatcher.config, launch)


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
    if isinstance(cause, ConfigAttributeError | ConfigKeyError) and isinstance(parent, DictConfig):
        keys = [str(key) for key in parent if not str(key).startswith("_")]
        near = difflib.get_close_matches(str(getattr(cause, "key", "")), keys, 1)
        hint = f" Did you mean {near[0]}?" if near else ""
        key = getattr(cause, "full_key", "")
        return f"There is no setting {key}.{hint} Choose from: {', '.join(keys)}."
    return gist(error)
