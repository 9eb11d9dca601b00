"""Quote paths and names for Hydra, whose grammar has a meaning for many of their characters."""

import re
import shlex
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

_PATH_KEYS = (
    "data.input", "data.output", "data.stimulus_groups", "data.aliases", "data.onsets",
    "output_dir",
)  # fmt: skip
_TEXT_KEYS = re.compile(r"data\.\w*options\.\w+|data\.name|tracking\.(experiment|register|uri)")


def literal(text: str) -> str:
    """A string in which OmegaConf finds no interpolation."""
    return re.sub(r"(\\*)(\$\{)", r"\1\1\\\2", text)


def quoted(text: str) -> str:
    """A string that Hydra and OmegaConf both take as it is."""
    text = literal(text)
    return "'" + re.sub(r"(\\*)('|$)", lambda m: 2 * m[1] + (m[2] and "\\'"), text) + "'"


def as_typed(arguments: list[str]) -> list[str]:
    sweeping = bool({"-m", "--multirun"} & set(arguments))
    return [_as_typed(argument, sweeping) for argument in arguments]


def output_flag(output_dir: object) -> str:
    """What ``connfit ui`` and ``connfit upload`` need to find the runs of this ``output_dir``."""
    return "" if output_dir == "outputs" else f" --output-dir {shlex.quote(str(output_dir))}"


def plainly(override: str) -> str:
    """The override without Hydra's quotes, if it means the same when it is typed that way."""
    if "'" not in override:
        return override
    parser = OverridesParser.create()
    try:
        value = parser.parse_override(override).value()
    except HydraException:
        return override
    plain = f"{override.partition('=')[0]}={value}"
    return plain if _as_typed(plain, sweeping=False) == override else override


def _as_typed(argument: str, sweeping: bool) -> str:
    key, equals, value = argument.partition("=")
    is_path = key.lstrip("+") in _PATH_KEYS
    if not (equals and value and (is_path or _TEXT_KEYS.fullmatch(key.lstrip("+")))):
        return argument
    if is_path and _exists(value):
        return f"{key}={quoted(value)}"
    if value == "null" or value[0] in "'\"{" or value.startswith("${"):
        return argument
    if not is_path and _parses(argument, sweeping):
        return argument
    if value[0] == "[" and value[-1] == "]":
        if "'" in value or '"' in value or "],[" in value:
            return argument
        return f"{key}=[{','.join(quoted(item.strip()) for item in value[1:-1].split(','))}]"
    items = value.split(",") if sweeping and value != "," else [value]
    return f"{key}={','.join(map(quoted, items))}"


def _exists(value: str) -> bool:
    try:
        return Path(value).expanduser().exists()
    except (OSError, RuntimeError):
        return False


def _parses(argument: str, sweeping: bool) -> bool:
    try:
        override = OverridesParser.create().parse_override(argument)
    except HydraException:
        return False
    # A name such as 007 or 1.10 must keep its spelling.
    respelt = (
        isinstance(override.value(), int | float)
        and str(override.value()).lower() != argument.partition("=")[2].lower()
    )
    return not respelt and (sweeping or not override.is_sweep_override())
