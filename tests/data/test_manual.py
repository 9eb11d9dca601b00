"""Each command under "My data look like this" loads data that look like that."""

import re
import shlex
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from hydra.core.override_parser.overrides_parser import OverridesParser
from scipy.spatial.distance import pdist, squareform

from connfit.harness.inspection import inspect_command
from connfit.harness.overrides import as_typed
from tests.data import recorded
from tests.data.layouts import CUBE, MEANS, ODOURS, levelled, loaded, tidy
from tests.data.recorded import DATA, EVENTS, LAYERS

PAGE = (Path(__file__).resolve().parents[2] / "docs" / "files.md").read_text("utf-8")
SECTIONS = dict(
    re.findall(r"^### (.*)\n(?s:.*?)^connfit (?=-m|data=)((?:.*\\\n)*.*)", PAGE, re.MULTILINE)
)
FILES = ("in", "out")


def tables(table, expected, **saving):
    for name in FILES:
        table.to_csv(f"{name}.csv", **saving)
    return expected, expected


def by_animal():
    for folder, animal in product(("orn", "pn"), ("fly1", "fly2", "fly3")):
        Path(folder).mkdir(exist_ok=True)
        own = MEANS.filter(like=animal).rename(columns=lambda name: name[5:])
        own.rename_axis("odour").to_csv(f"{folder}/{animal}.csv")
    return MEANS, MEANS


def aliased():
    Path("aliases.csv").write_text("written,name\nmethoxybenzene,anisole\n")
    MEANS.rename_axis("odour").to_csv("out.csv")
    MEANS.rename({"anisole": "methoxybenzene"}).to_csv("in.csv")
    return MEANS, MEANS


def arrays():
    for name in FILES:
        content = {"dff": CUBE.transpose(1, 2, 0), "sem": CUBE, "odours": np.array(ODOURS, object)}
        scipy.io.savemat(f"{name}.mat", content)
    return MEANS, MEANS


def unequal():
    trials = np.array([np.tile(row, (2 + i % 2, 1)) for i, row in enumerate(MEANS.values)], object)
    scipy.io.savemat("cells.mat", {"resp": trials, "odours": np.array(ODOURS, object)})
    np.savez("rows.npz", resp=np.vstack(trials), odours=np.repeat(ODOURS, list(map(len, trials))))
    return MEANS, MEANS


def over_time(save, *factors):
    EVENTS.to_csv("onsets.csv", index=False)
    for name, values in zip(FILES, LAYERS.values(), strict=True):
        save(name, values)
    return [(x * factor).mean(axis=0) for factor in factors or [1] for x in LAYERS.values()]


def traces(name, values):
    recorded.trace_frame(values).to_csv(f"{name}.csv")


def from_suite2p(name, values):
    if name == "in":
        recorded.suite2p(Path("bulb/F.npy"), values)
    else:
        recorded.fall(Path("cortex/Fall.mat"), values)


def spikes():
    pd.DataFrame({"onset": np.arange(6) + 1, "odour": ODOURS}).to_csv("onsets.csv", index=False)
    counts = np.ceil(MEANS.values).astype(int)
    rows = [
        (unit, i + 1 + time)
        for (i, unit), count in np.ndenumerate(counts)
        for time in np.linspace(0.1, 0.4, count)
    ]
    return tables(pd.DataFrame(rows, columns=["unit", "time"]), 2 * counts, index=False)


def nwb():
    recorded.save_imaging("session.nwb", names=("dff", "raw"))
    return DATA.X, DATA.y


def distances():
    MEANS.to_csv("in.csv")
    with h5py.File("rdms.h5", "w") as file:
        file["dissimilarities"] = [pdist(CUBE[0], "sqeuclidean")]
        file["pattern_descriptors/conds"] = np.array(ODOURS, dtype="S")
    return MEANS, squareform(pdist(CUBE[0], "sqeuclidean"))


SAVERS = {
    "A row for each stimulus": lambda: tables(MEANS.rename_axis("odour"), MEANS),
    "A row for each channel, with columns of metadata": lambda: tables(
        MEANS.T.assign(x=112, y=40)[["x", "y", *ODOURS]].rename_axis("cell"), MEANS
    ),
    "One value on each row, from several animals": lambda: tables(tidy(), MEANS, index=False),
    "Several header rows": lambda: tables(levelled(), MEANS),
    "A file for each animal": by_animal,
    "Names that differ between files": aliased,
    "An array in a MATLAB, NumPy or HDF5 file": arrays,
    "Unequal numbers of trials": unequal,
    "Trials over time": lambda: over_time(lambda name, x: np.save(name, recorded.epochs(x))),
    "A continuous trace, and a table of onsets": lambda: over_time(traces),
    "The same, window by window": lambda: over_time(traces, 0.5, 1.5),
    "suite2p": lambda: over_time(from_suite2p, 1 / recorded.REST),
    "Spike times": spikes,
    "NWB": nwb,
    "Distances in place of output responses": distances,
}


def jobs(command):
    """The overrides of each run that a command starts."""
    words = as_typed(shlex.split(command.replace("\\\n", "")))
    overrides = OverridesParser.create().parse_overrides([x for x in words if x != "-m"])
    assert ("-m" in words) == any(x.is_sweep_override() for x in overrides)
    return product(*(
        [f"{x.key_or_group}={value}" for value in x.sweep_string_iterator()]
        if x.is_sweep_override() else [x.input_line]
        for x in overrides
    ))  # fmt: skip


@pytest.mark.parametrize("section", SECTIONS | SAVERS)
def test_the_command_loads_its_layout(section, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = SAVERS[section]()
    runs = [loaded(*job) for job in jobs(SECTIONS[section])]
    for found, values in zip((x for data in runs for x in (data.X, data.y)), expected, strict=True):
        np.testing.assert_allclose(found, values, atol=1e-4)


def test_the_inspect_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tidy().rename(columns={"animal": "prep"}).to_csv("in.csv", index=False)
    MEANS.to_csv("out.csv")
    plain, told = (
        inspect_command(x.split()) for x in re.findall(r"connfit inspect ([^`\n]+)", PAGE)
    )
    assert "channel_group=prep" in plain.partition("cannot tell")[2]
    assert "Input: 3 trials × 6 stimuli × 7 channels" in told
