"""The ``KEY=VALUE`` words of a command, on their way into Hydra and back out as ``rerun.sh``.

Hydra's grammar has a meaning for many characters of paths and names, so those are quoted for it.
"""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

_PATH_KEYS = (
    "data.input", "data.output", "data.stimulus_groups", "data.aliases", "data.onsets",
    "output_dir",
)  # fmt: skip
_TEXT_KEY = re.compile(r"data\.\w*options\.\w+|data\.name|tracking\.(experiment|register|uri)")
_NUMERIC_OPTION = re.compile(r"data\.\w*options\.(window|baseline|rate|start|skip_rows)")
QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_NUMBER = re.compile(r"[+-]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][+-]?\d+)?|[+-]?inf|nan", re.I)
# Digits and underscores, as in 2024_01, but not in groups of three, as in 10_000.
_DATE_LIKE = re.compile(r"(?!\d{1,3}(_\d{3})+$)\d+(_\d+)+")


def as_typed(arguments: list[str]) -> list[str]:
    """The arguments, spelt so that Hydra takes each path and name as the user typed it."""
    is_sweep = "-m" in arguments or "--multirun" in arguments
    return [_as_typed(argument, is_sweep) for argument in arguments]


def literal(text: str) -> str:
    """A string in which OmegaConf finds no interpolation."""
    return re.sub(r"(\\*)(\$\{)", r"\1\1\\\2", text)


def quoted(text: str) -> str:
    """A string that Hydra and OmegaConf both take as it is."""
    return in_quotes(literal(text))


def in_quotes(text: str) -> str:
    """A string that Hydra takes as it is, and in which OmegaConf resolves any interpolation."""
    # A quote needs a backslash, and the backslashes before any quote are doubled.
    text = re.sub(r"(\\*)'", r"\1\1\\'", text)
    return "'" + re.sub(r"(\\+)\Z", r"\1\1", text) + "'"


def _as_typed(argument: str, is_sweep: bool) -> str:
    prefixed_key, _, value = argument.partition("=")
    key = prefixed_key.lstrip("+")
    if not value or key.startswith("-"):
        return argument
    if key in _PATH_KEYS:
        value = quoted(value) if _exists(value) else _quote_text(value, is_sweep)
    elif _TEXT_KEY.fullmatch(key) and not _hydra_reads(argument, is_sweep):
        value = _quote_text(value, is_sweep)
    elif _TEXT_KEY.fullmatch(key) and not _NUMERIC_OPTION.fullmatch(key):
        value = _quote_numbers(value, _NUMBER)
    else:
        value = _quote_numbers(value, _DATE_LIKE)
    return f"{prefixed_key}={value}"


def _quote_text(value: str, is_sweep: bool) -> str:
    """Quote a text, or each in a list or a sweep, unless it is in Hydra's own notation."""

    def quote(text: str) -> str:
        return in_quotes(text) if "${oc.env:" in text else quoted(text)

    if value == "null" or value.startswith(("'", '"', "{", "${")):
        return value
    if value.startswith("[") and value.endswith("]"):
        if "'" in value or '"' in value or "],[" in value:
            return _quote_numbers(value, _NUMBER)
        return "[" + ",".join(quote(item.strip()) for item in value[1:-1].split(",")) + "]"
    if is_sweep and value != ",":
        return ",".join(map(quote, value.split(",")))
    return quote(value)


def _quote_numbers(value: str, candidates: re.Pattern[str]) -> str:
    """Quote each item that Hydra would read as a number and spell otherwise, such as 1.10."""
    if "(" in value or "${" in value:
        return value

    def keep_spelling(match: re.Match[str]) -> str:
        item = match[0].strip()
        is_key = value[match.end() :].startswith(":")
        if is_key or not candidates.fullmatch(item):
            return match[0]
        override = parse(f"key={item}")
        is_respelt = override is None or str(override.value()) != item or item.isalpha()
        return quoted(item) if is_respelt else match[0]

    bare_item = r"[^\[\]{},:'\"]+" if value.startswith("{") else r"[^\[\],'\"]+"
    return re.sub(f"{QUOTED}|{bare_item}", keep_spelling, value)


def _exists(value: str) -> bool:
    try:
        return Path(value).expanduser().exists()
    except (OSError, RuntimeError):
        return False


def _hydra_reads(argument: str, is_sweep: bool) -> bool:
    override = parse(argument)
    return override is not None and (is_sweep or not override.is_sweep_override())


def parse(argument: str) -> Override | None:
    """The argument as Hydra reads it, or None if Hydra cannot."""
    try:
        return OverridesParser.create().parse_override(argument)
    except HydraException:
        return None


def typed_overrides(hydra: DictConfig, kind: str = "task") -> list[str]:
    """The overrides of the job (``task``) or of Hydra itself, with their references unresolved."""
    overrides: Any = OmegaConf.to_container(hydra.overrides[kind], resolve=False)
    return overrides


def without_store(overrides: Iterable[str]) -> list[str]:
    """The store's address is no part of a job, and may not be reachable where it is run again."""
    return [text for text in overrides if text.partition("=")[0].lstrip("+") != "tracking.uri"]


def rerun_command(hydra: DictConfig, runs_own_code: bool) -> str:
    """The shell command that does a job again, as a single run from the same working directory.

    Args:
        runs_own_code: whether the job imports the user's modules, and so needs ``PYTHONPATH``.
    """
    cwd, words = hydra.runtime.cwd, ["connfit"]
    for source in hydra.runtime.config_sources:
        if source.provider == "command-line":
            words += ["-cd", _from_working_directory(source.path, cwd)]
        elif source.provider == "main" and source.path != "connfit.conf":
            words += ["-cp", f"{source.schema}://{source.path}".removeprefix("file://")]
    if hydra.job.config_name != "config":
        words += ["-cn", hydra.job.config_name]
    words += map(_without_needless_quotes, without_store(typed_overrides(hydra)))
    hydra_overrides = typed_overrides(hydra, "hydra")
    words += [text for text in hydra_overrides if text.startswith("hydra.searchpath=")]
    # A study's config asks for a sweep by itself.
    is_study = hydra.sweeper.get("params") or "hydra.mode=MULTIRUN" not in hydra_overrides
    if hydra.mode.name == "MULTIRUN" and is_study:
        words.append("hydra.mode=RUN")

    command, python_path = shlex.join(words), os.environ.get("PYTHONPATH")
    if python_path and runs_own_code:
        entries = [_from_working_directory(x, cwd) for x in python_path.split(os.pathsep)]
        return f"PYTHONPATH={shlex.quote(os.pathsep.join(entries))} {command}"
    return command


def key_to_use(parameter: str, value: object) -> str:
    """For a model's parameter that a run sets from another key, the advice to use that, or ""."""
    return {
        "lam": f"To fix λ, use lam_grid=fixed lam_grid.value={value}.",
        "n_components": f"Use n_components={value}.",
        "solver": f"Use solver={value}.",
        "max_iter": f"Use solver.max_iter={value}.",
        "tol": f"Use solver.tol={value}.",
        "target": "Say what the output holds with data.output_kind.",
        "scale_target": "Choose how the layers are scaled with preprocess.",
    }.get(parameter, "")


def output_flag(output_dir: object) -> str:
    """What ``connfit ui`` and ``connfit upload`` need to find the runs of this ``output_dir``."""
    return "" if output_dir == "outputs" else f" --output-dir {shlex.quote(str(output_dir))}"


def _without_needless_quotes(override: str) -> str:
    """The override as a user would type it, if ``as_typed`` turns that back into this one."""
    parsed = parse(override) if "'" in override else None
    if parsed is None:
        return override
    plain = f"{override.partition('=')[0]}={parsed.value()}"
    return plain if _as_typed(plain, is_sweep=False) == override else override


def _from_working_directory(path: str, cwd: str) -> str:
    """A path inside the working directory is given from there, so that the project can move."""
    relative = os.path.relpath(os.path.join(cwd, path), cwd)
    return path if relative.startswith("..") else relative
