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
        found = state.pop("_connfit_format", None)
        if found != MODEL_FORMAT:
            raise InputError(
                f"This model is stored in format {found}, and this release reads format "
                f"{MODEL_FORMAT}. Upgrade connfit."
            )
        super().__setstate__(state)  # type: ignore[misc]
