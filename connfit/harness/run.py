"""One run from a config: load the data, analyse them, and save. It does not touch MLflow."""

import warnings
from dataclasses import replace
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from connfit.api import Result, analyse
from connfit.config import ReportOptions
from connfit.data.dataset import Dataset
from connfit.errors import ConnfitWarning, InputError
from connfit.harness.settings import analysis_config, build, resolved


def load_data(cfg: DictConfig) -> Dataset:
    """The data set. It carries its source's warnings, which the run shows on its first screen."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConnfitWarning)
        dataset = build(resolved(cfg)["data"])
    if not isinstance(dataset, Dataset):
        raise InputError(
            f"{cfg.data._target_} returned a {type(dataset).__name__}. A data source must return "
            "a connfit.Dataset."
        )
    doubts = list(dataset.warnings)
    for each in caught:
        if each.category is not ConnfitWarning:
            warnings.showwarning(each.message, each.category, each.filename, each.lineno)
        elif str(each.message) not in doubts:
            doubts.append(str(each.message))
    return dataset.replace(warnings=doubts) if len(doubts) > len(dataset.warnings) else dataset


def run_name(cfg: DictConfig, dataset: Dataset) -> str:
    """The main choices, and the others where they are not the default."""
    config, counts = resolved(cfg), cfg.model.get("n_components", cfg.n_components)
    counts = "/".join(map(str, counts)) if OmegaConf.is_list(counts) else counts
    value = cfg.lam_grid.get("value", "auto")
    grid = cfg.lam_grid.name if value == "auto" else f"{value:g}"
    parts = [dataset.name, cfg.model.name]
    if "solver" in config:
        parts.append(cfg.solver.name)
    parts.append(f"k={counts}")
    if "lam_grid" in config:
        parts.append(f"λ={grid}")
    others = (
        (cfg.preprocess.name, "rms"), (cfg.cv.name, "stimuli"), (cfg.trials, "average"),
        (f"animals={cfg.animals}", "animals=auto"), (f"seed={cfg.seed}", "seed=0"),
    )  # fmt: skip
    return " ".join(parts + [value for value, default in others if value != default])


def run(
    cfg: DictConfig,
    folder: str | Path,
    dataset: Dataset | None = None,
    progress: bool = False,
    command: str | None = None,
) -> Result:
    """Analyse as the config says, and write the result into ``folder``.

    Args:
        dataset: data to use in place of ``cfg.data``. The run then records their name instead.
        command: the command that reruns this, to be stored with the result. That command loads
            ``cfg.data``, so any ``dataset`` must then be what ``load_data(cfg)`` gave.
    """
    config = resolved(cfg)
    arguments = vars(analysis_config(config))
    if dataset is None:
        dataset = load_data(cfg)
    elif command is None:
        config["data"] = {"name": dataset.name}
    result = analyse(dataset, **arguments, name=run_name(cfg, dataset), progress=progress)
    with warnings.catch_warnings():
        # The stored result lists its warnings itself.
        warnings.simplefilter("ignore", ConnfitWarning)
        return replace(result, config=config, command=command).save(
            folder, **vars(ReportOptions.from_keys(config))
        )
