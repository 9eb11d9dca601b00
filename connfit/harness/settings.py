"""From a composed config to the arguments of ``analyse`` and ``save``."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError

from connfit._checks import check_choice, check_count, check_flag
from connfit.config import Config, ReportOptions, default_keys
from connfit.errors import InputError
from connfit.estimators import contract
from connfit.evaluation.selection import Search
from connfit.harness.overrides import key_to_use, literal
from connfit.harness.references import hide_environment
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


def resolved(cfg: DictConfig) -> dict[str, Any]:
    """The settings that determine a result, as plain values.

    A solver or a λ grid that no model of the run can use is left out. A sweep over those then
    recognises such a model's jobs as the same work, and does it once.
    """
    hide_environment(cfg)
    try:
        config = {key: _plain(cfg[key]) for key in cfg if key in SCIENCE_KEYS}
    except InterpolationResolutionError as error:
        cause = str(error).partition("\n")[0].rpartition("resolving interpolation: ")[2].strip('"')
        raise InputError(
            f"The setting {error.full_key} cannot be filled in: {cause}. Set what it refers to, "
            "or give it a value."
        ) from error
    # A model that cannot be built is reported by check_config, in its own words.
    with suppress(Exception):
        models = [_build_model(config[group]) for group in _groups_with_models(config)]
        if not any(_solver_settings(model, config["solver"]) for model in models):
            del config["solver"]
        if not any(Search(model).uses_lam_grid for model in models):
            del config["lam_grid"]
    return config


def _plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def check_config(cfg: DictConfig) -> dict[str, Any]:
    """``resolved(cfg)``, or InputError for any bad setting that can be known without the data."""
    config = resolved(cfg)
    Procedure.of(analysis_config(config))
    ReportOptions.from_keys(config)
    for key in ("force", "tracking.enabled", "tracking.all_metrics"):
        check_flag(key, OmegaConf.select(cfg, key))
    if cfg.threads is not None:
        check_count("threads", cfg.threads, 1, ", or null")
    register = str(cfg.tracking.register)
    if not register.strip() or set(register) & set("/:%@"):
        raise InputError(f"tracking.register cannot be {register!r}. Use a name without / : % @.")
    if cfg.get("study") is not None:
        # This loads Matplotlib, which a run may not need.
        from connfit.comparison.summaries import STUDIES

        check_choice("study", cfg.study, STUDIES)
    objectives = cfg.objective if OmegaConf.is_list(cfg.objective) else [cfg.objective]
    if not all(isinstance(name, str) for name in objectives):
        raise InputError(
            f"objective cannot be {cfg.objective!r}. Give the name of a metric, such as r2_test."
        )
    return config


def build(settings: dict[str, Any]) -> Any:
    """Call a group's ``_target_``. An error that it raises is not wrapped in one of Hydra's."""
    try:
        return instantiate(_escaped(settings), _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__
        if isinstance(cause, ImportError):
            raise InputError(
                f"Cannot import {settings.get('_target_')}: {cause.__cause__ or cause}. Check its "
                "spelling, and install its module or put its folder on PYTHONPATH."
            ) from error
        if isinstance(cause, TypeError):
            _check_keys(settings)
        if cause is None:
            raise
    raise cause


def _check_keys(settings: dict[str, Any]) -> None:
    """Raise InputError for a key that the group's ``_target_`` does not take."""
    parameters = inspect.signature(get_object(settings["_target_"])).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for key in settings:
        if not key.startswith("_"):
            check_choice(f"A key of {settings['_target_']}", key, parameters)


def targets(settings: Any) -> Iterator[str]:
    """Every ``_target_`` that a config names, at any depth."""
    if isinstance(settings, dict):
        if isinstance(settings.get("_target_"), str):
            yield settings["_target_"]
        settings = list(settings.values())
    if isinstance(settings, list):
        for item in settings:
            yield from targets(item)


def foreign_packages(settings: Any) -> set[str]:
    """The top-level packages, other than connfit, that any ``_target_`` in a config names."""
    return {target.partition(".")[0] for target in targets(settings)} - {"connfit"}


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
        if isinstance(known, dict) and known:
            for key in config[group]:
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
            raise InputError(f"A run sets a model's {key} itself. {key_to_use(key, settings[key])}")
    model = _build_model(settings)
    contract.require_methods(model, check_parameters=False)
    shared = _solver_settings(model, config.get("solver", {}))
    if contract.has_parameter(model, "n_components"):
        shared["n_components"] = config["n_components"]
    return model.set_params(**{key: value for key, value in shared.items() if key not in settings})
