"""The version stamp on every stored estimator."""

from typing import Any

from connfit.errors import InputError

# Format 2 can hold an adjusted input, and its pipelines predict responses. A release that reads
# only format 1 would ignore both, and give other numbers.
MODEL_FORMAT = 2
STAMP = "_connfit_format"


class Versioned:
    """Stamps an estimator's state, which holds only arrays, builtins and other estimators."""

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {**state, STAMP: MODEL_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        stored_format = state.pop(STAMP, None)
        if stored_format not in range(1, MODEL_FORMAT + 1):
            raise InputError(
                f"This model is stored in format {stored_format}, and this release reads "
                f"formats up to {MODEL_FORMAT}. Upgrade connfit."
            )
        super().__setstate__(state)  # type: ignore[misc]
