"""The commands beside the run itself. Each imports what it needs only when called."""

import argparse
from pathlib import Path

from connfit.errors import InputError
from connfit.harness.endings import describe
from connfit.harness.ledger import Ledger
from connfit.harness.tracking import recorder_for
from connfit.storage.runs import Run, jobs_in, last_sweep, skipping_damage

NAMES = ("inspect", "compare", "ui", "upload")


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="connfit")
    commands = parser.add_subparsers(required=True)
    store = argparse.ArgumentParser(add_help=False)
    store.add_argument("--output-dir", type=Path, default=Path("outputs"), help="default: outputs")
    server = argparse.ArgumentParser(add_help=False)
    server.add_argument(
        "--uri", help="default: MLFLOW_TRACKING_URI, or the store in the output folder"
    )

    command = commands.add_parser(
        "inspect", description="Show what files hold, and how to load them."
    )
    command.add_argument(
        "words",
        nargs="+",
        metavar="FILE | OPTION=VALUE",
        help="one file, or the input's and the output's; then any reading options to try",
    )
    command.set_defaults(action=_inspect)

    command = commands.add_parser("compare", parents=[store], description="Tabulate and plot runs.")
    command.add_argument(
        "folders", nargs="*", type=Path, help="sweeps or runs; default: the last sweep"
    )
    command.add_argument("--metrics", help="names, separated by commas; the first is plotted")
    command.add_argument("--out", type=Path, help="where to write compare.csv and compare.png")
    command.set_defaults(action=_compare)

    command = commands.add_parser(
        "ui", parents=[store, server], description="Open the runs in MLflow."
    )
    command.add_argument("--port", type=int, help="default: 5000, or any free one")
    command.add_argument("--experiment", help="the one to link to; default: that of the last run")
    command.set_defaults(action=_ui)

    command = commands.add_parser(
        "upload", parents=[store, server], description="Record what MLflow lacks."
    )
    command.add_argument("folders", nargs="*", type=Path, help="default: the whole output folder")
    command.set_defaults(action=_upload)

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
        run = None
        with skipping_damage(path):
            if (source := job.result_in(path)) is None:
                raise InputError("Its result is gone.")
            run = Run.read(source)
        if run is None:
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
