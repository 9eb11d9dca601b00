"""The version stamp on every stored estimator."""

from typing import Any

from connfit.errors import InputError

MODEL_FORMAT = 1


class Versioned:
    """Stamps an estimator's state, which holds only arrays, builtins and other estimators."""

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {**state, "_connfit_format": MODEL_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        stored_format = state.pop("_connfit_format", None)
        if stored_format != MODEL_FORMAT:
            raise InputError(
                f"This model is stored in format {stored_format}, and this release reads "
                f"format {MODEL_FORMAT}. Upgrade connfit."
            )
        super().__setstate__(state)  # type: ignore[misc]
