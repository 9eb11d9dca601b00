"""How to read one layer, and the limits on its size."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self

import numpy as np

from connfit._validation import check_choice, check_count, check_flag, check_positive
from connfit.errors import InputError

MAX_VALUES = 250_000_000  # 2 GB as float64
MAX_TABLE_BYTES = 500_000_000
MAX_TABLE_CELLS = 50_000_000
MAX_STIMULI = 5000

REDUCTIONS = ("mean", "peak", "dff", "rate", "sum")
TIMING = ("time", "window", "baseline", "reduction", "rate", "start", "onsets", "onset")

_LISTS = (
    "stimulus",
    "channel",
    "trial",
    "group",
    "channel_group",
    "ignore",
    "keep",
    "axes",
    "columns",
)
_TEXTS = ("sheet", "variable", "value", "sep", "decimal", "encoding", "time", "onset")


class Doubt(InputError):
    """A refusal that carries the options most likely to settle it, for ``inspect`` to try."""

    def __init__(self, message: str, remedy: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.remedy = dict(remedy or {})


def check_size(what: str, count: float, limit: int = MAX_VALUES, unit: str = "values") -> None:
    if count > limit:
        raise InputError(
            f"{what} has {count:,.0f} {unit}, over the limit of {limit:,}. Save only the part "
            "that you need; .npy and HDF5 hold more than a table does."
        )


@dataclass(frozen=True)
class Options:
    """The reading options, which docs/reading.md describes. ``prefix`` names them in messages."""

    sheet: str | None = None
    variable: str | None = None
    axes: tuple[str, ...] = ()
    stimulus: tuple[str, ...] = ()
    channel: tuple[str, ...] = ()
    trial: tuple[str, ...] = ()
    value: str | None = None
    group: tuple[str, ...] = ()
    channel_group: tuple[str, ...] = ()
    where: Any = None
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    repeats: bool = False
    stimulus_names: Any = None
    channel_names: Any = None
    header: int | None = None
    skip_rows: int = 0
    sep: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    prefix: str = ""
    columns: tuple[str, ...] = ()
    aliases: Any = None
    diagonal: str | None = None
    time: str | None = None
    window: tuple[float, float] | None = None
    baseline: tuple[float, float] | None = None
    reduction: str | None = None
    rate: float | None = None
    start: float | None = None
    onsets: Any = None
    onset: str | None = None

    @classmethod
    def of(cls, prefix: str, *settings: Mapping[str, Any] | None) -> Self:
        """Later settings take precedence. None leaves an option as it is."""
        known = [field.name for field in fields(cls) if field.name != "prefix"]
        given: dict[str, Any] = {}
        for name, value in (item for mapping in settings for item in (mapping or {}).items()):
            check_choice("A reading option", name, known)
            if value is not None and name in _LISTS:
                given[name] = tuple(map(str, value if isinstance(value, list | tuple) else [value]))
            elif value is not None and name in ("window", "baseline"):
                given[name] = _interval(prefix + name, value)
            elif value is not None:
                given[name] = str(value) if name in _TEXTS else value
        options = cls(prefix=prefix, **given)
        options._check()
        return options

    def _check(self) -> None:
        prefix = self.prefix
        check_count(prefix + "skip_rows", self.skip_rows, 0)
        check_flag(prefix + "repeats", self.repeats)
        if not isinstance(self.header, bool | np.bool_ | None):
            check_count(prefix + "header", self.header, 1, " (how many rows), true or false")
        if self.rate is not None:
            check_positive(prefix + "rate", self.rate)
        if not (self.start is None or (isinstance(self.start, Real) and math.isfinite(self.start))):
            raise InputError(f"{prefix}start must be a time in seconds, not {self.start!r}.")
        for name, choices in (
            ("decimal", ("point", "comma", ".", ",")),
            ("diagonal", ("zero", "keep")),
            ("reduction", REDUCTIONS),
        ):
            if getattr(self, name) is not None:
                check_choice(prefix + name, getattr(self, name), choices)

    def conditions(self) -> dict[str, list[str]]:
        """``where`` as each column's allowed values, from a mapping or ``a=1;b=2|3``."""
        if self.where is None:
            return {}
        if isinstance(self.where, Mapping):
            return {
                str(name): [str(x) for x in (values if isinstance(values, list) else [values])]
                for name, values in self.where.items()
            }
        parts = [part.partition("=") for part in str(self.where).split(";")]
        if not all(equals for _, equals, _ in parts):
            raise InputError(f"{self.prefix}where must read COLUMN=VALUE, not {self.where!r}.")
        return {name: values.split("|") for name, _, values in parts}

    def refuse(self, names: tuple[str, ...], kind: str) -> None:
        """An option that would have no effect is a mistake."""
        for name in names:
            if getattr(self, name) != getattr(Options, name):
                raise InputError(f"{self.prefix}{name} does not apply to {kind}. Leave it out.")


def _interval(name: str, value: Any) -> tuple[float, float]:
    try:
        first, last = map(float, () if isinstance(value, str) else value)
    except (TypeError, ValueError):
        first = last = math.nan
    if not math.isfinite(first + last):
        raise InputError(f"{name} must be a start and an end, as in [0,2], not {value!r}.")
    if last <= first:
        raise InputError(f"{name}=[{first:g},{last:g}] is empty. Let it end after it starts.")
    return first, last
