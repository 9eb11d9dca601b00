"""How to read one layer, and the limits on its size."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, Self

import numpy as np

from connfit._checks import check_choice, check_count, check_flag, check_positive
from connfit.data.names import clean, value_key
from connfit.errors import InputError

MAX_VALUES = 250_000_000  # 2 GB as float64
MAX_TABLE_BYTES = 500_000_000
MAX_TABLE_CELLS = 50_000_000
MAX_STIMULI = 5000

TIMING = ("time", "window", "baseline", "reduction", "rate", "start", "onsets", "onset")

Conditions = dict[str, list[str]]
# Takes an option's full name and what the user gave. Returns the value to keep, or raises.
Parser = Callable[[str, Any], Any]


class Doubt(InputError):
    """A refusal in parts: what was found, the advice, and the options that ``inspect`` may try."""

    def __init__(
        self, finding: str, remedy: Mapping[str, Any] | None = None, advice: str = ""
    ) -> None:
        super().__init__(f"{finding} {advice}".rstrip())
        self.finding, self.remedy = finding, dict(remedy or {})


def check_size(what: str, count: float, limit: int = MAX_VALUES, unit: str = "values") -> None:
    if count > limit:
        raise InputError(
            f"{what} has {count:,.0f} {unit}, over the limit of {limit:,}. Save only the part "
            "that you need; .npy and HDF5 hold more than a table does."
        )


def as_texts(value: Any) -> tuple[str, ...]:
    """One name, or a list of them, as a tuple."""
    return tuple(map(str, value if isinstance(value, list | tuple) else [value]))


def _text(name: str, value: Any) -> str:
    return "|".join(as_texts(value))


def _texts(name: str, value: Any) -> tuple[str, ...]:
    return as_texts(value)


def _checked(check: Callable[..., None], *arguments: Any) -> Parser:
    def parse(name: str, value: Any) -> Any:
        check(name, value, *arguments)
        return value

    return parse


def _check_header(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        check_count(name, value, 1, " (how many rows), true or false")


def _check_time(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"{name} must be a time in seconds, not {value!r}.")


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


def _conditions(name: str, value: Any) -> list[tuple[str, tuple[str, ...]]]:
    """Each column with the values that it may have, from a mapping or ``a=1;b=2|3``."""
    if isinstance(value, Mapping):
        return [(str(column), as_texts(values)) for column, values in value.items()]
    parts = [part.partition("=") for part in ";".join(as_texts(value)).split(";")]
    if not all(equals for _, equals, _ in parts):
        raise InputError(f"{name} must read COLUMN=VALUE, not {value!r}.")
    return [(clean(column), tuple(values.split("|"))) for column, _, values in parts]


def _option(parse: Parser, default: Any = None, adds: bool = False) -> Any:
    """With ``adds``, what is given for both layers and what is given for one both apply."""
    return field(default=default, metadata={"parse": parse, "adds": adds})


@dataclass(frozen=True)
class Options:
    """The reading options of docs/reading.md, each with its default and its check.

    ``prefix`` names them in messages. conf/data/files.yaml lists their names, for Hydra.
    """

    sheet: str | None = _option(_text)
    variable: str | None = _option(_text)
    axes: tuple[str, ...] = _option(_texts, ())
    stimulus: tuple[str, ...] = _option(_texts, ())
    channel: tuple[str, ...] = _option(_texts, ())
    trial: tuple[str, ...] = _option(_texts, ())
    value: str | None = _option(_text)
    group: tuple[str, ...] = _option(_texts, ())
    channel_group: tuple[str, ...] = _option(_texts, ())
    where: Conditions | None = _option(_conditions, adds=True)  # noqa: RUF009
    columns: tuple[str, ...] = _option(_texts, ())
    ignore: tuple[str, ...] = _option(_texts, (), adds=True)
    keep: tuple[str, ...] = _option(_texts, (), adds=True)
    repeats: bool = _option(_checked(check_flag), False)
    stimulus_names: Any = None
    channel_names: Any = None
    header: int | None = _option(_checked(_check_header))
    skip_rows: int = _option(_checked(check_count, 0), 0)
    sep: str | None = _option(_text)
    decimal: str | None = _option(_checked(check_choice, ("point", "comma", ".", ",")))
    encoding: str = _option(_text, "utf-8-sig")
    aliases: Any = _option(lambda name, value: [value], adds=True)  # noqa: RUF009
    diagonal: str | None = _option(_checked(check_choice, ("zero", "keep")))
    measure: str | None = _option(_text)
    window: tuple[float, float] | None = _option(_interval)
    baseline: tuple[float, float] | None = _option(_interval)
    reduction: str | None = _option(_checked(check_choice, ("mean", "peak", "dff", "rate", "sum")))
    rate: float | None = _option(_checked(check_positive))
    start: float | None = _option(_checked(_check_time))
    time: str | None = _option(_text)
    onsets: Any = None
    onset: str | None = _option(_text)
    prefix: str = ""

    @classmethod
    def of(cls, prefix: str, *settings: Mapping[str, Any] | None) -> Self:
        """Later settings replace earlier ones, or add to them. None leaves an option as it is."""
        known = {option.name: option.metadata for option in fields(cls) if option.name != "prefix"}
        given: dict[str, Any] = {}
        for name, value in (item for mapping in settings for item in (mapping or {}).items()):
            check_choice("A reading option", name, known)
            if value is None:
                continue
            if parse := known[name].get("parse"):
                value = parse(prefix + name, value)
            adds = name in given and known[name].get("adds")
            given[name] = given[name] + value if adds else value
        if "where" in given:
            given["where"] = _all_of(prefix, given["where"])
        return cls(prefix=prefix, **given)

    def conditions(self) -> Conditions:
        """``where`` as each column's allowed values."""
        return dict(self.where or {})

    def keeps(self, name: str | None) -> bool:
        """Whether the user has confirmed that a row or column holds responses."""
        return "all" in self.keep or name in self.keep

    def refuse(self, names: tuple[str, ...], kind: str) -> None:
        """An option that would have no effect is a mistake."""
        for name in names:
            if getattr(self, name) != getattr(Options, name):
                raise InputError(f"{self.prefix}{name} does not apply to {kind}. Leave it out.")


def _all_of(prefix: str, conditions: list[tuple[str, tuple[str, ...]]]) -> Conditions:
    """For each column, the values that every condition on it allows."""
    allowed: Conditions = {}
    for column, values in conditions:
        earlier = allowed.get(column, values)
        allowed[column] = [x for x in values if value_key(x) in map(value_key, earlier)]
        if not allowed[column]:
            raise InputError(
                f"{prefix}where asks for {column}={'|'.join(earlier)} and for "
                f"{column}={'|'.join(values)}, which no row can meet. A where for both layers "
                "applies beside a layer's own. Give one of them, or write alternatives as a|b."
            )
    return allowed
