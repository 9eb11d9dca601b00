"""The MLflow side of a run. These modules import MLflow, which is slow, so import them late."""

import logging
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from connfit.harness.startup import importing

if TYPE_CHECKING:
    from connfit.harness.tracking.recorder import Recorder

# MLflow reads these at import, or at each request. Its own defaults report usage, and wait for
# minutes on a server that is down.
for _name, _value in {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}.items():
    os.environ.setdefault(_name, _value)


@cache
def recorder_for(output_dir: Path, uri: str | None, experiment: str) -> "Recorder":
    with importing():
        from connfit.harness.tracking.recorder import Recorder

    # The store logs a long traceback for each error that it also raises.
    logging.getLogger("mlflow.store").setLevel(logging.CRITICAL)
    return Recorder(output_dir, uri, experiment)
