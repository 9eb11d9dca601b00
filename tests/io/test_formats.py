"""One data set in every format and orientation, and the sample files."""

import csv

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io

from connfit import load_files, read_layer, simulate
from tests.io.layouts import loaded

DATA = simulate(9, 12, n_trials=3)
NAMES = list(DATA.stimuli)
LAYERS = {"input": DATA.inputs, "output": DATA.outputs[:2, :, :7].copy()}
LAYERS["output"][1, 4] = np.nan


def frame(values):
    return pd.DataFrame(np.nanmean(values, axis=0), pd.Index(NAMES, name="odour")).add_prefix("roi")


def long_frame(values):
    index = pd.MultiIndex.from_product(
        [range(1, len(values) + 1), NAMES, range(values.shape[2])], names=["rep", "odour", "cell"]
    )
    return pd.Series(values.ravel(), index, name="dF/F").dropna().reset_index()


def wide_trials(path, values):
    long_frame(values).pivot(index=["odour", "rep"], columns="cell", values="dF/F").to_csv(path)


def hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["day 1/dff"], file["day 1/odours"] = values.transpose(2, 0, 1), NAMES


def matlab_73(path, values):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("R", data=values.transpose(0, 2, 1)).attrs["MATLAB_class"] = np.bytes_(
            "double"
        )
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


LONG = ["stimulus=odour", "channel=cell", "trial=rep", "value=dF/F"]
FORMS = {
    "wide.csv": (lambda p, v: frame(v).to_csv(p), []),
    "shuffled.tsv": (
        lambda p, v: frame(v).sample(frac=1, random_state=len(v)).to_csv(p, sep="\t"),
        [],
    ),
    "turned.csv": (lambda p, v: frame(v).T.to_csv(p), ["axes=[channel,stimulus]"]),
    "bare.csv": (lambda p, v: frame(v).to_csv(p, header=False, index=False), []),
    "trials.csv": (wide_trials, ["trial=rep"]),
    "long.csv": (lambda p, v: long_frame(v).sample(frac=1, random_state=0).to_csv(p), LONG),
    "wide.xlsx": (lambda p, v: frame(v).to_excel(p, startrow=2, startcol=1), []),
    "long.xlsx": (lambda p, v: long_frame(v).to_excel(p, index=False), LONG),
    "mean.npy": (lambda p, v: np.save(p, frame(v).to_numpy()), []),
    "cube.npy": (lambda p, v: np.save(p, v.T), ["axes=[channel,stimulus,trial]"]),
    "named.npz": (
        lambda p, v: np.savez(p, r=frame(v).to_numpy().T[:, ::-1], odours=NAMES[::-1]),
        [],
    ),
    "v5.mat": (
        lambda p, v: scipy.io.savemat(
            p, {"s": {"R": v[:, ::-1], "odours": np.array(NAMES[::-1], object)}, "t": np.eye(3)}
        ),
        ["variable=s.R", "axes=[trial,stimulus,channel]"],
    ),
    "v73.mat": (matlab_73, ["axes=[stimulus,channel,trial]"]),
    "groups.h5": (hdf5, ["variable=/day 1/dff", "axes=[channel,trial,stimulus]"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_responses(form, tmp_path):
    save, options = FORMS[form]
    for layer, values in LAYERS.items():
        save(tmp_path / f"{layer} {form}", values)
    paths = [f"data.{layer}={tmp_path}/{layer} {form}" for layer in LAYERS]
    data = loaded(*paths, *(f"data.options.{option}" for option in options))
    channels = (data.input.channels, data.output.channels)
    for found, names, values in zip((data.X, data.y), channels, LAYERS.values(), strict=True):
        # A shuffled long table gives the channels in the order in which they first appear.
        order = np.argsort([int(name.removeprefix("roi")) for name in names])
        np.testing.assert_allclose(found[:, order], np.nanmean(values, axis=0), rtol=1e-12)


def test_both_layers_in_one_long_file(tmp_path):
    path = tmp_path / "both.csv"
    pd.concat({name: long_frame(v) for name, v in LAYERS.items()}, names=["layer", "row"]).to_csv(
        path
    )
    options = dict(option.split("=") for option in LONG)
    data = load_files(
        path,
        path,
        options=options,
        input_options={"where": "layer=input"},
        output_options={"where": {"layer": "output"}},
    )
    np.testing.assert_array_equal(data.inputs, LAYERS["input"])
    np.testing.assert_array_equal(data.outputs, LAYERS["output"])


def test_animals_with_different_trial_counts_form_one_population(tmp_path):
    frame(DATA.inputs).to_csv(tmp_path / "in.csv")
    wide_trials(tmp_path / "mouse2.csv", DATA.outputs[:, :, :4])
    wide_trials(tmp_path / "mouse10.csv", DATA.outputs[:2, :, 4:])
    data = load_files(tmp_path / "in.csv", tmp_path / "mouse*.csv", output_options={"trial": "rep"})
    assert data.output.groups == ("mouse2",) * 4 + ("mouse10",) * 5
    np.testing.assert_array_equal(data.outputs[:2], DATA.outputs[:2])
    assert np.isnan(data.outputs[2]).all(axis=0).tolist() == [False] * 4 + [True] * 5


def test_every_element_of_a_struct_array_is_read(tmp_path):
    records = np.empty((1, 3, 2), dtype=[("RDM", object)])
    for i, index in enumerate(np.ndindex(2, 3, 1)):
        records[index[::-1]] = ((i + 1) * (1 - np.eye(4)),)
    scipy.io.savemat(tmp_path / "a.mat", {"RDMs": records})
    layer = read_layer(tmp_path / "a.mat", "dissimilarity", measure="sqeuclidean")
    assert layer.values[:, 0, 1].tolist() == [1, 2, 3, 4, 5, 6]


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_bhandawat_sample(samples):
    path = samples / "bhandawat2007_firing_rates.csv"
    options = {"stimulus": "odor", "channel": "glomerulus", "value": "firing_rate"}
    data = load_files(
        path,
        path,
        options=options,
        input_options={"where": "cell_type=ORN"},
        output_options={"where": "cell_type=PN"},
    )
    assert data.X.shape == data.y.shape == (18, 7)
    for row in rows_of(path):
        values = data.X if row["cell_type"] == "ORN" else data.y
        assert values[
            data.stimuli.index(row["odor"]), data.input.channels.index(row["glomerulus"])
        ] == float(row["firing_rate"])


def test_si_table_with_one_concentration_spelled_two_ways(samples):
    path = samples / "si2019_Data S1.csv"
    layer = read_layer(path, stimulus="Odor", trial="Exp_ID", where="Concentration=1e-4")
    rows = [row for row in rows_of(path) if float(row["Concentration"]) == 1e-4]
    assert {row["Concentration"] for row in rows} == {"1.00E-04", "0.0001"}
    for i, odour in enumerate(layer.stimuli):
        raw = np.array(
            [
                [row[name] or "nan" for name in layer.channels]
                for row in rows
                if row["Odor"] == odour
            ],
            float,
        )
        assert np.nansum(layer.values[:, i], axis=0) == pytest.approx(np.nansum(raw, axis=0))
        assert np.isfinite(layer.values[:, i]).sum() == np.isfinite(raw).sum()
    assert layer.values.shape[1:] == (34, 21)


def test_si_workbook_and_matlab_file(samples):
    book, mat = (
        samples / "si2019_ORN_Dose_Response_Fig2A.xlsx",
        samples / "si2019_doseResponseData_v73.mat",
    )
    sheet = read_layer(book, sheet="E-4")
    raw = list(openpyxl.load_workbook(book)["E-4"].values)
    assert sheet.values[0].tolist() == [list(row[1:]) for row in raw[1:]]
    assert (sheet.stimuli[0], sheet.channels[0]) == ("1-pentanol", "Or33b-47a")
    array = read_layer(mat, variable="dff", axes=["stimulus", "channel", 4])
    with h5py.File(mat) as file:
        np.testing.assert_array_equal(array.values[0], file["dff"][4].T)
    assert (array.stimuli[0], array.channels[0]) == ("1-pentanol", "Or33b/47a")


def test_older_matlab_samples(samples):
    cells, rdms = samples / "chae2019_tufted_fov3.mat", samples / "kriegeskorte_92_brainRDMs.mat"
    np.testing.assert_array_equal(
        read_layer(cells, variable="R").values[0], scipy.io.loadmat(cells)["R"]
    )
    matrices = read_layer(rdms, "dissimilarity", variable="RDMs.RDM", measure="correlation").values
    assert matrices.shape == (8, 92, 92)
    np.testing.assert_array_equal(matrices[7], scipy.io.loadmat(rdms)["RDMs"][0, 3, 1]["RDM"])
