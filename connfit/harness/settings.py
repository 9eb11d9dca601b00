"""From a composed config to the arguments of ``analyse`` and ``save``."""

import inspect
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from connfit._checks import check_choice, check_count, check_flag
from connfit._secrets import hide
from connfit.config import Config, ReportOptions, default_keys
from connfit.errors import InputError
from connfit.estimators import contract
from connfit.evaluation.selection import Search
from connfit.harness.overrides import literal
from connfit.steps.procedure import Procedure

# The top-level keys that determine a result.
SCIENCE_KEYS = (
    "data",
    "preprocess",
    "model",
    "solver",
    "lam_grid",
    "cv",
    "versus",
    *default_keys(),
)
STUDIES = ("post", "models", "validity", "recovery", "matched", "learning_curve")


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
        models = [_build_model(config[group]) for group in _groups_with_models(config)]
        if not any(_solver_settings(model, config["solver"]) for model in models):
            del config["solver"]
        if not any(Search(model).uses_lam_grid for model in models):
            del config["lam_grid"]
    return config


def check_config(cfg: DictConfig) -> None:
    """Raise InputError for any bad setting that can be known without the data."""
    config = resolved(cfg)
    Procedure.of(analysis_config(config))
    ReportOptions.from_keys(config)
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


def targets(settings: Any) -> Iterator[str]:
    """Every ``_target_`` that a config names, at any depth."""
    if isinstance(settings, dict):
        if isinstance(settings.get("_target_"), str):
            yield settings["_target_"]
        settings = list(settings.values())
    if isinstance(settings, list):
        for item in settings:
            yield from targets(item)


def with_environment(stored: Any) -> Any:
    """A run's stored settings, with the value of each reference to the environment put back."""
    if isinstance(stored, dict):
        return {key: with_environment(item) for key, item in stored.items()}
    if isinstance(stored, list):
        return [with_environment(item) for item in stored]
    if not isinstance(stored, str) or "${oc.env:" not in stored:
        return stored
    try:
        values: Any = OmegaConf.to_container(OmegaConf.create([stored]), resolve=True)
    except OmegaConfBaseException as error:
        raise InputError(
            f"The run's setting {stored} cannot be filled in from the environment. Set its "
            "variable as it was for the run."
        ) from error
    for name in re.findall(r"\$\{oc\.env:(\w+)", stored):
        hide(os.environ.get(name, ""), f"${{oc.env:{name}}}")
    return values[0]


def _escaped(value: Any) -> Any:
    """``instantiate`` resolves settings twice more, and a path must stay as it is."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return literal(literal(value)) if isinstance(value, str) else value


def analysis_config(config: dict[str, Any]) -> Config:
    """The arguments of ``analyse``, from the resolved keys."""
    for group, known in default_keys().items():
        for key in config[group] if known and isinstance(known, dict) else ():
            check_choice(f"A key of {group}", key, known)
    models = {group: _model(config[group], config) for group in _groups_with_models(config)}
    return Config.from_keys(
        config,
        **models,
        n_components=config["model"].get("n_components", config["n_components"]),
        cv=config["cv"],
        preprocess=config["preprocess"],
        lam_grid=config.get("lam_grid"),
        baselines={name: _baseline(name, entry) for name, entry in config["baselines"].items()},
    )


def _baseline(name: str, entry: Any) -> Any:
    if not isinstance(entry, dict) or "_target_" not in entry:
        raise InputError(
            f"The baseline {name} needs a function: +baselines.{name}._target_=MODULE.FUNCTION."
        )
    return build(entry | {"_partial_": True})


def _groups_with_models(config: dict[str, Any]) -> list[str]:
    return ["model", "versus"] if "_target_" in config["versus"] else ["model"]


def _build_model(settings: dict[str, Any]) -> Any:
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
    model = _build_model(settings)
    contract.require_methods(model, check_parameters=False)
    shared = _solver_settings(model, config.get("solver", {}))
    if contract.has_parameter(model, "n_components"):
        shared["n_components"] = config["n_components"]
    return model.set_params(**{key: value for key, value in shared.items() if key not in settings})
