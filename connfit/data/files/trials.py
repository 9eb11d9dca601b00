"""From rows of a table to a trial axis."""

from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Index
from connfit.data.files.names import natural


def trial_numbers(labels: Any, series: Index) -> Index:
    """Each row's place on the trial axis, in the order of its label.

    Labels that most series share, such as 1 to 5, keep their places, so that a missing trial
    leaves a gap. Others, such as the ids of experiments, are numbered within each series.
    """
    order = {label: i for i, label in enumerate(sorted(set(labels), key=natural))}
    shared = pd.Series(labels).map(order)
    within = shared.groupby(series).rank(method="dense").to_numpy(dtype=np.intp) - 1
    return shared.to_numpy(dtype=np.intp) if len(order) <= 2 * (within.max() + 1) else within


def occurrences(series: Index) -> Index:
    """0 for the first row of each series, 1 for its second, and so on."""
    return pd.Series(series).groupby(series).cumcount().to_numpy(dtype=np.intp)


def first_clash(*keys: Index) -> Index:
    """The first set of rows that agree in all the keys; empty if there is none."""
    repeated = pd.MultiIndex.from_arrays(keys).duplicated()
    if not repeated.any():
        return np.empty(0, dtype=np.intp)
    return np.flatnonzero(np.all([key == key[repeated.argmax()] for key in keys], axis=0))
