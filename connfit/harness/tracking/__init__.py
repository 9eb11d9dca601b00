"""The MLflow side of a run.

This file imports nothing slow. The modules beside it import MLflow, so import them late.
"""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from connfit.harness.tracking.recorder import Recorder

# MLflow reads these at import, or at each request. Its own defaults report usage, and wait for
# minutes on a server that is down.
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
for _name, _value in _MLFLOW_DEFAULTS.items():
    os.environ.setdefault(_name, _value)

# The symbols by which a run's name gives these keys.
_SYMBOLS = {"n_components": "k", "lam_grid": "λ", "lam_grid.value": "λ"}
_NEEDS_ITS_KEY = re.compile(r"[-+\d.e]+|\[[-+\d.e, ]*\]|auto|none|null|true|false", re.IGNORECASE)
_LOOKS_LIKE_A_PATH = re.compile(r"[/\\]|\.[A-Za-z]\w*$")
# A number stays with the word before it, as in mouse_2.
_BETWEEN_WORDS = re.compile(r"[/\\]+|[-_. ]+(?![-_. \d])")


@cache
def recorder_for(output_dir: Path, uri: str | None, experiment: str) -> "Recorder":
    """This process's one recorder for an experiment of a store. See ``store.tracking_uri``."""
    from connfit.harness.tracking.recorder import Recorder

    # The store logs a long traceback for each error that it also raises.
    logging.getLogger("mlflow.store").setLevel(logging.CRITICAL)
    return Recorder(output_dir, uri, experiment)


def sweep_label(overrides: Sequence[str], choices: Mapping[str, Sequence[str]]) -> str:
    """The few words that tell a job from the others of its sweep, as in ``mouse2 newton k=1``.

    MLflow's table shows only the start of a run's name, so the label leaves out whatever it can.

    Args:
        overrides: the job's own, each as ``KEY=VALUE``.
        choices: all the values of each swept key.
    """
    values = {}
    for override in overrides:
        key, _, value = override.lstrip("+").partition("=")
        if key in choices:
            values[key] = value.strip("'\"")

    last_parts = [key.rpartition(".")[2] for key in values]
    words = []
    for (key, value), last_part in zip(values.items(), last_parts, strict=True):
        if key in _SYMBOLS:
            words.append(f"{_SYMBOLS[key]}={value}")
        elif _NEEDS_ITS_KEY.fullmatch(value):
            is_ambiguous = last_parts.count(last_part) > 1
            words.append(f"{key if is_ambiguous else last_part}={value}")
        elif _LOOKS_LIKE_A_PATH.search(value):
            words.append(_distinct_part(value, [path.strip("'\"") for path in choices[key]]))
        else:
            words.append(value)
    return " ".join(words)


def _distinct_part(path: str, paths: Sequence[str]) -> str:
    """A path without the words that all the paths share, unless two would then look alike."""
    words_of = {name: _BETWEEN_WORDS.split(name) for name in [path, *paths]}
    shared = set.intersection(*map(set, words_of.values()))
    shortened = {}
    for name, words in words_of.items():
        own_words = [word for word in words if word and word not in shared]
        shortened[name] = "_".join(own_words) or Path(name).stem
    are_distinct = len(set(shortened.values())) == len(shortened)
    return shortened[path] if are_distinct else path
