"""From a composed config to the arguments of ``analyse`` and ``save``."""

import inspect
from contextlib import suppress
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from omegaconf import DictConfig, OmegaConf

from connfit._validation import check_choice, check_count, check_flag
from connfit.analysis.settings import LAM_GRIDS, Settings
from connfit.errors import InputError
from connfit.estimators import contract
from connfit.evaluation.lam_grid import LamGrid
from connfit.evaluation.selection import Search
from connfit.harness.overrides import literal
from connfit.report.options import ReportOptions

# The top-level keys that determine a result.
SCIENCE_KEYS = (
    "data", "preprocess", "model", "solver", "lam_grid", "cv", "versus", "baselines",
    "n_components", "seed", "trials", "animals", "uncertainty", "analysis", "report",
)  # fmt: skip
STUDIES = ("post", "models", "validity", "recovery", "matched")
_UNCERTAINTY = ("bootstrap", "shuffles", "permutations", "stability", "ceiling")


def resolved(cfg: DictConfig) -> dict[str, Any]:
    """The settings that determine a result, as plain values.

    A solver or a λ grid that no model of the run can use is left out. A sweep over those then
    recognises such a model's jobs as the same work, and does it once.
    """
    config: Any = OmegaConf.to_container(
        OmegaConf.masked_copy(cfg, list(SCIENCE_KEYS)), resolve=True
    )
    # A model that cannot be built is reported by check_config, in its own words.
    with suppress(Exception):
        models = [_built(config[group]) for group in _groups_with_models(config)]
        if not any(_solver_settings(model, config["solver"]) for model in models):
            del config["solver"]
        if not any(Search(model).uses_lam_grid for model in models):
            del config["lam_grid"]
    return config


def check_config(cfg: DictConfig) -> None:
    """Raise InputError for any bad setting that can be known without the data."""
    config = resolved(cfg)
    Settings.of(**analysis_arguments(config))
    ReportOptions(**report_arguments(config))
    for key in ("force", "tracking.enabled"):
        check_flag(key, OmegaConf.select(cfg, key))
    if cfg.threads is not None:
        check_count("threads", cfg.threads, 1, ", or null")
    register = str(cfg.tracking.register)
    if not register.strip() or set(register) & set("/:%@"):
        raise InputError(f"tracking.register cannot be {register!r}. Use a name without / : % @.")
    if cfg.get("study") is not None:
        check_choice("study", cfg.study, STUDIES)


def build(settings: dict[str, Any]) -> Any:
    """Call a group's ``_target_``, and let an error meant for the user through unwrapped."""
    try:
        return instantiate(_escaped(settings), _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__
        if isinstance(cause, InputError):
            raise cause from None
        if isinstance(cause, ImportError):
            raise InputError(
                f"Cannot import {settings.get('_target_')}: {cause.__cause__ or cause}. Check its "
                "spelling, and install its module or put its folder on PYTHONPATH."
            ) from error
        if isinstance(cause, TypeError):
            known = inspect.signature(get_object(settings["_target_"])).parameters
            open_ended = any(p.kind is p.VAR_KEYWORD for p in known.values())
            for key in (key for key in settings if not (open_ended or key.startswith("_"))):
                check_choice(f"A key of {settings['_target_']}", key, known)
        raise


def _escaped(value: Any) -> Any:
    """``instantiate`` resolves settings twice more, and a path must stay as it is."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return literal(literal(value)) if isinstance(value, str) else value


def analysis_arguments(config: dict[str, Any]) -> dict[str, Any]:
    for key in config["uncertainty"]:
        check_choice("A key of uncertainty", key, _UNCERTAINTY)
    models = {group: _model(config[group], config) for group in _groups_with_models(config)}
    return {
        "model": models["model"],
        "versus": models.get("versus"),
        "n_components": config["model"].get("n_components", config["n_components"]),
        "cv": config["cv"],
        "preprocess": {k: v for k, v in config["preprocess"].items() if k != "name"},
        "lam_grid": _grid(config["lam_grid"]) if "lam_grid" in config else None,
        "baselines": {name: _baseline(name, entry) for name, entry in config["baselines"].items()},
        "boxed": config["analysis"]["boxed"],
        "max_channels": config["report"]["max_channels"],
        **{key: config[key] for key in ("trials", "animals", "seed")},
        **config["uncertainty"],
    }


def report_arguments(config: dict[str, Any]) -> dict[str, Any]:
    for key in config["report"]:
        check_choice("A key of report", key, ("max_channels", *vars(ReportOptions())))
    return {key: value for key, value in config["report"].items() if key != "max_channels"}


def _grid(settings: dict[str, Any]) -> LamGrid:
    for key in settings:
        check_choice(
            "A key of lam_grid", key, ("name", "value", "values", "per_decade", "relative")
        )
    relative = settings.get("relative", False)
    check_flag("lam_grid.relative", relative)
    if settings.get("value") == "auto":
        return LAM_GRIDS["fixed"]
    values = [settings["value"]] if "value" in settings else settings.get("values")
    return LamGrid(values, settings.get("per_decade", 2), relative)


def _baseline(name: str, entry: Any) -> Any:
    if not isinstance(entry, dict) or "_target_" not in entry:
        raise InputError(
            f"The baseline {name} needs a function: +baselines.{name}._target_=MODULE.FUNCTION."
        )
    return build(entry | {"_partial_": True})


def _groups_with_models(config: dict[str, Any]) -> list[str]:
    return ["model", "versus"] if "_target_" in config["versus"] else ["model"]


def _built(settings: dict[str, Any]) -> Any:
    return build({key: value for key, value in settings.items() if key != "name"})


def _solver_settings(model: Any, solver: dict[str, Any]) -> dict[str, Any]:
    """Those of the solver's keys that the model has as parameters."""
    named = {"solver" if key == "name" else key: value for key, value in solver.items()}
    return {key: value for key, value in named.items() if contract.has_parameter(model, key)}


def _model(settings: dict[str, Any], config: dict[str, Any]) -> Any:
    """The model, with the solver's settings and the number of components if it takes them."""
    for key in ("lam", "target", "scale_target"):
        if key in settings:
            raise InputError(
                f"A run sets a model's {key} itself. Use lam_grid, data and preprocess."
            )
    model = _built(settings)
    contract.require_methods(model, check_parameters=False)
    shared = _solver_settings(model, config.get("solver", {}))
    if contract.has_parameter(model, "n_components"):
        shared["n_components"] = config["n_components"]
    return model.set_params(**{key: value for key, value in shared.items() if key not in settings})
