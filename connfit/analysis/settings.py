"""What an analysis is to do, checked before any data are touched."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from connfit._validation import check_choice, check_count, check_flag
from connfit.data.preprocessing import Preprocessor
from connfit.errors import InputError
from connfit.estimators import contract
from connfit.evaluation import ceiling as ceilings
from connfit.evaluation.baselines import BASELINES, Baseline, Predictor
from connfit.evaluation.lam_grid import LamGrid
from connfit.evaluation.nested import CrossValidation
from connfit.evaluation.schemes import Scheme
from connfit.evaluation.selection import Search, given_lam

PREPROCESSING = {
    "rms": Preprocessor(),
    "none": Preprocessor(rms=False),
    "center_stimulus": Preprocessor("stimulus"),
    "center_channel": Preprocessor("channel"),
    "zscore_stimulus": Preprocessor("stimulus", "stimulus"),
    "zscore_channel": Preprocessor("channel", "channel"),
}
LAM_GRIDS = {
    "auto": LamGrid(per_decade=2),
    "coarse": LamGrid(per_decade=1),
    "fine": LamGrid(per_decade=4),
    "fixed": LamGrid([0.01], relative=True),
}
ANIMALS = ("auto", "pool", "average", "separate")
_TAKEN = "test|train|model|versus|ceiling|anchored|responses|modes|null|unseen|animal|low|high"


@dataclass(frozen=True)
class Resampling:
    """How often to resample, for each purpose. 0 skips that part.

    Attributes:
        bootstrap: resamples of the stimuli, for the intervals on scores.
        shuffles: refits with the stimulus labels shuffled, for the claims' chance levels.
        permutations: whole cross-validations with the labels shuffled, for a p value.
        stability: refits on half of the stimuli, for the modes, gains and lateral weights.
    """

    bootstrap: int = 2000
    shuffles: int = 5
    permutations: int = 0
    stability: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_count(f"uncertainty.{name}", value, 0)
        if 0 < self.bootstrap < 100:
            raise InputError(
                "uncertainty.bootstrap is too small for a 95% interval. Use 100 or more, or 0."
            )


@dataclass(frozen=True, eq=False)
class Settings:
    """The arguments of ``connfit.analyse``, which documents them, in the forms that the steps take.

    ``counts`` are the numbers of modes to choose among, and ``rival`` is the second model.
    """

    search: Search
    counts: Sequence[int]
    rival: Search | None
    validation: CrossValidation
    baselines: Sequence[Baseline]
    resampling: Resampling
    animals: str
    ceiling: str
    boxed: bool
    max_channels: int

    @classmethod
    def of(
        cls,
        *,
        model: Any,
        versus: Any,
        cv: Any,
        preprocess: Any,
        lam_grid: Any,
        n_components: Any,
        trials: str,
        seed: int,
        animals: str,
        baselines: Mapping[str, Predictor] | None,
        ceiling: str,
        boxed: bool,
        max_channels: int,
        **resampling: int,
    ) -> Self:
        if not isinstance(baselines or {}, Mapping):
            raise InputError('Give the baselines by name, as in baselines={"nearest": function}.')
        check_choice("animals", animals, ANIMALS)
        check_choice("uncertainty.ceiling", ceiling, ceilings.SOURCES)
        check_flag("analysis.boxed", boxed)
        check_count("report.max_channels", max_channels, 2)
        search, counts = _search(model, lam_grid, n_components)
        preprocessor = _preprocessor(preprocess)
        if not preprocessor.rms and any(getattr(m, "scale_target", 0) for m in (model, versus)):
            raise InputError(
                "An analysis matches the layers' scales itself, for the baselines too. Use "
                "preprocess='rms' in place of the model's scale_target."
            )
        return cls(
            search=search,
            counts=counts,
            rival=None if versus is None else _search(versus, lam_grid, None)[0],
            validation=CrossValidation(_scheme(cv), preprocessor, trials, seed),
            baselines=[*BASELINES, *(_baseline(*item) for item in (baselines or {}).items())],
            resampling=Resampling(**resampling),
            animals=animals,
            ceiling=ceiling,
            boxed=boxed,
            max_channels=max_channels,
        )

    @property
    def needs_matched_channels(self) -> bool:
        return any(contract.fits_responses(s.model) for s in (self.search, self.rival) if s)

    def described(self, data_name: str) -> dict[str, Any]:
        """The settings as plain values, under the keys that the command uses."""
        validation = self.validation
        scaling = validation.preprocessor.get_params()
        scalings = {name: scaler.get_params() for name, scaler in PREPROCESSING.items()}
        config = {
            "data": {"name": data_name},
            "preprocess": {"name": _name_of(scaling, scalings, "custom"), **scaling},
            "model": _model_config(self.search.model),
            "cv": asdict(validation.scheme),
            "versus": _rival_config(self.rival) if self.rival else {"name": "none"},
            "n_components": self.counts[0] if len(self.counts) == 1 else self.counts,
            "seed": validation.seed,
            "trials": validation.trials,
            "animals": self.animals,
            "baselines": {b.name: b.similarity for b in self.baselines[len(BASELINES) :]},
            "uncertainty": asdict(self.resampling) | {"ceiling": self.ceiling},
            "analysis": {"boxed": self.boxed},
            "report": {"max_channels": self.max_channels},
        }
        if self.search.uses_lam_grid:
            config["lam_grid"] = _grid_config(self.search.lam_grid)
        return _plain(config)


def _search(model: Any, lam_grid: Any, n_components: Any) -> tuple[Search, list[int]]:
    """The model's search, and the numbers of modes: a parameter of some models, and for the
    others only the number to explain."""
    contract.require_methods(model, check_parameters=False)
    has_components = contract.has_parameter(model, "n_components")
    if n_components is None:
        n_components = model.n_components if has_components else 2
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
    if setting is None or isinstance(setting, str):
        check_choice("lam_grid", setting or "auto", LAM_GRIDS)
        return LAM_GRIDS[setting or "auto"]
    if isinstance(setting, Mapping):
        return _from_mapping(LamGrid, "lam_grid", setting)
    if isinstance(setting, LamGrid):
        return setting
    values: Any = [setting] if isinstance(setting, Real) else setting
    return LamGrid(list(values) if np.iterable(values) else values)


def _scheme(setting: Any) -> Scheme:
    if isinstance(setting, Mapping):
        return _from_mapping(Scheme, "cv", setting)
    if isinstance(setting, Integral):
        return Scheme(n_splits=int(setting))
    return setting if isinstance(setting, Scheme) else Scheme(setting)


def _preprocessor(setting: Any) -> Preprocessor:
    if isinstance(setting, Mapping):
        return _from_mapping(Preprocessor, "preprocess", setting)
    if not isinstance(setting, Preprocessor):
        check_choice("preprocess", setting, PREPROCESSING)
        setting = PREPROCESSING[setting]
    return clone(setting)


def _from_mapping(cls: Any, group: str, settings: Mapping[str, Any]) -> Any:
    for key in settings:
        check_choice(f"A key of {group}", key, vars(cls()))
    return cls(**settings)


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


def _model_config(model: Any) -> dict[str, Any]:
    cls, set_by_run = type(model), ("lam", "target", "n_components")
    params = {k: v for k, v in model.get_params(deep=False).items() if k not in set_by_run}
    name = (cls.__name__.removesuffix("Connectivity") or cls.__name__).lower()
    return {"name": name, "_target_": cls, **params}


def _grid_config(grid: LamGrid) -> dict[str, Any]:
    listed = {"values": grid.values, "relative": grid.relative}
    return {"name": _name_of(grid, LAM_GRIDS, "list")} | (
        {"per_decade": grid.per_decade} if grid.values is None else listed
    )


def _rival_config(rival: Search) -> dict[str, Any]:
    config = _model_config(rival.model)
    if contract.has_parameter(rival.model, "n_components"):
        config["n_components"] = rival.more.get("n_components", rival.model.n_components)
    return config | ({"lam_grid": _grid_config(rival.lam_grid)} if rival.uses_lam_grid else {})


def _plain(value: Any) -> Any:
    """Only what YAML and JSON can hold. A class or function is given by its full name."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}.{value.__qualname__}"
    return value if value is None or isinstance(value, str | int | float) else repr(value)
