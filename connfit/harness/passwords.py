"""Keep passwords out of what is printed, stored and sent to MLflow."""

import re

_IN_ADDRESS = re.compile(r"(://[^\s/:@]*:)[^\s/]*@")
_IN_SETTING = re.compile(
    r"""(\b\w*(?:password|passwd|secret|token|api_key)[=:])(?:'[^']*'|"[^"]*"|[^\s&,}'"]+)""",
    re.IGNORECASE,
)


def without_passwords(text: str) -> str:
    """Put ``???`` for the password in ``scheme://user:password@host`` or in ``password=...``."""
    return _IN_SETTING.sub(r"\1???", _IN_ADDRESS.sub(r"\1???@", text))
