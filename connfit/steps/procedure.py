"""A config as the objects that the steps take, checked before any data are touched."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline

from connfit._checks import check_choice, check_count, check_flag
from connfit._flat import as_plain
from connfit.config import LAM_GRIDS, N_COMPONENTS, PREPROCESSING, Config, CvSettings
from connfit.data.preprocessing import Preprocessor
from connfit.errors import InputError
from connfit.estimators import contract
from connfit.estimators.free import FreeConnectivity
from connfit.evaluation.baselines import BASELINES, Baseline, Predictor
from connfit.evaluation.folds import CrossValidation
from connfit.evaluation.search import ConnectivityCV
from connfit.evaluation.selection import LamGrid, Search, given_lam

# The numbers of modes that n_components=auto chooses among.
_AUTO_COUNTS = (0, 1, 2, 3, 4, 5)
# The λ of lam_grid=fixed, as a multiple of its unit, unless a value is given.
_FIXED_LAM = 0.01
# A baseline's name becomes part of metrics, in which these words already mean something.
_RESERVED_WORDS = (
    *("test", "train", "model", "versus", "ceiling", "anchored", "responses"),
    *("modes", "null", "unseen", "animal", "low", "high"),
    *(baseline.name for baseline in BASELINES),
)


@dataclass(frozen=True, eq=False)
class Procedure:
    """What will be fitted, and how it will be scored.

    Attributes:
        config: the settings that this was built from.
        search: the model, with the parameters to choose for it.
        mode_counts: the numbers of modes to choose among. They are a parameter of some models,
            and for the others only the number to explain.
        rival: the same as ``search``, for a second model.
        validation: the folds and the preprocessing.
    """

    config: Config
    search: Search
    mode_counts: Sequence[int]
    rival: Search | None
    validation: CrossValidation
    baselines: Sequence[Baseline]

    @classmethod
    def of(cls, config: Config) -> Self:
        """Build every object, and refuse any bad setting that can be known without the data."""
        own_baselines = config.baselines or {}
        if not isinstance(own_baselines, Mapping):
            raise InputError('Give the baselines by name, as in baselines={"nearest": function}.')
        config, input_steps = _without_pipeline(config)
        config, more = _without_search(config)
        model = FreeConnectivity() if config.model is None else config.model
        search, mode_counts = _search(model, config.lam_grid, config.n_components)
        search = replace(search, more={**more, **search.more})
        rival = None
        if config.versus is not None:
            rival, _ = _search(config.versus, config.lam_grid, None)
        preprocessor = _preprocessor(config.preprocess)
        scales_itself = any(
            getattr(candidate, "scale_target", False) is True
            for candidate in (model, config.versus)
        )
        if scales_itself and not preprocessor.rms:
            raise InputError(
                "An analysis matches the layers' scales itself, for the baselines too. Use "
                "preprocess='rms' in place of the model's scale_target."
            )
        validation = CrossValidation(
            _cv(config.cv), preprocessor, config.trials, config.seed, input_steps
        )
        baselines = [*BASELINES]
        baselines += [_baseline(name, predict) for name, predict in own_baselines.items()]
        return cls(config, search, mode_counts, rival, validation, baselines)

    @property
    def models(self) -> list[Any]:
        """The model, and the second one if there is one."""
        return [search.model for search in (self.search, self.rival) if search]

    @property
    def model_validation(self) -> CrossValidation:
        """``validation``, with the input adjusted only if the first model asks for that."""
        return self.validation.for_model(self.search.model)

    def content_of(self, search: Search) -> Any:
        """All that decides a cross-validation of this search, besides the data; or None.

        A user's own code may change while its name does not, so it has no content to go by.
        """
        own_model = not type(search.model).__module__.startswith("connfit.")
        if own_model or self.config.baselines or self.validation.input_steps is not None:
            return None
        return search, self.validation, [baseline.name for baseline in self.baselines]

    @property
    def needs_matched_channels(self) -> bool:
        return any(contract.fits_responses(model) for model in self.models)

    def for_channels(self, n_channels: int) -> Self:
        """The procedure without numbers of modes that exceed the input's channels."""
        counts = [count for count in self.mode_counts if count <= n_channels]
        only_explained = not contract.has_parameter(self.search.model, "n_components")
        if not counts and only_explained and self.mode_counts[0] <= N_COMPONENTS:
            # The default number of modes to explain must not stand in the way of one channel.
            counts = [n_channels]
        if not counts:
            raise InputError(
                f"n_components exceeds the {n_channels} input channels. Use at most {n_channels}."
            )
        search = self.search
        if "n_components" in search.more:
            search = replace(search, more={**search.more, "n_components": counts})
        return replace(self, mode_counts=counts, search=search)

    def as_keys(self, data_name: str) -> dict[str, Any]:
        """The settings as plain values, under the keys that the command uses."""
        scaling, counts = self.validation.preprocessor.get_params(), self.mode_counts
        del scaling["target"]
        keys = {
            "data": {"name": data_name},
            "preprocess": {"name": _name_of(scaling, PREPROCESSING, "custom"), **scaling},
            "model": _model_keys(self.search.model),
            "cv": asdict(self.validation.cv),
            "versus": _rival_keys(self.rival) if self.rival else {"name": "none"},
            "n_components": counts[0] if len(counts) == 1 else counts,
            "baselines": self.config.baselines or {},
            **self.config.as_keys(),
        }
        if self.search.uses_lam_grid:
            keys["lam_grid"] = _lam_grid_keys(self.search.lam_grid)
        if self.validation.input_steps is not None:
            keys["preprocess"]["steps"] = [repr(step) for step in self.validation.input_steps]
        if searched := {k: v for k, v in self.search.more.items() if k != "n_components"}:
            keys["model"]["param_grid"] = searched
        return as_plain(keys)


# A pipeline or a search, given as the model, is taken apart into the settings that it stands for.


def _without_pipeline(config: Config) -> tuple[Config, Pipeline | None]:
    """The config with the pipeline's last step as its model, and the transformers before that.

    A ``Preprocessor`` just before the model takes the place of the setting ``preprocess``.
    """
    if not isinstance(config.model, Pipeline):
        return config, None
    *steps, (_, model) = config.model.steps
    steps = [(name, step) for name, step in steps if step not in (None, "passthrough")]
    config = replace(config, model=model)
    if steps and isinstance(steps[-1][1], Preprocessor):
        _, preprocessor = steps.pop()
        if config.preprocess != Config.preprocess:
            _refuse_twice("preprocess", "the pipeline's Preprocessor")
        config = replace(config, preprocess=preprocessor)
    if any(isinstance(step, Preprocessor) and step.adjust for _, step in steps):
        raise InputError(
            "Preprocessor(adjust=True) must come just before the model, since a later step would "
            "undo its work. Move it there."
        )
    return config, Pipeline(steps) if steps else None


def _without_search(config: Config) -> tuple[Config, Mapping[str, Sequence[Any]]]:
    """The config with the estimator of a ``ConnectivityCV`` as its model, and its ``param_grid``.

    The search's folds become the inner folds, since those are the ones that choose parameters.
    """
    search = config.model
    if not isinstance(search, ConnectivityCV):
        return config, {}
    config = replace(config, model=search.estimator)
    if not isinstance(search.lams, str) or search.lams != "auto":
        if config.lam_grid is not None:
            _refuse_twice("lam_grid", "ConnectivityCV's lams")
        config = replace(config, lam_grid=search.lams)
    elif config.lam_grid is None:
        # A search replaces any λ that its estimator was given.
        config = replace(config, lam_grid="auto")
    if search.n_components_grid is not None:
        if config.n_components is not None:
            _refuse_twice("n_components", "ConnectivityCV's n_components_grid")
        config = replace(config, n_components=search.n_components_grid)
    if search.random_state not in (None, Config.seed):
        if config.seed not in (search.random_state, Config.seed):
            _refuse_twice("seed", "ConnectivityCV's random_state")
        config = replace(config, seed=search.random_state)

    n_inner = search.cv.n_splits if type(search.cv) is KFold else search.cv
    if n_inner is not None and not isinstance(n_inner, Integral):
        raise InputError(
            "An analysis deals its own folds inside each training set, so it cannot use "
            f"ConnectivityCV's {type(search.cv).__name__}. Give that a number of folds, and say "
            "what to hold out with analyse's cv, as in cv='groups'."
        )
    if n_inner not in (None, CvSettings.n_inner):
        cv = _cv(config.cv)
        if cv.n_inner not in (n_inner, CvSettings.n_inner):
            _refuse_twice("cv's n_inner", "ConnectivityCV's cv")
        config = replace(config, cv=replace(cv, n_inner=int(n_inner)))
    return config, search.param_grid or {}


def _refuse_twice(setting: str, source: str) -> None:
    raise InputError(
        f"{setting} is given twice: to analyse, and as {source}. Leave one of them out."
    )


# From a setting to its object.


def _search(model: Any, lam_grid: Any, n_components: Any) -> tuple[Search, list[int]]:
    """The model's search, and the numbers of modes to choose among."""
    contract.require_methods(model, check_parameters=False)
    fits_modes = contract.has_parameter(model, "n_components")
    if n_components is None:
        n_components = model.n_components if fits_modes else N_COMPONENTS
    counts = _mode_counts(n_components)
    if lam_grid is None and contract.has_parameter(model, "lam"):
        lam_grid = given_lam(model)

    model, more = clone(model), {}
    if fits_modes:
        for count in reversed(counts):
            contract.require_methods(model.set_params(n_components=count))
        if len(counts) > 1:
            more["n_components"] = counts
    else:
        contract.require_methods(model)
    return Search(model, _lam_grid(lam_grid), more), counts


def _mode_counts(setting: Any) -> list[int]:
    if isinstance(setting, str) and setting == "auto":
        return list(_AUTO_COUNTS)
    counts = [] if isinstance(setting, str) or not np.iterable(setting) else list(setting)
    if not counts:
        counts = [setting]
    for count in counts:
        check_count("n_components", count, 0, ", a list of them, or auto")
    return sorted({int(count) for count in counts})


def _lam_grid(setting: Any) -> LamGrid:
    if setting is None:
        setting = "auto"
    if isinstance(setting, str):
        check_choice("lam_grid", setting, LAM_GRIDS)
        setting = LAM_GRIDS[setting]
    if isinstance(setting, LamGrid):
        return setting
    if isinstance(setting, Real):
        return LamGrid([setting])  # type: ignore[list-item]
    if not isinstance(setting, Mapping):
        return LamGrid(list(setting) if np.iterable(setting) else setting)

    keys = dict(setting)
    check_flag("lam_grid.relative", keys.get("relative", False))
    if "value" in keys:
        value = keys.pop("value")
        if value == "auto":
            keys |= {"values": [_FIXED_LAM], "relative": True}
        else:
            keys["values"] = [value]
    return _from_keys(LamGrid, "lam_grid", keys)


def _cv(setting: Any) -> CvSettings:
    if isinstance(setting, CvSettings):
        return setting
    if isinstance(setting, Mapping):
        return _from_keys(CvSettings, "cv", setting)
    if isinstance(setting, Integral):
        return CvSettings(n_splits=int(setting))
    return CvSettings(setting)


def _preprocessor(setting: Any) -> Preprocessor:
    if isinstance(setting, Preprocessor):
        preprocessor = clone(setting)
    elif isinstance(setting, Mapping):
        preprocessor = _from_keys(Preprocessor, "preprocess", setting)
    else:
        check_choice("preprocess", setting, PREPROCESSING)
        preprocessor = Preprocessor(**PREPROCESSING[setting])
    preprocessor.check_params()
    return preprocessor


def _from_keys(cls: Any, group: str, keys: Mapping[str, Any]) -> Any:
    """Where ``name`` is no parameter, it only says which of the group's options this is."""
    parameters = vars(cls())
    for key in keys:
        check_choice(f"A key of {group}", key, {"name": None, **parameters})
    return cls(**{key: value for key, value in keys.items() if key in parameters})


def _baseline(name: str, predict: Predictor) -> Baseline:
    well_formed = re.fullmatch(r"[A-Za-z]\w*", str(name), re.ASCII)
    if not well_formed or set(name.split("_")) & set(_RESERVED_WORDS):
        raise InputError(
            f"A baseline cannot be named {name!r}, since its name becomes part of metrics such as "
            "r2_NAME. Use letters, digits and _, and none of the words "
            f"{', '.join(_RESERVED_WORDS)}."
        )
    if not callable(predict):
        raise InputError(f"The baseline {name} must be a function, not {predict!r}.")
    return Baseline(name, f"the {name} baseline", predict)


# From an object back to its keys.


def _name_of(value: Any, options: Mapping[str, Any], otherwise: str) -> str:
    """The name of the first option that equals the value."""
    for name, option in options.items():
        if option == value:
            return name
    return otherwise


def _model_keys(model: Any) -> dict[str, Any]:
    cls, params = type(model), model.get_params(deep=False)
    for set_by_run in ("lam", "target", "n_components"):
        params.pop(set_by_run, None)
    name = cls.__name__.removesuffix("Connectivity") or cls.__name__
    return {"name": name.lower(), "_target_": cls, **params}


def _lam_grid_keys(grid: LamGrid) -> dict[str, Any]:
    name = _name_of(grid, {name: _lam_grid(name) for name in LAM_GRIDS}, "list")
    if grid.values is None:
        return {"name": name, "per_decade": grid.per_decade}
    return {"name": name, "values": grid.values, "relative": grid.relative}


def _rival_keys(rival: Search) -> dict[str, Any]:
    keys = _model_keys(rival.model)
    if contract.has_parameter(rival.model, "n_components"):
        keys["n_components"] = rival.more.get("n_components", rival.model.n_components)
    if rival.uses_lam_grid:
        keys["lam_grid"] = _lam_grid_keys(rival.lam_grid)
    return keys
