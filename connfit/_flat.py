"""A config as dotted keys."""

from typing import Any


def flattened(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys, with each group's choice under the group's own name."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix[:-1] if key == "name" and prefix else f"{prefix}{key}"] = value
    return flat
