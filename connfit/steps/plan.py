"""A config as the objects that the steps take, checked before any data are touched."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from connfit._checks import check_choice, check_count, check_flag
from connfit._flat import as_plain
from connfit.config import LAM_GRIDS, N_COMPONENTS, PREPROCESSING, Config
from connfit.data.preprocessing import Preprocessor
from connfit.errors import InputError
from connfit.estimators import contract
from connfit.estimators.free import FreeConnectivity
from connfit.evaluation.baselines import BASELINES, Baseline, Predictor
from connfit.evaluation.lam_grid import LamGrid
from connfit.evaluation.nested import CrossValidation
from connfit.evaluation.schemes import Scheme
from connfit.evaluation.selection import Search, given_lam

_TAKEN = "test|train|model|versus|ceiling|anchored|responses|modes|null|unseen|animal|low|high"


@dataclass(frozen=True, eq=False)
class Plan:
    """``counts`` are the numbers of modes to choose among, and ``rival`` is the second model."""

    config: Config
    search: Search
    counts: Sequence[int]
    rival: Search | None
    validation: CrossValidation
    baselines: Sequence[Baseline]

    @classmethod
    def of(cls, config: Config) -> Self:
        model = FreeConnectivity() if config.model is None else config.model
        versus, own = config.versus, config.baselines or {}
        if not isinstance(own, Mapping):
            raise InputError('Give the baselines by name, as in baselines={"nearest": function}.')
        search, counts = _search(model, config.lam_grid, config.n_components)
        preprocessor = _preprocessor(config.preprocess)
        if not preprocessor.rms and any(getattr(m, "scale_target", 0) for m in (model, versus)):
            raise InputError(
                "An analysis matches the layers' scales itself, for the baselines too. Use "
                "preprocess='rms' in place of the model's scale_target."
            )
        return cls(
            config=config,
            search=search,
            counts=counts,
            rival=None if versus is None else _search(versus, config.lam_grid, None)[0],
            validation=CrossValidation(
                _scheme(config.cv), preprocessor, config.trials, config.seed
            ),
            baselines=[*BASELINES, *(_baseline(*item) for item in own.items())],
        )

    @property
    def models(self) -> list[Any]:
        return [search.model for search in (self.search, self.rival) if search]

    @property
    def needs_matched_channels(self) -> bool:
        return any(map(contract.fits_responses, self.models))

    def for_channels(self, n_channels: int) -> Self:
        """The plan without numbers of modes that exceed the channels."""
        counts = [k for k in self.counts if k <= n_channels]
        fitted = contract.has_parameter(self.search.model, "n_components")
        if not counts and not fitted and self.counts[0] <= N_COMPONENTS:
            # The default number of modes to explain must not stand in the way of one channel.
            counts = [n_channels]
        if not counts:
            raise InputError(
                f"n_components exceeds the {n_channels} input channels. Use at most {n_channels}."
            )
        more = {name: counts for name in self.search.more}
        return replace(self, counts=counts, search=replace(self.search, more=more))

    def as_keys(self, data_name: str) -> dict[str, Any]:
        """The settings as plain values, under the keys that the command uses."""
        scaling = self.validation.preprocessor.get_params()
        keys = {
            "data": {"name": data_name},
            "preprocess": {"name": _name_of(scaling, PREPROCESSING, "custom"), **scaling},
            "model": _model_keys(self.search.model),
            "cv": asdict(self.validation.scheme),
            "versus": _rival_keys(self.rival) if self.rival else {"name": "none"},
            "n_components": self.counts[0] if len(self.counts) == 1 else self.counts,
            "baselines": self.config.baselines or {},
            **self.config.as_keys(),
        }
        if self.search.uses_lam_grid:
            keys["lam_grid"] = _grid_keys(self.search.lam_grid)
        return as_plain(keys)


def _search(model: Any, lam_grid: Any, n_components: Any) -> tuple[Search, list[int]]:
    """The model's search, and the numbers of modes: a parameter of some models, and for the
    others only the number to explain."""
    contract.require_methods(model, check_parameters=False)
    has_components = contract.has_parameter(model, "n_components")
    if n_components is None:
        n_components = model.n_components if has_components else N_COMPONENTS
    counts = _counts(n_components)
    if contract.has_parameter(model, "lam") and lam_grid is None:
        lam_grid = given_lam(model)
    more = {"n_components": counts} if has_components and len(counts) > 1 else {}
    for count in counts[::-1] if has_components else [None]:
        model = clone(model).set_params(**({"n_components": count} if has_components else {}))
        contract.require_methods(model)
    return Search(model, _lam_grid(lam_grid), more), counts


def _counts(setting: Any) -> list[int]:
    if isinstance(setting, str) and setting == "auto":
        return list(range(6))
    listed = np.iterable(setting) and not isinstance(setting, str)
    counts = (list(setting) if listed else None) or [setting]
    for count in counts:
        check_count("n_components", count, 0, ", a list of them, or auto")
    return sorted({int(count) for count in counts})


def _lam_grid(setting: Any) -> LamGrid:
    if isinstance(setting, LamGrid):
        return setting
    if setting is None or isinstance(setting, str):
        check_choice("lam_grid", setting or "auto", LAM_GRIDS)
        setting = LAM_GRIDS[setting or "auto"]
    if not isinstance(setting, Mapping):
        values: Any = [setting] if isinstance(setting, Real) else setting
        return LamGrid(list(values) if np.iterable(values) else values)
    keys = dict(setting)
    check_flag("lam_grid.relative", keys.get("relative", False))
    if "value" in keys:
        value = keys.pop("value")
        keys |= {"values": [0.01], "relative": True} if value == "auto" else {"values": [value]}
    return _from_keys(LamGrid, "lam_grid", keys)


def _scheme(setting: Any) -> Scheme:
    if isinstance(setting, Mapping):
        return _from_keys(Scheme, "cv", setting)
    if isinstance(setting, Integral):
        return Scheme(n_splits=int(setting))
    return setting if isinstance(setting, Scheme) else Scheme(setting)


def _preprocessor(setting: Any) -> Preprocessor:
    if isinstance(setting, Preprocessor):
        return clone(setting)
    if not isinstance(setting, Mapping):
        check_choice("preprocess", setting, PREPROCESSING)
        setting = PREPROCESSING[setting]
    return _from_keys(Preprocessor, "preprocess", setting)


def _from_keys(cls: Any, group: str, keys: Mapping[str, Any]) -> Any:
    """Where ``name`` is no parameter, it only says which of the group's options this is."""
    known = vars(cls())
    for key in keys:
        check_choice(f"A key of {group}", key, {"name": None, **known})
    return cls(**{key: value for key, value in keys.items() if key in known})


def _baseline(name: str, predict: Predictor) -> Baseline:
    taken = "|".join([_TAKEN, *(baseline.name for baseline in BASELINES)])
    if not re.fullmatch(r"[A-Za-z]\w*", str(name), re.ASCII) or re.search(
        rf"(^|_)({taken})(_|$)", name
    ):
        raise InputError(
            f"A baseline cannot be named {name!r}, since its name becomes part of metrics such as "
            f"r2_NAME. Use letters, digits and _, and none of the words {taken.replace('|', ', ')}."
        )
    if not callable(predict):
        raise InputError(f"The baseline {name} must be a function, not {predict!r}.")
    return Baseline(name, f"the {name} baseline", predict)


def _name_of(value: Any, named: Mapping[str, Any], otherwise: str) -> str:
    return next((name for name, other in named.items() if other == value), otherwise)


def _model_keys(model: Any) -> dict[str, Any]:
    cls, set_by_run = type(model), ("lam", "target", "n_components")
    params = {k: v for k, v in model.get_params(deep=False).items() if k not in set_by_run}
    name = (cls.__name__.removesuffix("Connectivity") or cls.__name__).lower()
    return {"name": name, "_target_": cls, **params}


def _grid_keys(grid: LamGrid) -> dict[str, Any]:
    name = _name_of(grid, {name: _lam_grid(name) for name in LAM_GRIDS}, "list")
    if grid.values is None:
        return {"name": name, "per_decade": grid.per_decade}
    return {"name": name, "values": grid.values, "relative": grid.relative}


def _rival_keys(rival: Search) -> dict[str, Any]:
    keys = _model_keys(rival.model)
    if contract.has_parameter(rival.model, "n_components"):
        keys["n_components"] = rival.more.get("n_components", rival.model.n_components)
    return keys | ({"lam_grid": _grid_keys(rival.lam_grid)} if rival.uses_lam_grid else {})
