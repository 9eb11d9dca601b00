"""Every setting of a run, with its key, default, check and meaning.

``analyse`` takes a ``Config``'s fields as its arguments, and Hydra is given them as keys. This
module imports no solver, so that the command can read it at once.
"""

# ruff: noqa: RUF009 (_setting returns a field)

from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, asdict, dataclass, field, fields
from functools import partial
from typing import Any, Self

from connfit._checks import check_choice, check_count, check_flag
from connfit.errors import InputError

SCHEMES = ("stimuli", "groups", "trials", "channels", "channel_groups")
REPLICATES = ("auto", "groups", "channels", "trials")
FORMATS = ("png", "svg", "pdf")
PREPROCESSING: dict[str, dict[str, Any]] = {
    "auto": {"center": "none", "scale": "none", "rms": True, "adjust": True},
    "rms": {"center": "none", "scale": "none", "rms": True, "adjust": False},
    "none": {"center": "none", "scale": "none", "rms": False, "adjust": False},
    "center_stimulus": {"center": "stimulus", "scale": "none", "rms": True, "adjust": False},
    "center_channel": {"center": "channel", "scale": "none", "rms": True, "adjust": False},
    "zscore_stimulus": {"center": "stimulus", "scale": "stimulus", "rms": True, "adjust": False},
    "zscore_channel": {"center": "channel", "scale": "channel", "rms": True, "adjust": False},
}
LAM_GRIDS: dict[str, dict[str, Any]] = {
    "auto": {"per_decade": 2},
    "coarse": {"per_decade": 1},
    "fine": {"per_decade": 4},
    "fixed": {"value": "auto", "relative": False},
    "list": {"values": [1e10, 1e9, 1e8, 1e7, 1e6, 1e5, 1e4], "relative": False},
}

Check = Callable[[str, Any], None]


def _setting(default: Any, meaning: str, check: Check | None = None, under: str = "") -> Any:
    """A dataclass field that describes one setting.

    Args:
        meaning: its line in ``help(analyse)``.
        check: refuses a bad value. A field without one holds an object, such as a model, which
            ``steps.procedure`` builds and checks, and which Hydra fills from a group.
        under: the section of the command's keys that holds it, as in ``uncertainty.bootstrap``.
    """
    return field(default=default, metadata={"meaning": meaning, "check": check, "under": under})


def _one_of(*choices: str) -> Check:
    return partial(check_choice, choices=choices)


def _whole(least: int) -> Check:
    return partial(check_count, least=least)


def _check_bootstrap(key: str, value: Any) -> None:
    check_count(key, value, 0)
    if 0 < value < 100:
        raise InputError(f"{key} is too small for a 95% interval. Use 100 or more, or 0.")


def _check_dpi(key: str, value: Any) -> None:
    check_count(key, value, 30)
    if value > 1200:
        raise InputError(f"{key} can be at most 1200. For more, use report.formats=[pdf].")


def _check_formats(key: str, value: Any) -> None:
    for name in value:
        check_choice(key, name, FORMATS)


@dataclass(frozen=True)
class _Settings:
    """Fields that are checked at once, and that are also keys of the command."""

    def __post_init__(self) -> None:
        for setting in _plain_settings(self):
            under = setting.metadata["under"]
            key = f"{under}.{setting.name}" if under else setting.name
            setting.metadata["check"](key, getattr(self, setting.name))

    def as_keys(self) -> dict[str, Any]:
        """The plain settings, nested as the command's keys are."""
        keys: dict[str, Any] = {}
        for setting in _plain_settings(self):
            under = setting.metadata["under"]
            section = keys.setdefault(under, {}) if under else keys
            section[setting.name] = getattr(self, setting.name)
        return keys

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any], **objects: Any) -> Self:
        """The reverse of ``as_keys``. A key that is absent takes its default.

        ``objects`` are the settings that are no plain values, such as the model.
        """
        arguments = dict(objects)
        for setting in _plain_settings(cls):
            under = setting.metadata["under"]
            section = keys.get(under, {}) if under else keys
            if setting.name in section:
                arguments[setting.name] = section[setting.name]
        return cls(**arguments)


def _plain_settings(settings: Any) -> list[Field[Any]]:
    """The fields that hold a plain value, which are those with a check."""
    return [setting for setting in fields(settings) if setting.metadata["check"]]


@dataclass(frozen=True)
class CvSettings(_Settings):
    """Nested K-fold cross-validation over one kind of unit: the group ``cv``."""

    name: str = _setting("stimuli", "what is held out.", _one_of(*SCHEMES), "cv")
    n_splits: int = _setting(5, "the outer folds, which score.", _whole(2), "cv")
    n_inner: int = _setting(5, "the inner folds, which choose λ.", _whole(2), "cv")
    n_repeats: int = _setting(1, "fresh deals of the outer folds.", _whole(1), "cv")
    shuffle: bool = _setting(True, "if false, unit i is in fold i mod K.", check_flag, "cv")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_repeats > 1 and not self.shuffle:
            raise InputError(
                "Unshuffled repeats are all alike. Set cv.shuffle=true or cv.n_repeats=1."
            )

    @property
    def unit(self) -> str:
        """What is held out, singly or in groups: ``stimuli``, ``trials`` or ``channels``."""
        if self.name == "groups":
            return "stimuli"
        if self.name == "channel_groups":
            return "channels"
        return self.name


@dataclass(frozen=True)
class ReportOptions(_Settings):
    """How a report is written: the arguments of ``Result.save``."""

    figures: bool = _setting(True, "whether to draw the figures.", check_flag, "report")
    formats: Sequence[str] = _setting(("png",), "their files' formats.", _check_formats, "report")
    dpi: int = _setting(110, "the dots per inch of a PNG.", _check_dpi, "report")

    def __post_init__(self) -> None:
        formats = self.formats if isinstance(self.formats, list | tuple) else [self.formats]
        object.__setattr__(self, "formats", tuple(formats))
        super().__post_init__()


@dataclass(frozen=True, eq=False, kw_only=True)
class Config(_Settings):
    """What an analysis is to do: the arguments of ``analyse``."""

    model: Any = _setting(
        None,
        "FreeConnectivity() by default. PosteriorConnectivity() is quicker for many stimuli, and "
        "MatchedConnectivity() is for layers with the same channels. It may also be a "
        "ConnectivityCV, or a pipeline that ends in a model or in that search. The pipeline's "
        "earlier steps are fitted to each fold's training input.",
    )
    cv: Any = _setting(
        CvSettings.name,
        f"what to hold out: one of {', '.join(SCHEMES)}. Or a number of folds of stimuli, or a "
        "dict of the command's cv keys, such as {'name': 'stimuli', 'n_repeats': 10}.",
    )
    seed: int = _setting(0, "seeds the folds and the model's intervals.", _whole(0))
    preprocess: Any = _setting(
        "auto",
        f"one of {', '.join(PREPROCESSING)}, or a Preprocessor. 'rms' only brings the layers to "
        "the same size. 'auto' also compresses strong stimuli, sets the overall gain and allows "
        "for a response that all stimuli share, for the free, diagonal and low-rank models.",
    )
    lam_grid: Any = _setting(
        None,
        f"one of {', '.join(LAM_GRIDS)}; one λ or a list; or a dict such as "
        "{'values': [1, 0.1], 'relative': True}. By default it is the lam that you gave the "
        "model, or else auto. λ applies to the preprocessed data.",
    )
    n_components: Any = _setting(
        None,
        "the modes to fit or explain: a number, a list to choose from, or 'auto'. By default it "
        "is the model's own n_components, or else 2.",
    )
    trials: str = _setting(
        "average",
        "'average', or 'joint' to fit each input trial as a pair of its own.",
        _one_of("average", "joint"),
    )
    animals: str = _setting(
        "auto",
        "'pool' keeps every animal's channels, 'average' averages those of one name, and "
        "'separate' also fits each animal alone. 'auto' pools them, unless some animals lack "
        "stimuli, or averaging lets cv='channel_groups' hold an animal out of both layers.",
        _one_of("auto", "pool", "average", "separate"),
    )
    versus: Any = _setting(None, "a second model, to score on the same folds.")
    baselines: Any = _setting(
        None,
        "more baselines, by name. Each is a function that takes what a fold may know "
        "(connfit.evaluation.baselines.Known), and predicts the similarity of its stimuli.",
    )
    replicates: str = _setting(
        "auto",
        "what the verdict should hold for: other 'groups' (animals or fields), other 'channels' "
        "or only other 'trials'. 'auto' takes the widest that each layer has.",
        _one_of(*REPLICATES),
        "uncertainty",
    )
    bootstrap: int = _setting(
        2000, "resamples for the scores' intervals; 0 for none.", _check_bootstrap, "uncertainty"
    )
    shuffles: int = _setting(
        5,
        "refits with shuffled stimulus labels, which give the claims' chance levels.",
        _whole(0),
        "uncertainty",
    )
    permutations: int = _setting(
        0,
        "whole cross-validations with shuffled labels, which give the model's score a p value.",
        _whole(0),
        "uncertainty",
    )
    stability: int = _setting(
        0,
        "refits on half of the stimuli, which give intervals on the gains and lateral weights, "
        "and the modes' stability. 50 are enough.",
        _whole(0),
        "uncertainty",
    )
    ceiling: str = _setting(
        "auto",
        "'auto', 'none', or 'channels' if the output's channels are a random sample of similar "
        "cells with independent noise.",
        _one_of("auto", "channels", "none"),
        "uncertainty",
    )
    boxed: bool = _setting(
        True,
        "whether to fit the post's two losses side by side, which two of its claims need.",
        check_flag,
        "analysis",
    )
    max_channels: int = _setting(
        200,
        "the most channels in the table of lateral weights and in a figure.",
        _whole(2),
        "report",
    )


# The modes that a run explains, unless it or its model says otherwise.
N_COMPONENTS = 2
# The options of each group that the command chooses from with GROUP=OPTION, the default first.
GROUPS: dict[str, Mapping[str, Mapping[str, Any]]] = {
    "preprocess": PREPROCESSING,
    "lam_grid": LAM_GRIDS,
    "cv": {name: asdict(CvSettings(name)) for name in SCHEMES},
}


def default_keys() -> dict[str, Any]:
    """Every key of the command that belongs to no group, with its default."""
    keys: dict[str, Any] = {"n_components": N_COMPONENTS, "baselines": {}} | Config().as_keys()
    # The keys under report are shared between the analysis and the writing of its report.
    keys["report"] = ReportOptions().as_keys()["report"] | keys["report"]
    return keys
