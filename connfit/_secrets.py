"""Keep secrets out of whatever is printed, stored or sent to MLflow.

A secret is a password in an address, or a value that a setting took from the environment.
``redacted`` takes both out of a text. It knows a password by its place, and a value from the
environment because the code that read the setting has called ``hide``.
"""

import copy
import operator
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

MASK = "???"
_SECRET_NAME = r"\w*(?:password|passwd|secret|token|api_?key)"
# In each pattern, the first group leads up to the password, which is the second.
_PASSWORDS = (
    # scheme://user:password@host. Digits before a slash are a port, and no password.
    re.compile(r"(://[^\s/:@\[]*:)(?!\d*[/,])([^\s@]+(?:@[^\s/@]*)*)(?=@)"),
    # scheme://host/path?token=password
    re.compile(rf"((?:\?|&){_SECRET_NAME}=)([^\s&#,'\"]+)", re.IGNORECASE),
    # A database's connection string, as in "host=db password=x" or "Server=db;Pwd=x".
    re.compile(r"((?<=[\s;])(?:password|pwd)=)([^\s;,'\"]+)", re.IGNORECASE),
)
_REFERENCE = r"\$\{oc\.env:[^}]*\}"
# A shorter value is found in any text by chance. A longer one is replaced even inside a word.
_SHORTEST, _UNMISTAKABLE = 4, 8
# Each hidden value, and the reference that stands for it.
_references: dict[str, str] = {}


def hide(value: str, reference: str) -> None:
    """From now on, in this process, ``redacted`` writes ``reference`` in place of ``value``."""
    if len(value) >= _SHORTEST:
        for spelling in (value, quote(value, safe=""), repr(value)[1:-1]):
            _references[spelling] = reference


def redacted(text: str) -> str:
    """The text with a reference for each hidden value, and ``???`` for any other password."""
    if _references:
        values = sorted(_references, key=len, reverse=True)
        # References come first, so that a value which happens to occur in one leaves it alone.
        pattern = "|".join([_REFERENCE, *map(_pattern_of, values)])
        text = re.sub(pattern, lambda match: _references.get(match[0], match[0]), text)
    return without_passwords(text)


def without_passwords(text: str) -> str:
    """The text with ``???`` for each password in an address."""
    return replace_passwords(text, lambda _: MASK)


def redacted_copy(value: Any, redact: Callable[[str], str] = redacted) -> Any:
    """Apply ``redact`` to all the text in a config or in a fitted model, at any depth.

    Whatever holds no secret is returned itself, and not a copy.
    """
    if isinstance(value, str):
        public = redact(value)
        return value if public == value else public
    if isinstance(value, dict):
        items = {key: redacted_copy(item, redact) for key, item in value.items()}
        return value if all(items[key] is value[key] for key in value) else items
    if type(value) in (list, tuple):
        members = [redacted_copy(item, redact) for item in value]
        return value if all(map(operator.is_, members, value)) else type(value)(members)
    if hasattr(value, "get_params") and not isinstance(value, type):
        # The text in connfit's own estimators is their choice of a method, and must stay.
        is_own = type(value).__module__.startswith("connfit.")
        attributes = redacted_copy(vars(value), without_passwords if is_own else redacted)
        if attributes is not vars(value):
            value = copy.copy(value)
            vars(value).update(attributes)
    return value


def replace_passwords(text: str, substitute: Callable[[str], str]) -> str:
    """Put ``substitute(password)`` for each password in an address. A reference is none."""

    def replacement(match: re.Match[str]) -> str:
        lead, password = match.groups()
        # Hydra escapes the brace when it spells an override out.
        if password == MASK or "${" in password or "$\\{" in password:
            return match[0]
        return lead + substitute(password)

    for pattern in _PASSWORDS:
        text = pattern.sub(replacement, text)
    return text


def names_a_secret(key: str) -> bool:
    """Whether a setting is called ``password``, ``api_token`` or the like.

    The keys under ``where`` and ``aliases`` are names from the user's tables, and no settings.
    """
    *parents, name = key.lstrip("+").split(".")
    is_setting = not {"where", "aliases"} & set(parents)
    return is_setting and re.fullmatch(_SECRET_NAME, name, re.IGNORECASE) is not None


def _pattern_of(value: str) -> str:
    if len(value) >= _UNMISTAKABLE:
        return re.escape(value)
    return rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"
