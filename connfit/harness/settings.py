"""From a composed config to the plan of a run."""

import inspect
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from omegaconf import DictConfig, OmegaConf
from sklearn.base import clone

from connfit._validation import check_choice, check_count, check_flag
from connfit.analysis.uncertainty import Effort
from connfit.analysis.workflow import Plan
from connfit.data.preprocessing import Preprocessor
from connfit.errors import InputError
from connfit.evaluation.lam_grid import LamGrid
from connfit.evaluation.nested import Protocol
from connfit.evaluation.schemes import Scheme
from connfit.harness.overrides import literal

# The top-level keys that determine a result.
SCIENCE_KEYS = (
    "data", "preprocess", "model", "solver", "lam_grid", "cv", "versus",
    "n_components", "seed", "trials", "uncertainty", "analysis", "report",
)  # fmt: skip
STUDIES = ("post", "models", "validity", "recovery")
_AUTO_COUNTS = range(6)


def resolved(cfg: DictConfig) -> dict[str, Any]:
    """The settings that determine a result, as plain values."""
    science: Any = OmegaConf.to_container(
        OmegaConf.masked_copy(cfg, list(SCIENCE_KEYS)), resolve=True
    )
    return science


def check_config(cfg: DictConfig) -> None:
    """Raise InputError for any bad setting that can be known without the data."""
    make_plan(resolved(cfg))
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
        if isinstance(cause, TypeError) and "unexpected keyword" in str(cause):
            known = inspect.signature(get_object(settings["_target_"])).parameters
            for key in (key for key in settings if not key.startswith("_")):
                check_choice(f"A key of {settings['_target_']}", key, known)
        raise


def _escaped(value: Any) -> Any:
    """Resolved settings go through OmegaConf once more, where a path must stay as it is."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return literal(value) if isinstance(value, str) else value


def make_plan(config: dict[str, Any]) -> Plan:
    check_flag("analysis.boxed", config["analysis"]["boxed"])
    check_flag("report.figures", config["report"]["figures"])
    check_count("report.max_channels", config["report"]["max_channels"], 2)
    protocol = Protocol(
        scheme=_construct(Scheme, config, "cv"),
        preprocessor=_construct(Preprocessor, config, "preprocess"),
        grid=_grid(config["lam_grid"]),
        trials=config["trials"],
        seed=config["seed"],
    )
    counts = _counts(config["model"].get("n_components", config["n_components"]))
    has_rival = "_target_" in config["versus"]
    return Plan(
        candidates=_candidates(config["model"], config),
        rivals=_candidates(config["versus"], config) if has_rival else [],
        counts=counts,
        protocol=protocol,
        effort=_construct(Effort, config, "uncertainty"),
        boxed=config["analysis"]["boxed"],
    )


def _construct(cls: Any, config: dict[str, Any], group: str) -> Any:
    settings = {k: v for k, v in config[group].items() if k != "name" or cls is Scheme}
    for key in settings:
        check_choice(f"A key of {group}", key, vars(cls()))
    return cls(**settings)


def _grid(settings: dict[str, Any]) -> LamGrid:
    for key in settings:
        check_choice(
            "A key of lam_grid", key, ("name", "value", "values", "per_decade", "relative")
        )
    relative = settings.get("relative", False)
    check_flag("lam_grid.relative", relative)
    if settings.get("value") == "auto":
        return LamGrid([0.01], relative=True)
    values = [settings["value"]] if "value" in settings else settings.get("values")
    return LamGrid(values, settings.get("per_decade", 2), relative)


def _counts(setting: Any) -> list[int]:
    if setting == "auto":
        return list(_AUTO_COUNTS)
    counts = setting if isinstance(setting, list) and setting else [setting]
    for count in counts:
        check_count("n_components", count, 0, ", a list of them, or auto")
    return sorted(set(counts))


def _candidates(settings: dict[str, Any], config: dict[str, Any]) -> list[Any]:
    """The model with the solver's settings, once for each number of components if it has them."""
    settings = {key: value for key, value in settings.items() if key != "name"}
    model = build(settings)
    missing = [
        name for name in ("get_params", "fit", "predict_similarity") if not hasattr(model, name)
    ]
    if missing or "lam" not in model.get_params():
        raise InputError(
            f"{settings['_target_']} lacks {', '.join(missing) or 'a lam parameter'}. A model is a "
            "scikit-learn estimator with lam, fit, predict_similarity, transform and connectivity_."
        )
    for key in ("lam", "target", "scale_target"):
        if key in settings:
            raise InputError(
                f"A run sets a model's {key} itself. Use lam_grid, data and preprocess."
            )
    params, solver = model.get_params(), dict(config["solver"])
    solver["solver"] = solver.pop("name")
    model.set_params(**{k: v for k, v in solver.items() if k in params and k not in settings})
    models = [model]
    if "n_components" in params:
        counts = _counts(settings.get("n_components", config["n_components"]))
        models = [clone(model).set_params(n_components=count) for count in counts]
    for model in models:
        if hasattr(model, "_check_params"):
            model._check_params()
    return models
