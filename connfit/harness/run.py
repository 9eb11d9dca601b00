"""One run, callable without the command line. It writes a folder and does not touch MLflow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from omegaconf import DictConfig, OmegaConf
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from connfit.analysis.result import Result
from connfit.analysis.uncertainty import Stage
from connfit.analysis.workflow import analyse
from connfit.data.dataset import Dataset
from connfit.errors import InputError
from connfit.evaluation.nested import Tick, no_tick
from connfit.harness.folder import write_result
from connfit.harness.settings import build, make_plan, resolved


def load_data(cfg: DictConfig) -> Dataset:
    dataset = build(resolved(cfg)["data"])
    if not isinstance(dataset, Dataset):
        raise InputError(
            f"{cfg.data._target_} returned a {type(dataset).__name__}. A data source must return "
            "a connfit.Dataset."
        )
    return dataset


def run_name(cfg: DictConfig, dataset: Dataset) -> str:
    """The main choices, and the others where they are not the default."""
    counts = cfg.model.get("n_components", cfg.n_components)
    counts = "/".join(map(str, counts)) if OmegaConf.is_list(counts) else counts
    grid = (
        cfg.lam_grid.name
        if cfg.lam_grid.get("value", "auto") == "auto"
        else f"{cfg.lam_grid.value:g}"
    )
    others = (
        (cfg.preprocess.name, "rms"), (cfg.cv.name, "stimuli"), (cfg.trials, "average"),
        (f"seed={cfg.seed}", "seed=0"),
    )  # fmt: skip
    parts = [dataset.name, cfg.model.name, cfg.solver.name, f"k={counts}", f"λ={grid}"]
    return " ".join(parts + [value for value, default in others if value != default])


def run(
    cfg: DictConfig, folder: str | Path, dataset: Dataset | None = None, progress: bool = False
) -> Result:
    """Evaluate, refit, explain and report, as the config says, and write it all into ``folder``."""
    config = resolved(cfg)
    plan = make_plan(config)
    dataset = load_data(cfg) if dataset is None else dataset
    with _stages(progress) as stage:
        result = analyse(dataset, plan, run_name(cfg, dataset), config, stage)
        done = stage("Report", 1)
        write_result(result, Path(folder))
        done()
    return result


@contextmanager
def _stages(shown: bool) -> Iterator[Stage]:
    """Progress bars on a terminal, and a line per stage in a log."""
    console = Console(stderr=True)

    def announce(name: str, steps: int) -> Tick:
        if shown:
            console.print(f"{name} ({steps} steps)" if steps > 1 else name, highlight=False)
        return no_tick

    if not (shown and console.is_terminal):
        yield announce
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True) as bars:

        def add_bar(name: str, steps: int) -> Tick:
            task = bars.add_task(name, total=steps)
            return lambda: bars.advance(task)

        yield add_bar
