"""One small simulated population of three flies, in the layouts that labs keep."""

import re
import shlex

import numpy as np
import pandas as pd
from omegaconf import OmegaConf

from connfit.harness.inspection import inspect_command
from connfit.harness.settings import build
from tests.running import config

ODOURS = ["acetone", "anisole", "butanol", "citral", "hexanal", "limonene"]
GLOMERULI = [
    ("fly1", "DA1"), ("fly1", "DM1"), ("fly1", "VA2"),
    ("fly2", "DL5"), ("fly2", "DM1"), ("fly3", "DM1"), ("fly3", "VA2"),
]  # fmt: skip
NAMES = ["/".join(pair) for pair in GLOMERULI]
CUBE = np.random.default_rng(0).gamma(2, size=(3, 6, 7)).round(4)
MEANS = pd.DataFrame(CUBE.mean(axis=0).round(4), ODOURS, NAMES)


def loaded(*overrides):
    """The data set that these overrides give on the command line."""
    return build(OmegaConf.to_container(config("data=files", *overrides).data))


def offered(*words):
    """The data set that the offered command loads, when a shell and Hydra have read it."""
    said = inspect_command(words)
    (command,) = re.findall(r"^  connfit ((?:.*\\\n)*.*)", said, re.MULTILINE)
    return loaded(*shlex.split(command.replace("\\\n", "")))


def cell(items):
    """What SciPy saves as a MATLAB cell array."""
    array = np.empty(len(items), dtype=object)
    for i, item in enumerate(items):
        array[i] = item
    return array


def levelled():
    """Date, animal and region above; panel, odour and repeat beside."""
    rows = [
        ("AB"[i // 3], odour, trial + 1) for i, odour in enumerate(ODOURS) for trial in range(3)
    ]
    columns = [("day2" if animal == "fly3" else "day1", animal, x) for animal, x in GLOMERULI]
    return pd.DataFrame(
        CUBE.swapaxes(0, 1).reshape(18, 7),
        pd.MultiIndex.from_tuples(rows, names=["panel", "odour", "repeat"]),
        pd.MultiIndex.from_tuples(columns, names=["date", "animal", "region"]),
    )


def tidy():
    rows = [
        (*pair, odour, trial + 1, CUBE[trial, i, j])
        for j, pair in enumerate(GLOMERULI)
        for i, odour in enumerate(ODOURS)
        for trial in range(3)
    ]
    return pd.DataFrame(rows, columns=["animal", "glomerulus", "odour", "repeat", "value"])
