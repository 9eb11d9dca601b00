"""Checks on single settings, with messages that name the cause and the remedy."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from connfit.errors import InputError


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        listed = ", ".join(map(str, choices))
        raise InputError(f"{name} cannot be {value!r}. Choose from: {listed}.")


def check_positive(name: str, value: Any, otherwise: str = "") -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise InputError(f"{name} must be a positive, finite number{otherwise}, not {value!r}.")


def check_count(name: str, value: Any, least: int, otherwise: str = "") -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(
            f"{name} must be a whole number from {least} up{otherwise}, not {value!r}."
        )


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false, not {value!r}.")
