"""The commands beside the run itself. Each imports what it needs only when called."""

import argparse
from pathlib import Path
from typing import Any

from connfit.errors import InputError
from connfit.harness.endings import describe
from connfit.harness.ledger import Ledger
from connfit.harness.tracking import recorder_for
from connfit.storage.runs import jobs_in, last_sweep, run_in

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


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="connfit")
    commands = parser.add_subparsers(required=True)
    for name, (action, meaning, flags) in COMMANDS.items():
        command = commands.add_parser(name, description=meaning)
        command.set_defaults(action=action)
        for flag in flags.split():
            command.add_argument(flag, **_ARGUMENTS[flag])
    options = parser.parse_args(arguments)
    if "output_dir" in options:
        Ledger(options.output_dir).settle()
    options.action(options)
    return 0


def _inspect(options: argparse.Namespace) -> None:
    from connfit.harness.inspection import inspect_command

    print(inspect_command(options.words))


def _compare(options: argparse.Namespace) -> None:
    from connfit.harness.compare import compare

    metrics = options.metrics.split(",") if options.metrics else None
    compare(options.folders or [last_sweep(options.output_dir)], metrics, options.out)


def _conditions(options: argparse.Namespace) -> None:
    from connfit.harness.compare import compare_sweep

    folders = options.folders or [last_sweep(options.output_dir)]
    store = None if options.no_tracking else (options.output_dir.resolve(), options.uri)
    compare_sweep(folders, options.out or folders[0], options.trust, store)


def _ui(options: argparse.Namespace) -> None:
    from connfit.harness.tracking.ui import serve

    serve(options.output_dir, options.uri, options.port, options.experiment)


def _upload(options: argparse.Namespace) -> None:
    folders = options.folders or [options.output_dir]
    found = {path: job for folder in folders for path, job in jobs_in(folder).items() if job.done}
    if not found:
        raise InputError(
            f"There are no finished runs in {', '.join(map(str, folders))}. Name their folder."
        )
    uploaded, ledger = 0, Ledger(options.output_dir)
    for path, job in found.items():
        if not (run := run_in(path)):
            continue
        try:
            recorder = recorder_for(ledger.root, options.uri, job.experiment)
            with ledger.lock(job.fingerprint, f"Waiting for a job that is working on {job.name}."):
                uploaded += recorder.ensure(job, run.source, deleted_counts=True)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"MLflow did not take {path} ({describe(error)}). Nothing is lost: check the "
                "server's address, that it is up and that its --allowed-hosts lists that address, "
                "and run this again."
            ) from error
    print(f"Uploaded {uploaded} of {len(found)} results.")


# Each command's function, its meaning and its arguments.
COMMANDS = {
    "inspect": (_inspect, "Show what files hold, and how to load them.", "words"),
    "compare": (
        _compare,
        "Tabulate and plot runs: by default, the last sweep's.",
        "folders --metrics --out --output-dir",
    ),
    "conditions": (
        _conditions,
        "Ask whether the data sets of some runs, by default the last sweep's, show one circuit.",
        "folders --trust --no-tracking --out --output-dir --uri",
    ),
    "ui": (_ui, "Open the runs in MLflow.", "--port --experiment --output-dir --uri"),
    "upload": (
        _upload,
        "Record what MLflow lacks: by default, of all runs.",
        "folders --output-dir --uri",
    ),
}
