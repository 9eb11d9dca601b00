"""How to read one layer: the options, a guess at them, and a question about them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, Self

import numpy as np

from connfit._checks import check_choice, check_count, check_flag, check_positive
from connfit.data.limits import MAX_VALUES, check_limit
from connfit.data.names import clean, value_key
from connfit.errors import InputError

# The options that apply only to a recording over time.
TIMING = ("time", "window", "baseline", "reduction", "rate", "start", "onsets", "onset")

# For each label that ``where`` names, the values that it may have.
Conditions = dict[str, list[str]]
# Takes an option's full name and what the user gave. Returns the value to keep, or raises.
Parser = Callable[[str, Any], Any]


class Doubt(InputError):
    """A question about a file that can be read in more than one way.

    Attributes:
        finding: what was seen in the file. The message is this, and then the advice.
        remedy: the options of the likeliest reading, which ``connfit inspect`` may try.
    """

    def __init__(
        self, finding: str, remedy: Mapping[str, Any] | None = None, advice: str = ""
    ) -> None:
        super().__init__(f"{finding} {advice}".rstrip())
        self.finding = finding
        self.remedy = dict(remedy or {})


@dataclass
class Proposal:
    """A likely way to read a file, which ``connfit inspect`` tries before it offers it.

    Attributes:
        options: keywords of ``read_layer``.
        both_layers: a ``where`` for the input and one for the output, if the file holds both.
        caveats: the guesses that the user should check.
        doubt: why no command can be offered, if none can.
    """

    options: dict[str, Any] = field(default_factory=dict)
    kind: str = "responses"
    both_layers: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    doubt: str = ""

    def add_window(self, given: "Options", start: float = 0, end: float = 1) -> None:
        """Propose an example of a response window, unless the user has given one."""
        if not given.window:
            self.options["window"] = [start, end]
            self.caveats.append(
                "The window is only an example: set it to the time of the response."
            )


# What a proposal says of files of any format.
NEEDS_ONSETS = (
    "It seems to be a continuous recording. Add onsets=FILE, a table with the time and the "
    "stimulus of each trial."
)
ROWS_AS_STIMULI = (
    "Check this guess: the rows are taken for stimuli. If they are channels, add "
    "axes=[channel,stimulus]."
)


def check_size(what: str, count: float, limit: int = MAX_VALUES, unit: str = "values") -> None:
    """Refuse a file, or what is made of it, if it is larger than a limit."""
    remedy = "Save only the part that you need; .npy and HDF5 hold more than a table does."
    check_limit(f"{what} has", count, limit, unit, remedy)


def as_texts(value: Any) -> tuple[str, ...]:
    """One name, or a list of them, as a tuple."""
    if isinstance(value, list | tuple):
        return tuple(map(str, value))
    return (str(value),)


def _as_given(name: str, value: Any) -> Any:
    return value


def _as_list(name: str, value: Any) -> list[Any]:
    return [value]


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
    error = InputError(f"{name} must be a start and an end, as in [0,2], not {value!r}.")
    try:
        start, end = map(float, value)
    except (TypeError, ValueError):
        raise error from None
    if isinstance(value, str) or not (math.isfinite(start) and math.isfinite(end)):
        raise error
    if end <= start:
        raise InputError(f"{name}=[{start:g},{end:g}] is empty. Let it end after it starts.")
    return start, end


def _conditions(name: str, value: Any) -> list[tuple[str, tuple[str, ...]]]:
    """Each label with the values that it may have, from a mapping or from ``a=1;b=2|3``."""
    if isinstance(value, Mapping):
        return [(str(label), as_texts(values)) for label, values in value.items()]
    conditions = []
    for condition in ";".join(as_texts(value)).split(";"):
        label, equals, values = condition.partition("=")
        if not equals:
            raise InputError(f"{name} must read COLUMN=VALUE, not {value!r}.")
        conditions.append((clean(label), tuple(values.split("|"))))
    return conditions


def _option(parse: Parser, default: Any = None, adds: bool = False) -> Any:
    """With ``adds``, what is given for both layers and what is given for one both apply."""
    return field(default=default, metadata={"parse": parse, "adds": adds})


@dataclass(frozen=True)
class Options:
    """The reading options of docs/reading.md, each with its default and its check.

    ``prefix`` is what a message puts before their names, such as ``data.input_options.``.
    conf/data/files.yaml lists their names, for Hydra.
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
    combine: str | None = _option(_checked(check_choice, ("animals", "trials", "channels")))
    same_animals: bool | None = _option(_checked(check_flag))
    stimulus_names: Any = _option(_as_given)  # noqa: RUF009
    channel_names: Any = _option(_as_given)  # noqa: RUF009
    header: int | None = _option(_checked(_check_header))
    skip_rows: int = _option(_checked(check_count, 0), 0)
    sep: str | None = _option(_text)
    decimal: str | None = _option(_checked(check_choice, ("point", "comma", ".", ",")))
    encoding: str = _option(_text, "utf-8-sig")
    aliases: Any = _option(_as_list, adds=True)  # noqa: RUF009
    diagonal: str | None = _option(_checked(check_choice, ("zero", "keep")))
    measure: str | None = _option(_text)
    window: tuple[float, float] | None = _option(_interval)
    baseline: tuple[float, float] | None = _option(_interval)
    reduction: str | None = _option(_checked(check_choice, ("mean", "peak", "dff", "rate", "sum")))
    rate: float | None = _option(_checked(check_positive))
    start: float | None = _option(_checked(_check_time))
    time: str | None = _option(_text)
    onsets: Any = _option(_as_given)  # noqa: RUF009
    onset: str | None = _option(_text)
    prefix: str = ""

    @classmethod
    def of(cls, prefix: str, *settings: Mapping[str, Any] | None) -> Self:
        """Later settings replace earlier ones, or add to them. None leaves an option as it is."""
        known = {option.name: option.metadata for option in fields(cls) if option.name != "prefix"}
        given: dict[str, Any] = {}
        for mapping in settings:
            for name, value in (mapping or {}).items():
                check_choice("A reading option", name, known)
                if value is None:
                    continue
                value = known[name]["parse"](prefix + name, value)
                if known[name]["adds"] and name in given:
                    value = given[name] + value
                given[name] = value
        if "where" in given:
            given["where"] = _all_of(prefix, given["where"])
        return cls(prefix=prefix, **given)

    @property
    def kind_setting(self) -> str:
        """The name of the setting that says whether this layer is responses or a matrix."""
        return self.prefix.replace("_options.", "_") + "kind"

    @property
    def channels_in_rows(self) -> bool:
        """Whether ``axes`` says that the first axis runs over the channels."""
        return self.axes[:1] == ("channel",)

    def conditions(self) -> Conditions:
        """``where`` as each label's allowed values."""
        return dict(self.where or {})

    def keeps(self, name: str | None) -> bool:
        """Whether the user has confirmed that a doubted name or line is meant as it stands."""
        return "all" in self.keep or name in self.keep

    def refuse(self, names: tuple[str, ...], kind: str) -> None:
        """Raise if one of these options is set, since it would have no effect on such a file."""
        for name in names:
            if getattr(self, name) != getattr(Options, name):
                raise InputError(f"{self.prefix}{name} does not apply to {kind}. Leave it out.")


def _all_of(prefix: str, conditions: list[tuple[str, tuple[str, ...]]]) -> Conditions:
    """For each label, the values that every condition on it allows."""
    allowed: Conditions = {}
    for label, values in conditions:
        earlier = allowed.get(label, values)
        earlier_keys = set(map(value_key, earlier))
        allowed[label] = [value for value in values if value_key(value) in earlier_keys]
        if not allowed[label]:
            raise InputError(
                f"{prefix}where asks for {label}={'|'.join(earlier)} and for "
                f"{label}={'|'.join(values)}, which no row can meet. A where for both layers "
                "applies beside a layer's own. Give one of them, or write alternatives as a|b."
            )
    return allowed
