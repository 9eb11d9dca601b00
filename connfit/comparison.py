"""Compare results."""

from typing import Any

import pandas as pd


def compare(*results: Any) -> pd.DataFrame:
    """A row of metrics for each result."""
    return pd.DataFrame({"name": result.name} | result.metrics for result in results)
