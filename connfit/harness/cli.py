"""The ``connfit`` command: from its arguments to a run, a sweep or another command.

Each command imports what it needs only when it is called, so that a mistake is answered quickly.
"""

import argparse
import atexit
import difflib
import gc
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from hydra.errors import (
    HydraException,
    InstantiationException,
    MissingConfigException,
    OverrideParseException,
)
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from connfit._secrets import redacted
from connfit._version import __version__
from connfit.errors import InputError
from connfit.harness.overrides import key_to_use
from connfit.harness.processes import (
    Terminated,
    describe,
    is_for_the_user,
    redact_output,
    terminable,
)
from connfit.harness.reuse import Ledger


def main() -> None:
    # A terminal or log that cannot show λ must not stop a run, here or in a worker.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("PYTHONIOENCODING", ":backslashreplace")
    # An idle OpenBLAS thread spins before it sleeps. 2²⁰ cycles still bridge two calls in a row,
    # where the default burns a tenth of a second for each thread. It is read when NumPy loads.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # The libraries' many objects are never garbage, and searching them costs a small run a fifth.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.exit(run_command(sys.argv[1:]))


def run_command(arguments: list[str]) -> int:
    """Carry out a command and return its exit code. Any error is printed, without secrets."""
    try:
        with terminable(), warnings.catch_warnings():
            redact_output()
            return _dispatch(arguments)
    except KeyboardInterrupt as interruption:
        print("Interrupted.", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(interruption, Terminated) else signal.SIGINT)
    except Exception as error:
        if _is_about_settings(error):
            message = f"Error: {_settings_message(error, arguments)}"
        elif is_for_the_user(error):
            message = f"Error: {describe(error)}"
        else:
            message = traceback.format_exc().rstrip()
        print(redacted(message), file=sys.stderr)
        return 1


def _dispatch(arguments: list[str]) -> int:
    first = arguments[0] if arguments else ""
    if arguments == ["--version"]:
        print(f"connfit {__version__}")
        return 0
    if first in _COMMANDS:
        options = _parser().parse_args(arguments)
        if "output_dir" in options:
            Ledger(options.output_dir).settle()
        _COMMANDS[first].action(options)
        return 0
    if first[:1].isalpha() and "=" not in first:
        raise InputError(
            f"There is no command {first!r}. Choose from: {', '.join(_COMMANDS)}; or give "
            "settings as KEY=VALUE, which `connfit --help` lists."
        )
    from connfit.harness.launching import launch

    return launch(arguments)


# Hydra's complaints about settings, cut to their point.


def _is_about_settings(error: Exception) -> bool:
    """An error in building a ``_target_`` is one of its code, and needs its traceback."""
    is_hydras = isinstance(error, HydraException | OmegaConfBaseException)
    return is_hydras and not isinstance(error, InstantiationException)


def _settings_message(error: Exception, arguments: list[str]) -> str:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if (group, name) == ("hydra/sweeper", "optuna"):
            return "hydra/sweeper=optuna needs the package hydra-optuna-sweeper. Install it."
        return f"{group} cannot be {name!r}. Choose from: {', '.join(error.options)}."
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read {error.override!r} as KEY=VALUE. Quote a value that holds special "
            "characters twice, as in \"KEY='VALUE'\"."
        )
    cause = error.__cause__
    if isinstance(cause, ConfigAttributeError | ConfigKeyError):
        group = cause.parent_node
        if isinstance(group, DictConfig):
            return _unknown_key_message(str(cause.full_key), group, arguments)
    # Hydra appends its search path and links to a message, and has no field for the rest.
    return str(error).partition("Config search path")[0].partition("See https:")[0].strip()


def _unknown_key_message(key: str, group: DictConfig, arguments: list[str]) -> str:
    group_name, _, name = key.rpartition(".")
    typed_values = dict(word.split("=", 1) for word in arguments if "=" in word)
    value = typed_values.get(key, "VALUE")
    if group_name in ("", "model", "versus") and key_to_use(name, value):
        return f"There is no setting {key}. {key_to_use(name, value)}"
    if key in ("lam_grid.value", "lam_grid.values"):
        return f"{key} belongs to lam_grid={'fixed' if name == 'value' else 'list'}. Add that."
    known = [str(other) for other in group if not str(other).startswith("_")]
    nearest = difflib.get_close_matches(name, known, 1)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    return f"There is no setting {key}.{hint} Choose from: {', '.join(known)}."


# The commands beside the run itself.


def _inspect(options: argparse.Namespace) -> None:
    from connfit.harness.inspection import inspect_command

    print(inspect_command(options.words))


def _compare(options: argparse.Namespace) -> None:
    from connfit.harness.compare import compare

    metrics = options.metrics.split(",") if options.metrics else None
    compare(_sweep_folders(options), metrics, options.out)


def _conditions(options: argparse.Namespace) -> None:
    from connfit.harness.compare import compare_sweep

    folders = _sweep_folders(options)
    store = None if options.no_tracking else (options.output_dir.resolve(), options.uri)
    compare_sweep(folders, options.out or folders[0], options.trust, store)


def _sweep_folders(options: argparse.Namespace) -> list[Path]:
    from connfit.storage.runs import last_sweep

    return options.folders or [last_sweep(options.output_dir)]


def _ui(options: argparse.Namespace) -> None:
    from connfit.harness.tracking.ui import serve

    serve(options.output_dir, options.uri, options.port, options.experiment)


def _upload(options: argparse.Namespace) -> None:
    from connfit.harness.tracking import recorder_for
    from connfit.storage.runs import jobs_in, run_in

    folders = options.folders or [options.output_dir]
    jobs = {path: job for folder in folders for path, job in jobs_in(folder).items() if job.done}
    if not jobs:
        raise InputError(
            f"There are no finished runs in {', '.join(map(str, folders))}. Name their folder."
        )
    n_uploaded, ledger = 0, Ledger(options.output_dir)
    for path, job in jobs.items():
        run = run_in(path)
        if run is None:
            continue
        try:
            recorder = recorder_for(ledger.root, options.uri, job.experiment)
            with ledger.lock(job.fingerprint, f"Waiting for a job that is working on {job.name}."):
                if recorder.ensure(job, run.source, deleted_counts=True):
                    n_uploaded += 1
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"MLflow did not take {path} ({describe(error)}). Nothing is lost: check the "
                "server's address, that it is up and that its --allowed-hosts lists that address, "
                "and run this again."
            ) from error
    print(f"Uploaded {n_uploaded} of {len(jobs)} results.")


class _Subcommand(NamedTuple):
    action: Callable[[argparse.Namespace], None]
    meaning: str
    arguments: list[str]


_COMMANDS = {
    "inspect": _Subcommand(_inspect, "Show what files hold, and how to load them.", ["words"]),
    "compare": _Subcommand(
        _compare,
        "Tabulate and plot runs: by default, the last sweep's.",
        ["folders", "--metrics", "--out", "--output-dir"],
    ),
    "conditions": _Subcommand(
        _conditions,
        "Ask whether the data sets of some runs, by default the last sweep's, show one circuit.",
        ["folders", "--trust", "--no-tracking", "--out", "--output-dir", "--uri"],
    ),
    "ui": _Subcommand(
        _ui, "Open the runs in MLflow.", ["--port", "--experiment", "--output-dir", "--uri"]
    ),
    "upload": _Subcommand(
        _upload,
        "Record what MLflow lacks: by default, of all runs.",
        ["folders", "--output-dir", "--uri"],
    ),
}
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "words": {
        "nargs": "+",
        "metavar": "FILE | OPTION=VALUE",
        "help": "one file, or the input's and the output's; then any reading options to try",
    },
    "folders": {"nargs": "*", "type": Path, "help": "sweeps or runs"},
    "--output-dir": {"type": Path, "default": Path("outputs"), "help": "default: outputs"},
    "--uri": {"help": "default: MLFLOW_TRACKING_URI, or the store in the output folder"},
    "--out": {"type": Path, "help": "where to write the table and plot; default: the first folder"},
    "--metrics": {"help": "names, separated by commas; the first is plotted"},
    "--trust": {"action": "append", "default": [], "help": "a data source's _target_ to call"},
    "--no-tracking": {"action": "store_true", "help": "leave MLflow alone"},
    "--port": {"type": int, "help": "default: 5000, or any free one"},
    "--experiment": {"help": "the one to link to; default: that of the last run"},
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="connfit")
    subparsers = parser.add_subparsers(required=True)
    for name, command in _COMMANDS.items():
        subparser = subparsers.add_parser(name, description=command.meaning)
        for argument in command.arguments:
            subparser.add_argument(argument, **_ARGUMENTS[argument])
    return parser
