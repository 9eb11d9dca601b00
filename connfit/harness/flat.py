"""The dotted keys that tell several tracked runs apart."""

from collections.abc import Mapping, Sequence
from typing import Any


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Without a key that only follows from its group's choice, as preprocess.center does."""

    def differs(key: str) -> bool:
        group = key.partition(".")[0] if "." in key else ""
        pairs = {(flat.get(group), flat.get(key)) for flat in settings}
        return len(pairs) > len({choice for choice, _ in pairs})

    return list(filter(differs, dict.fromkeys(key for flat in settings for key in flat)))
