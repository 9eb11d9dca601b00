"""References to the environment, such as ``${oc.env:LAB_PASSWORD}``, in place of secrets.

A run is given the values, and stores the references. A password that the user has typed, or written
in a YAML file, is first moved to the environment, so that Hydra has only a reference to print and
to store.
"""

import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

from hydra.core.override_parser.types import QuotedString
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from connfit._secrets import (
    MASK,
    hide,
    names_a_secret,
    redacted,
    replace_passwords,
    without_passwords,
)
from connfit.errors import InputError
from connfit.harness.overrides import QUOTED, in_quotes, parse

# Where a setting is in a config: its keys and list positions, from the top.
KeyPath = tuple[Any, ...]

_VARIABLE = re.compile(r"""\$\{\s*oc\.env\s*:\s*['"]?(\w+)""")
# ${db.host}, or ${.host} for a key beside this one.
_OTHER_SETTING = re.compile(r"(?<!\\)\$\{\s*(\.*)([\w.-]+)\s*\}")
_DICTIONARY_ENTRY = re.compile(rf"(?<=[{{,])\s*(\w+)\s*:\s*({QUOTED}|[^{{}}\[\],]+)")
# The keys of connfit's own data sources that take one of a few words.
_DATA_CHOICES = ("cell_type", "concentration", "input_kind", "output_kind", "match", "missing")
_DEEPEST_CHAIN = 20


def hide_environment(cfg: DictConfig) -> None:
    """Have ``redacted`` replace each value that a setting which may be secret takes from there."""
    written: Any = OmegaConf.to_container(cfg, resolve=False)
    for path, value in _leaves(_spelt_out(written, written)):
        if not isinstance(value, str):
            continue
        is_address = path == ("tracking", "uri")
        is_text = not value.startswith("${oc.decode:")
        if is_address or names_a_secret(str(path[-1])) or _may_be_secret(written, path, is_text):
            _hide_variables(value)


def stored_form(cfg: DictConfig, config: dict[str, Any]) -> dict[str, Any]:
    """The resolved settings ``config``, with what came from the environment as its reference.

    The numbers and fixed choices of connfit's own settings stay values. They are the method, which
    the report states and by which runs are compared.
    """
    written: Any = OmegaConf.to_container(cfg, resolve=False)

    def public(value: Any, source: Any, path: KeyPath) -> Any:
        if isinstance(value, dict) and isinstance(source, dict):
            return {key: public(x, source.get(key), (*path, key)) for key, x in value.items()}
        if isinstance(value, list) and isinstance(source, list):
            return [public(x, source[i], (*path, i)) for i, x in enumerate(value)]
        if not _may_be_secret(written, path, isinstance(value, str | list | dict)):
            return value
        if isinstance(source, str) and _VARIABLE.search(source):
            return without_passwords(source)
        if isinstance(value, dict):
            return {key: public(x, source, (*path, key)) for key, x in value.items()}
        if isinstance(value, list):
            return [public(x, source, (*path, i)) for i, x in enumerate(value)]
        if not isinstance(value, str):
            return value
        if value and names_a_secret(".".join(map(str, path))):
            return MASK
        # A resolver, such as oc.select, may have fetched a secret that the source does not show.
        return without_passwords(value) if source == value else redacted(value)

    return public(config, _spelt_out(written, written), ())


def with_environment(stored: Any) -> Any:
    """The reverse of ``stored_form``: settings with the value of each reference put back."""
    if isinstance(stored, dict):
        return {key: with_environment(item) for key, item in stored.items()}
    if isinstance(stored, list):
        return [with_environment(item) for item in stored]
    if not isinstance(stored, str) or not _VARIABLE.search(stored):
        return stored
    _hide_variables(stored)
    try:
        values: Any = OmegaConf.to_container(OmegaConf.create([stored]), resolve=True)
    except OmegaConfBaseException as error:
        raise InputError(
            f"The run's setting {stored} cannot be filled in from the environment. Set "
            f"{' and '.join(_VARIABLE.findall(stored))} as for the run."
        ) from error
    return values[0]


def _hide_variables(text: str) -> None:
    for name in _VARIABLE.findall(text):
        hide(os.environ.get(name, ""), f"${{oc.env:{name}}}")


def _may_be_secret(written: dict[str, Any], path: KeyPath, is_text: bool) -> bool:
    """Whether a setting goes to the user's own code, or is free text for a data source."""
    for depth in range(1, len(path)):
        group = _at(written, path[:depth])
        target = group.get("_target_") if isinstance(group, dict) else None
        if isinstance(target, str) and not target.startswith("connfit."):
            return path[-1] != "_target_"
    return path[0] == "data" and is_text and path[-1] not in ("_target_", *_DATA_CHOICES)


def _spelt_out(written: dict[str, Any], node: Any, path: KeyPath = (), depth: int = 0) -> Any:
    """The node at ``path``, with each interpolation of another setting replaced by its source."""
    if isinstance(node, dict):
        return {key: _spelt_out(written, x, (*path, key), depth) for key, x in node.items()}
    if isinstance(node, list):
        return [_spelt_out(written, x, (*path, i), depth) for i, x in enumerate(node)]
    if not isinstance(node, str) or depth > _DEEPEST_CHAIN:
        return node

    def source_of(match: re.Match[str]) -> Any:
        dots, keys = match.groups()
        start = path[: -len(dots)] if dots else ()
        place = (*start, *keys.split("."))
        source = _at(written, place)
        return match[0] if source is None else _spelt_out(written, source, place, depth + 1)

    if whole := _OTHER_SETTING.fullmatch(node):
        return source_of(whole)
    return _OTHER_SETTING.sub(lambda match: str(source_of(match)), node)


def _at(node: Any, path: KeyPath) -> Any:
    """What a plain config holds at a path, or None."""
    for key in path:
        if isinstance(node, list):
            node = {str(position): item for position, item in enumerate(node)}.get(str(key))
        else:
            node = node.get(key) if isinstance(node, dict) else None
    return node


def _leaves(node: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(node, dict | list):
        for key, item in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _leaves(item, (*path, key))
    else:
        yield path, node


def refer_to_passwords(argument: str) -> str:
    """A command's argument, with a reference to the environment in place of each password in it.

    The password is put into this process's environment, where the jobs that it starts find it too.
    """
    key, equals, value = argument.partition("=")
    return key + equals + _typed_with_references(key, value)


def refer_to_passwords_in(config: DictConfig) -> None:
    """Do the same, in place, for the passwords that a composed config took from YAML files."""
    for path, value in _leaves(OmegaConf.to_container(config, resolve=False)):
        public = _with_references(".".join(map(str, path)), value)
        if isinstance(public, str) and public != value:
            parent = config
            for key in path[:-1]:
                parent = parent[key]
            parent[path[-1]] = public


def _typed_with_references(key: str, text: str) -> str:
    """``text`` is in Hydra's notation, and may be a dictionary or a sweep over several values."""

    def refer_in_entry(match: re.Match[str]) -> str:
        name, value = match.groups()
        if not names_a_secret(f"{key}.{name}"):
            return match[0]
        return f"{name}:{_typed_with_references(f'{key}.{name}', value.strip())}"

    if not names_a_secret(key) or not text or "${" in text:
        text = _DICTIONARY_ENTRY.sub(refer_in_entry, text)
        return replace_passwords(text, partial(_password_reference, key))
    override = parse(f"key={text}")
    if override is None:
        secrets: list[Any] = [text]
    elif override.is_choice_sweep():
        secrets = [x.text if isinstance(x, QuotedString) else x for x in override.sweep_iterator()]
    else:
        secrets = [override.value()]
    references = [_with_references(key, secret) for secret in secrets]
    return text if references == secrets else ",".join(in_quotes(str(x)) for x in references)


def _with_references(key: str, value: Any) -> Any:
    """A setting's value, or a reference if the key names a secret. A flag or null is no secret."""
    if not names_a_secret(key):
        if isinstance(value, str):
            return replace_passwords(value, partial(_password_reference, key))
    elif isinstance(value, str) and value not in ("", MASK) and "${" not in value:
        return _password_reference(key, value)
    elif isinstance(value, int) and not isinstance(value, bool):
        return f"${{oc.decode:{_password_reference(key, str(value))}}}"
    return value


def _password_reference(key: str, password: str) -> str:
    """Put a password in a variable that is named after its setting, and refer to that.

    That of ``data.url`` is ``CONNFIT_PASSWORD_DATA_URL``, with ``_2`` if that holds another. The
    setting is in the name so that no rerun can send one server the password of another.
    """
    stem = "_".join(["CONNFIT_PASSWORD", *re.findall("[A-Z0-9]+", key.upper())])
    for number in count(1):
        name = stem if number == 1 else f"{stem}_{number}"
        if os.environ.setdefault(name, password) == password:
            break
    reference = f"${{oc.env:{name}}}"
    hide(password, reference)
    return reference
