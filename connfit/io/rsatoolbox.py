"""What rsatoolbox means by the names in its files.

It saves a data set as ``measurements``, and matrices as ``dissimilarities``, with a row of pairs
for each. The labels of each axis, which it calls descriptors, are in a group of their own.
"""

import re
from typing import Any

import numpy as np

from connfit.io.variable import Content

MEASUREMENTS = "measurements"
DISSIMILARITIES = "dissimilarities"
TIMES = "time_descriptors/time"
_MEASURE = "dissimilarity_measure"
# The descriptors that a movie, a searchlight and an unbalanced matrix have.
_MARKS_OF_SQUARES = {"time", "voxel_index", "cv_descriptor"}
_AXES = {
    "pattern_descriptors": "stimulus",
    "obs_descriptors": "stimulus",
    "channel_descriptors": "channel",
    "rdm_descriptors": "trial",
    "time_descriptors": "time",
}


def labelled_axis(name: str) -> str | None:
    """The axis that a variable labels, if it is one of rsatoolbox's descriptors."""
    group, slash, _ = name.partition("/")
    return _AXES.get(group) if slash else None


def is_label_attribute(name: str) -> bool:
    """Whether an HDF5 attribute holds labels. Single texts and tuples are saved that way."""
    group, _, key = name.rpartition("/")
    return group.endswith("descriptors") or key == _MEASURE


def main_variable(content: Content) -> str | None:
    """The variable with the data, if rsatoolbox wrote the file."""
    saved = [name for name in (DISSIMILARITIES, MEASUREMENTS) if name in content]
    labelled = _MEASURE in content or any(map(labelled_axis, content))
    return saved[0] if labelled and len(saved) == 1 else None


def stated_measure(content: Content) -> str | None:
    """The distance that the file names, with the word "squared" where the toolbox leaves it out.

    Its movies, searchlights and unbalanced matrices are named after the method, ``euclidean`` or
    ``mahalanobis``, though they hold squares. So are the roots that ``sqrt_transform`` takes.
    Where no descriptor tells the two apart, the file is taken to name no distance.
    """
    if _MEASURE not in content:
        return None
    measure = str(np.ravel(content[_MEASURE].load())[0])
    method = re.fullmatch(r"((?:sqrt of ?)*)(euclidean|mahalanobis)", measure)
    if not method:
        return measure
    descriptors = {
        name.partition("/")[2]
        for name in content
        if name.startswith(("descriptors/", "rdm_descriptors/"))
    }
    # The root of a matrix that is called "squared" is called by the method alone.
    if method[1] or descriptors & _MARKS_OF_SQUARES:
        return f"{method[1]} squared {method[2]}".strip()
    return None


def split_names(names: Any) -> dict[str, Any]:
    """The labels in names like ``hIT | BE | Session: 1``, which the MATLAB toolbox gives matrices.

    Returns nothing for other names.
    """
    parts = [str(name).replace("Session:", "").split(" | ") for name in names]
    if {len(own) for own in parts} not in ({2}, {3}):
        return {}
    return dict(zip(("roi", "subject", "session"), np.transpose(parts), strict=False))
