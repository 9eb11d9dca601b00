"""Handing a run or a sweep to Hydra, looking after a sweep's folder, and saying how it ended.

This is the command's own process. It loads no solver unless it also does the jobs.

The last part of the file relies on more than the documented interfaces of Hydra and its launchers.
Check it when the bound on ``hydra-core`` is raised.
"""

import io
import os
import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stderr, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import hydra
import psutil
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from connfit.errors import InputError
from connfit.harness.overrides import as_typed, output_flag, typed_overrides, without_store
from connfit.harness.processes import Abort, describe, follow
from connfit.harness.references import refer_to_passwords, refer_to_passwords_in
from connfit.harness.reuse import Ledger
from connfit.harness.tracking import recorder_for
from connfit.storage.jobs import Job
from connfit.storage.runs import jobs_in, note_last_sweep
from connfit.storage.writing import PRIVATE, OwnFiles, link_or_copy

_GRID_SWEEPER = "hydra_plugins.connfit.GridSweeper"
# What Hydra's sweepers write beside the jobs. An optimising one adds the second when it ends.
_SWEEP_CONFIG, _BEST_SETTINGS = "multirun.yaml", "optimization_results.yaml"


@dataclass
class Launch:
    """What each job needs to know of its command, and Hydra does not tell it.

    Attributes:
        time: when the command was given.
        choices: for each swept key, its values if they were listed.
        hydra_subfolder: where in its folder a job puts Hydra's records, if anywhere.
    """

    time: str
    choices: dict[str, list[str]] = field(default_factory=dict)
    hydra_subfolder: str | None = None


@dataclass
class _Command:
    """The command under way. Hydra builds the callback and the sweeper, which find it here."""

    launch: Launch
    locks: ExitStack
    sweep: "_Sweep | None" = None


_command: _Command


def launch(arguments: list[str]) -> int:
    """Do the run or the sweep that these arguments ask for, and return the exit code."""
    global _command
    this_launch = Launch(f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}")

    def task(cfg: DictConfig) -> Any:
        from connfit.harness.execution import execute

        return execute(cfg, this_launch)

    with ExitStack() as locks:
        _command = command = _Command(this_launch, locks)
        try:
            _run_hydra(task, as_typed([refer_to_passwords(word) for word in arguments]))
        except Abort as abort:
            raise abort.error from abort.error.__cause__
        except (HydraException, OmegaConfBaseException, InputError):
            raise
        except KeyboardInterrupt:
            if command.sweep:
                command.sweep.conclude("Interrupted.")
            raise
        except BaseException as error:
            if command.sweep is None:
                raise
            return command.sweep.conclude(describe(error))
        return command.sweep.conclude() if command.sweep else 0


class Watcher(Callback):
    """Hydra's callback, which acts before Hydra writes anything.

    Hydra would write its records of a job over whatever is in the folder. So it is told to write
    none, and the job writes them once it knows the folder to be safe.
    """

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        _command.launch.hydra_subfolder = config.hydra.output_subdir
        config.hydra.output_subdir = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            _register_plugin(GridSweeper)
            _command.launch.hydra_subfolder = config.hydra.output_subdir
            # Each job's config is composed anew, from the files and these overrides.
            config.hydra.overrides.hydra.append("hydra.output_subdir=null")
            for name in config.hydra.job.env_copy:
                config.hydra.job.env_set[name] = f"${{oc.env:{name}}}"
            refer_to_passwords_in(config)
            _command.launch.choices = _swept_choices(config)
            _set_direction(config)
            sweep = _Sweep(config, _command.launch.time)
            sweep.open(_command.locks)
            _command.sweep = sweep
        except Exception as error:
            raise Abort(error) from None

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        # submitit stores what a job returns, and this holds the variables of hydra.job.env_copy.
        job_return.hydra_cfg = None


def _sweep_overrides(config: DictConfig) -> list[str]:
    """Those of ``hydra.sweeper.params`` and then the command's, keeping their references."""
    sweeper: Any = OmegaConf.to_container(config.hydra.sweeper, resolve=False)
    configured = []
    for key, written in (sweeper.get("params") or {}).items():
        values = written if "oc.env" in str(written) else config.hydra.sweeper.params[key]
        configured.append(f"{key}={values}")
    return configured + typed_overrides(config.hydra)


def _swept_choices(config: DictConfig) -> dict[str, list[str]]:
    """The keys that have several values, with those values where they are listed."""
    overrides = OverridesParser.create().parse_overrides(_sweep_overrides(config))
    latest = {override.key_or_group: override for override in overrides}
    return {
        key: list(x.sweep_string_iterator()) if isinstance(x.value(), ChoiceSweep) else []
        for key, x in latest.items()
        if x.is_sweep_override()
    }


def _set_direction(config: DictConfig) -> None:
    """An optimiser minimises unless it is told otherwise, which would find the worst R²."""
    sweeper, objective = config.hydra.sweeper, config.objective
    if "direction" not in sweeper or not isinstance(objective, str):
        return
    typed_keys = [text.partition("=")[0] for text in typed_overrides(config.hydra, "hydra")]
    if objective.startswith("r2_") and "hydra.sweeper.direction" not in typed_keys:
        sweeper.direction = "maximize"
    direction = getattr(sweeper.direction, "name", sweeper.direction)
    print(f"The sweeper will {direction} {objective}.")


class _Sweep:
    """A sweep as a whole: its folder before the jobs, and its outcome after them."""

    def __init__(self, config: DictConfig, launch_time: str) -> None:
        self.config, self.launch_time = config, launch_time
        self.folder = Path(config.hydra.sweep.dir).resolve()
        # In a sweep over output_dir, this config holds the default.
        self.ledger = Ledger(Path(str(config.output_dir)))
        self.files = OwnFiles(self.folder, "sweep", "hydra.sweep.dir")
        self.is_grid = config.hydra.sweeper._target_ == _GRID_SWEEPER
        # The folder cannot tell how many jobs there were if some never started.
        self.n_planned = 0

    def open(self, locks: ExitStack) -> None:
        """Wait until no other sweep uses the folder, and refuse if a user's file is in the way."""
        waiting = f"Waiting for another sweep that is using {self.folder}."
        locks.enter_context(self.ledger.lock(f"sweep {self.folder}", waiting))
        if not self._has_unlisted_config():
            self.files.check([_SWEEP_CONFIG])
        if self.config.study:
            from connfit.harness.compare import check_study

            check_study(self.config.study, self.folder)
        if not self.is_grid:
            self.files.check([_BEST_SETTINGS])
            self.prepare([])

    def prepare(self, jobs: list[list[str]]) -> None:
        """Move away an earlier sweep's jobs, except those that ``jobs`` has in the same place."""
        self.n_planned = len(jobs)
        planned = [without_store(overrides) for overrides in jobs]
        moved = []
        for path, job in self._jobs().items():
            if path.name.isdecimal():
                has_its_place = planned[int(path.name) :][:1] == [job.overrides]
            else:
                has_its_place = job.overrides in planned
            if not has_its_place:
                moved.append(self.ledger.set_aside(path, self.folder))
                _remove_if_empty(path)
        if moved:
            place = os.path.relpath(os.path.commonpath([path.parent for path in moved]))
            folder = os.path.relpath(self.folder)
            print(f"{folder} held another sweep, whose jobs are now in {place}.")
        if self._has_unlisted_config():
            kept = self.ledger.vacancy(Path(f"{self.folder.name}_earlier", _SWEEP_CONFIG))
            link_or_copy(self.folder / _SWEEP_CONFIG, kept)
            self.files.adopt([_SWEEP_CONFIG])
        self.files.remove([_BEST_SETTINGS])
        self.files.write({_SWEEP_CONFIG: OmegaConf.to_yaml(self.config).encode()})
        note_last_sweep(self.ledger.root, self.folder)

    def conclude(self, stopped_by: str = "") -> int:
        """Print what became of every job, and return the command's exit code."""
        self.ledger.settle()
        if not self.is_grid:
            # The other sweeper wrote these itself, in places that were free for it.
            names = (_SWEEP_CONFIG, _BEST_SETTINGS)
            self.files.adopt(name for name in names if (self.folder / name).is_file())
        jobs = self._jobs()
        done = [job for job in jobs.values() if job.done]
        self._tidy_store({job.experiment for job in jobs.values()})
        if self.config.study and done and not stopped_by:
            from connfit.harness.compare import conclude_study

            study = self.config.study
            conclude_study(study, Path(self.config.hydra.sweep.dir), **self.config.get(study, {}))

        counts = Counter(map(self._outcome, jobs.values()))
        if self.n_planned > len(jobs):
            counts["not started"] = self.n_planned - len(jobs)
        folder, flag = os.path.relpath(self.folder), output_flag(self.config.output_dir)
        print(f"\nSweep {folder}: {', '.join(f'{n} {state}' for state, n in counts.items())}")
        if counts["reused"] and not self.config.force:
            print("To redo finished work, add force=true.")
        if untracked := [job.untracked for job in done if job.untracked]:
            print(f"{len(untracked)} not in MLflow ({untracked[0]}). Run `connfit upload{flag}`.")
        if len(done) < counts.total() or stopped_by:
            _print_failures(jobs, stopped_by)
            return 1
        compare = shlex.join(["connfit", "compare", folder])
        browse = f", or `connfit ui{flag}`" if self.config.tracking.enabled else ""
        print(f"Next: `{compare}` for a table and a plot{browse}.")
        return 0

    def _jobs(self) -> dict[Path, Job]:
        """The jobs in the folder, but for single runs, those set aside, and other sweeps' jobs."""
        jobs = {}
        for path, job in jobs_in(self.folder).items():
            if path == self.folder or job.sweep is None or self.ledger.is_set_aside(path):
                continue
            # The sweep's folder may have been renamed, or may hold the user's copies of other jobs.
            is_numbered = path.parent == self.folder and path.name.isdecimal()
            if job.sweep != self.folder.name and not is_numbered:
                continue
            between = path.parents[: path.parents.index(self.folder)]
            if not any((parent / _SWEEP_CONFIG).exists() for parent in between):
                jobs[path] = job
        return jobs

    def _has_unlisted_config(self) -> bool:
        """Whether multirun.yaml is from a release that wrote no manifests."""
        path = self.folder / _SWEEP_CONFIG
        if _SWEEP_CONFIG in self.files.listed() or not path.is_file() or path.is_symlink():
            return False
        return b"path: connfit.conf" in path.read_bytes()

    def _outcome(self, job: Job) -> str:
        if job.done and job.launch != self.launch_time:
            return "reused"
        return "stopped" if job.state == "running" else job.state

    def _tidy_store(self, experiments: set[str]) -> None:
        # If the store cannot be reached now, the next command does this.
        with suppress(Exception):
            if self.config.tracking.enabled:
                for experiment in experiments:
                    recorder_for(self.ledger.root, self.config.tracking.uri, experiment).tidy()


def _remove_if_empty(folder: Path) -> None:
    """Remove the folder of a job that has moved, unless something of the user's is left in it."""
    with suppress(OSError):
        (folder / PRIVATE / "run.lock").unlink(missing_ok=True)
        if (folder / PRIVATE).exists():
            (folder / PRIVATE).rmdir()
        folder.rmdir()


def _print_failures(jobs: dict[Path, Job], stopped_by: str) -> None:
    """List the jobs that have no result, with each reason once."""
    by_reason: dict[str, list[str]] = {}
    for path, job in jobs.items():
        if job.state in ("failed", "killed"):
            settings = " ".join(job.swept_values) or job.name
            line = f"{job.state.upper()} job {path.name} ({settings})"
            by_reason.setdefault(job.error, []).append(line)
    sys.stdout.flush()
    for reason, lines in by_reason.items():
        print(*lines, f"  {reason}", sep="\n", file=sys.stderr)
    if stopped_by and stopped_by not in by_reason:
        print(f"The sweep stopped. {stopped_by}", file=sys.stderr)
    if any(job.state == "failed" for job in jobs.values()):
        print("Each failed job's folder has a traceback.txt.", file=sys.stderr)
    print("Run the same command again to do only what is missing.", file=sys.stderr)


class GridSweeper(Sweeper):
    """connfit's sweeper, which launches a job for every combination of the values given.

    It reads a sweep as Hydra's basic sweeper does. It checks a large one much sooner, and in a
    folder that is used again it leaves a job where it is if the new sweep has it there too.
    """

    def __init__(self, max_batch_size: int | None, params: dict[str, Any] | None) -> None:
        # Hydra hands over params with their references resolved, so they are read from the config.
        self.max_batch_size = max_batch_size

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.loader = hydra_context.config_loader
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )
        _end_workers_with_command(self.launcher)

    def sweep(self, arguments: list[str]) -> list[Any]:
        assert self.config is not None and _command.sweep is not None
        size = self.max_batch_size
        if size is not None and not (isinstance(size, int) and size > 0):
            raise InputError(f"hydra.sweeper.max_batch_size is {size}. Give 1 or more, or null.")
        jobs = self._combinations(_sweep_overrides(self.config))
        self.validate_batch_is_legal(self._representatives(jobs))
        _command.sweep.prepare(jobs)
        size = size or len(jobs) or 1
        return [self._launch(jobs[i : i + size], i) for i in range(0, len(jobs), size)]

    def _combinations(self, arguments: list[str]) -> list[list[str]]:
        """Each job's overrides. A key that is given twice takes its later values."""
        choices = {}
        for override in OverridesParser.create(self.loader).parse_overrides(arguments):
            key = override.get_key_element()
            if not override.is_sweep_override():
                choices[key] = [str(override.input_line)]
            elif override.is_discrete_sweep():
                choices[key] = [f"{key}={value}" for value in override.sweep_string_iterator()]
            else:
                raise InputError(
                    f"Cannot sweep over {override.input_line}. List the values, as in {key}=1,2,3, "
                    f"or give a range, as in {key}=range(1,4), or use hydra/sweeper=optuna."
                )
        return [list(job) for job in product(*choices.values())]

    def _representatives(self, jobs: list[list[str]]) -> list[list[str]]:
        """One job for each combination of keys and of choices from groups.

        Composing a job's config takes a tenth of a second, and only those can make it fail.
        """
        options_of = cache(self.loader.get_group_options)

        def form(override: str) -> str:
            key = override.partition("=")[0]
            is_group = options_of(key.lstrip("+~").partition("@")[0])
            return override if is_group or "{" in override else key

        return list({tuple(map(form, job)): job for job in jobs}.values())

    def _launch(self, batch: Sequence[Sequence[str]], first_number: int) -> list[Any]:
        assert self.launcher is not None
        started = time.time()
        try:
            returns = self.launcher.launch(batch, initial_job_idx=first_number)
        except Exception:
            await_submitted(self.launcher, started)
            raise
        # Reading a job's value raises its error, if it could not even store its failure.
        with redirect_stderr(io.StringIO()):
            return [job.return_value for job in returns]


# What Hydra and its launchers have no documented interface for.


def _run_hydra(task: Callable[[DictConfig], Any], arguments: list[str]) -> None:
    """``hydra.main`` takes its arguments only from ``sys.argv``. Unless this variable is set, it
    prints an error itself and exits, where connfit has a clearer message to give."""
    os.environ["HYDRA_FULL_ERROR"] = "1"
    sys.argv[1:] = arguments
    hydra.main("pkg://connfit.conf", "config", version_base="1.3")(task)()


def _register_plugin(plugin: Any) -> None:
    """Hydra accepts a plugin only if its name starts with ``hydra_plugins``. It would not find a
    real package of that name in an editable install, so the class's module is given that name."""
    sys.modules["hydra_plugins.connfit"] = sys.modules[__name__]
    plugin.__module__ = "hydra_plugins.connfit"
    Plugins.instance().register(plugin)


def _end_workers_with_command(launcher: Any) -> None:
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

    # The folder's name may hold %j, for a job's id. The files are below what comes before that.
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
            watcher = psutil.Process(int(job_id))
            if watcher.ppid() == os.getpid():
                watcher.wait()
