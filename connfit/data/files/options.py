"""How to read one layer, and the limits on its size."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from connfit._validation import check_choice, check_count, check_flag
from connfit.errors import InputError

MAX_VALUES = 250_000_000  # 2 GB as float64
MAX_TABLE_BYTES = 500_000_000
MAX_TABLE_CELLS = 50_000_000
MAX_STIMULI = 5000

_LISTS = ("stimulus", "channel", "trial", "ignore", "keep", "axes")
_TEXTS = ("sheet", "variable", "value", "group", "channel_group", "sep", "decimal", "encoding")


def check_size(what: str, count: float, limit: int = MAX_VALUES, unit: str = "values") -> None:
    if count > limit:
        raise InputError(
            f"{what} has {count:,.0f} {unit}, over the limit of {limit:,}. Save only the part "
            "that you need, averaged over time; .npy and HDF5 hold more than a table does."
        )


@dataclass(frozen=True)
class Options:
    """The reading options, which docs/files.md describes. ``prefix`` names them in messages."""

    sheet: str | None = None
    variable: str | None = None
    axes: tuple[str, ...] = ()
    stimulus: tuple[str, ...] = ()
    channel: tuple[str, ...] = ()
    trial: tuple[str, ...] = ()
    value: str | None = None
    group: str | None = None
    channel_group: str | None = None
    where: Any = None
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    repeats: bool = False
    stimulus_names: Any = None
    channel_names: Any = None
    header: bool | None = None
    skip_rows: int = 0
    sep: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    prefix: str = ""

    @classmethod
    def of(cls, prefix: str, *settings: Mapping[str, Any] | None) -> Self:
        """Later settings take precedence. None leaves an option as it is."""
        known = [field.name for field in fields(cls) if field.name != "prefix"]
        given: dict[str, Any] = {}
        for name, value in (item for mapping in settings for item in (mapping or {}).items()):
            check_choice("A reading option", name, known)
            if value is not None and name in _LISTS:
                given[name] = tuple(map(str, value if isinstance(value, list | tuple) else [value]))
            elif value is not None:
                given[name] = str(value) if name in _TEXTS else value
        options = cls(prefix=prefix, **given)
        check_count(prefix + "skip_rows", options.skip_rows, 0)
        check_flag(prefix + "repeats", options.repeats)
        if options.header is not None:
            check_flag(prefix + "header", options.header)
        if options.decimal is not None:
            check_choice(prefix + "decimal", options.decimal, ("point", "comma", ".", ","))
        return options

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
