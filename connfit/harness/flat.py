"""A config as dotted keys, and the keys that tell several configs apart."""

from collections.abc import Mapping, Sequence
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


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Without a key that only follows from its group's choice, as preprocess.center does."""

    def differs(key: str) -> bool:
        group = key.partition(".")[0] if "." in key else ""
        pairs = {(flat.get(group), flat.get(key)) for flat in settings}
        return len(pairs) > len({choice for choice, _ in pairs})

    return list(filter(differs, dict.fromkeys(key for flat in settings for key in flat)))
