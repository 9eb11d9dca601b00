"""One run from a config: load the data, analyse them, and save. It does not touch MLflow."""

import warnings
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from connfit._secrets import redacted
from connfit.api import Result, analyse
from connfit.config import GROUPS, ReportOptions, default_keys
from connfit.data.dataset import Dataset
from connfit.errors import ConnfitWarning, InputError
from connfit.harness.references import stored_form
from connfit.harness.settings import analysis_config, build, resolved
from connfit.report import page
from connfit.storage.folder import check_run_folder
from connfit.storage.writing import PRIVATE


def run(
    cfg: DictConfig,
    folder: str | Path,
    dataset: Dataset | None = None,
    progress: bool = False,
    command: str | None = None,
) -> Result:
    """Analyse as the config says, and write the result into ``folder``.

    A folder in which the run could replace a file of the user's is refused before the work.

    Args:
        dataset: data to use in place of ``cfg.data``. The run then records their name instead.
        progress: whether to show the progress of long work.
        command: the command that reruns this, to be stored with the result. That command loads
            ``cfg.data``, so any ``dataset`` must then be the data that those settings give.
    """
    config = resolved(cfg)
    arguments = vars(analysis_config(config))
    check_run_folder(Path(folder).expanduser(), page.file_names())
    stored_config = stored_form(cfg, config)
    if dataset is None:
        dataset = load_data(config["data"])
    elif command is None:
        stored_config["data"] = {"name": dataset.name}
    result = analyse(dataset, **arguments, name=run_name(cfg, config, dataset), progress=progress)
    result = replace(result, config=stored_config, command=command)
    with warnings.catch_warnings():
        # The stored result lists its warnings itself.
        warnings.simplefilter("ignore", ConnfitWarning)
        return _save(result, Path(folder).expanduser(), ReportOptions.from_keys(config))


def _save(result: Result, folder: Path, options: ReportOptions) -> Result:
    """If a file has come in the way during the work, the run is kept elsewhere in the folder."""
    try:
        return result.save(folder, **vars(options))
    except InputError as refusal:
        spare = folder / PRIVATE / "unplaced" / f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
        result.save(spare, **vars(options))
        raise InputError(f"{refusal} The finished run is in {spare}.") from refusal


def load_data(source: dict[str, Any]) -> Dataset:
    """The data set of the resolved ``data`` group.

    It carries its source's warnings, which the run shows on its first screen.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConnfitWarning)
        dataset = build(source)
    if not isinstance(dataset, Dataset):
        raise InputError(
            f"{source.get('_target_')} returned a {type(dataset).__name__}. A data source must "
            "return a connfit.Dataset."
        )
    doubts = list(dataset.warnings)
    for warning in caught:
        if warning.category is not ConnfitWarning:
            warnings.showwarning(
                warning.message, warning.category, warning.filename, warning.lineno
            )
        elif str(warning.message) not in doubts:
            doubts.append(str(warning.message))
    if len(doubts) > len(dataset.warnings):
        return dataset.replace(warnings=doubts)
    return dataset


def run_name(cfg: DictConfig, config: dict[str, Any], dataset: Dataset) -> str:
    """The main choices, and the others where they are not the default.

    Args:
        config: the resolved settings, which lack a solver or a λ grid that the run cannot use.
    """
    words = [dataset.name, cfg.model.name]
    if "solver" in config:
        words.append(cfg.solver.name)
    counts = config["model"].get("n_components", config["n_components"])
    words.append(f"k={'/'.join(map(str, counts)) if isinstance(counts, list) else counts}")
    if "lam_grid" in config:
        lam = config["lam_grid"].get("value", "auto")
        words.append(f"λ={cfg.lam_grid.name}" if lam == "auto" else f"λ={lam:g}")

    for group in ("preprocess", "cv"):
        default_option = next(iter(GROUPS[group]))
        if config[group]["name"] != default_option:
            words.append(config[group]["name"])
    defaults = default_keys()
    if config["trials"] != defaults["trials"]:
        words.append(config["trials"])
    words += [f"{key}={config[key]}" for key in ("animals", "seed") if config[key] != defaults[key]]
    return redacted(" ".join(words))
