"""Unequal trial counts, matrices, rsatoolbox's files, MATLAB objects and HDF5 links."""

import struct

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy.spatial.distance import cdist, pdist, squareform

from connfit import InputError, load_files, read_layer
from tests.io.layouts import CUBE, MEANS, NAMES, ODOURS, cell

COUNTS = [3, 1, 2, 3, 2, 2]
RAGGED = np.where(np.arange(3)[:, None, None] < np.array(COUNTS)[:, None], CUBE, np.nan)
ROWS = np.concatenate([CUBE[:n, i] for i, n in enumerate(COUNTS)])
LABELS = np.repeat(ODOURS, COUNTS)
PAIRS = pdist(CUBE[0], "sqeuclidean")
DISTANCES = {"output_kind": "dissimilarity", "output_options": {"measure": "sqeuclidean"}}
MARK = np.array([0xDD000000, 2, 1, 1, 1, 1], dtype=np.uint32)


@pytest.fixture
def load(tmp_path):
    MEANS.to_csv(tmp_path / "in.csv")
    return lambda name, **settings: load_files(tmp_path / "in.csv", tmp_path / name, **settings)


@pytest.mark.parametrize("turned", [False, True])
def test_a_cell_for_each_stimulus(load, tmp_path, turned):
    trials = [CUBE[:n, i].T if turned else CUBE[:n, i] for i, n in enumerate(COUNTS)]
    scipy.io.savemat(tmp_path / "a.mat", {"resp": cell(trials), "odors": cell(ODOURS)})
    np.testing.assert_array_equal(load("a.mat").outputs, RAGGED)


def test_a_cell_for_each_animal_is_not_taken_for_trials(tmp_path):
    animals = cell([CUBE[0, :, :3], CUBE[0, :, 3:]])
    scipy.io.savemat(tmp_path / "a.mat", {"resp": animals, "odors": cell(ODOURS)})
    with pytest.raises(InputError, match="axes"):
        read_layer(tmp_path / "a.mat")
    np.testing.assert_array_equal(
        read_layer(tmp_path / "a.mat", variable="resp.2").values[0], animals[1]
    )


def test_rows_with_a_label_each(load, tmp_path):
    np.savez(tmp_path / "a.npz", responses=ROWS, stimulus=LABELS, area=list("aaabbbb"))
    np.testing.assert_array_equal(
        load("a.npz", output_options={"channel_names": NAMES}).outputs, RAGGED
    )
    options = {"axes": ["trial", "channel"], "stimulus": "stimulus", "channel_group": "area"}
    data = load("a.npz", output_options=options | {"where": "area=b", "channel_names": NAMES})
    np.testing.assert_array_equal(data.outputs, RAGGED[:, :, 3:])
    assert data.output.groups == ("b",) * 4


def test_other_repeated_text_is_not_taken_for_stimuli(tmp_path):
    np.savez(tmp_path / "a.npz", responses=CUBE[0].T, area=list("aaabbcc"))
    with pytest.raises(InputError, match="unclear whether 'area' names the stimuli"):
        read_layer(tmp_path / "a.npz")


def as_rsatoolbox(path, **content):
    """The layout of rsatoolbox 0.3: a group for each dictionary, and text as bytes."""
    with h5py.File(path, "w") as file:
        file.attrs["rsatoolbox_version"] = "0.3.2"
        for name, value in content.items():
            value = np.asarray(value)
            file[name.replace("__", "/")] = value.astype("S") if value.dtype.kind == "U" else value


@pytest.mark.parametrize("repeats", [1, 6, 15])
def test_dissimilarities_from_rsatoolbox(load, tmp_path, repeats):
    as_rsatoolbox(
        tmp_path / "a.h5",
        dissimilarities=np.outer(np.arange(repeats) + 1, pdist(CUBE[0, ::-1], "sqeuclidean")),
        pattern_descriptors__conds=ODOURS[::-1],
        pattern_descriptors__index=range(6),
        rdm_descriptors__subj=[f"s{i}" for i in range(repeats)],
    )
    data = load("a.h5", **DISTANCES)
    assert data.outputs.shape == (repeats, 6, 6)
    np.testing.assert_allclose(data.outputs[-1], repeats * squareform(PAIRS))


def test_a_data_set_from_rsatoolbox(load, tmp_path):
    labels = {"obs_descriptors__conds": LABELS, "channel_descriptors__voxels": NAMES}
    as_rsatoolbox(tmp_path / "a.h5", measurements=ROWS, obs_descriptors__runs=range(13), **labels)
    np.testing.assert_array_equal(load("a.h5").outputs, RAGGED)
    over_time = {
        "measurements": ROWS[:, :, None] * [0, 1, 5],
        "time_descriptors__time": [-0.5, 0, 0.5],
    }
    as_rsatoolbox(tmp_path / "b.h5", **over_time, **labels)
    np.testing.assert_allclose(load("b.h5", output_options={"window": [0, 1]}).outputs, 3 * RAGGED)


@pytest.mark.parametrize("shape", [(1, 15), (15, 1), (2, 15)])
def test_repeats_of_condensed_pairs(load, tmp_path, shape):
    np.save(tmp_path / "a.npy", np.resize(PAIRS, shape))
    np.testing.assert_array_equal(load("a.npy", match="position", **DISTANCES).y, squareform(PAIRS))


def test_pairs_down_the_rows(tmp_path):
    np.save(tmp_path / "a.npy", np.outer(PAIRS, [1, 2, 3]))
    layer = read_layer(
        tmp_path / "a.npy", "dissimilarity", axes=["pair", "trial"], measure="sqeuclidean"
    )
    np.testing.assert_allclose(layer.values, [i * squareform(PAIRS) for i in (1, 2, 3)])


@pytest.mark.parametrize("symmetric", [True, False])
def test_distances_between_runs(load, tmp_path, symmetric):
    between = cdist(CUBE[0] + 0.1 * CUBE[1], CUBE[0] + 0.1 * CUBE[2], "sqeuclidean")
    both = (between + between.T) / 2
    pd.DataFrame(both if symmetric else between, ODOURS, ODOURS).to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="diagonal=zero") as error:
        load("a.csv", output_kind="dissimilarity")
    assert "similarity" not in str(error.value)
    with pytest.raises(InputError, match="output_kind=dissimilarity"):
        load("a.csv", output_kind="similarity")
    data = load(
        "a.csv",
        output_kind="dissimilarity",
        output_options={"diagonal": "zero", "measure": "sqeuclidean"},
    )
    np.testing.assert_allclose(data.y, both * (1 - np.eye(6)))


@pytest.mark.parametrize("diagonal", [0, np.nan])
def test_a_stimulus_missing_from_a_matrix(load, tmp_path, diagonal):
    matrix = pd.DataFrame(squareform(PAIRS), ODOURS, ODOURS)
    matrix.loc["butanol"] = matrix["butanol"] = np.nan
    matrix.loc["butanol", "butanol"] = diagonal
    matrix.to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"drop_stimuli \(loses 1\)"):
        load("a.csv", **DISTANCES)
    data = load("a.csv", missing="drop_stimuli", **DISTANCES)
    np.testing.assert_allclose(data.y, matrix.drop(index="butanol", columns="butanol"))


def element(kind, data):
    return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)


def matlab_string(name):
    """An object as a version 5 file stores it: class 17, three names, and a reference."""
    reference = element(6, struct.pack("<II", 13, 0)) + element(5, struct.pack("<ii", 6, 1))
    reference += element(1, b"") + element(6, MARK.tobytes())
    names = b"".join(element(1, text) for text in (name, b"MCOS", b"string"))
    return element(14, element(6, struct.pack("<II", 17, 0)) + names + element(14, reference))


def test_an_object_leaves_the_other_variables_readable(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"R": CUBE[0]})
    path.write_bytes(path.read_bytes() + matlab_string(b"odours") + matlab_string(b"remark"))
    layer = read_layer(path)
    np.testing.assert_array_equal(layer.values[0], CUBE[0])
    assert "'odours' may name the stimuli" in layer.notes[0]
    with pytest.raises(InputError, match="'odours' holds a MATLAB object"):
        read_layer(path, stimulus_names="odours")
    np.save(other := tmp_path / "b.npy", CUBE[1, :, :4])
    with pytest.raises(InputError, match=r"cellstr.*match=position"):
        load_files(path, other)
    np.testing.assert_array_equal(load_files(path, other, match="position").X, CUBE[0])


def test_an_object_nested_in_a_struct_or_cell_is_not_numbers(tmp_path):
    def add(group, name, data, kind):
        item = group.create_dataset(name, data=data)
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        if kind == "string":
            item.attrs["MATLAB_object_decode"] = 3
        return item

    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        record = file.create_group("s")
        record.attrs["MATLAB_class"] = np.bytes_("struct")
        add(record, "R", CUBE[0].T, "double")
        add(record, "odour_id", MARK[None], "string")
        inner = [add(file, f"#refs#/{name}", MARK[None], "string").ref for name in "ab"]
        add(record, "notes", np.array(inner, dtype=h5py.ref_dtype)[:, None], "cell")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    layer = read_layer(path)
    assert not layer.stimuli
    np.testing.assert_array_equal(layer.values[0], CUBE[0])
    for name in ("s.odour_id", "s.notes.1"):
        with pytest.raises(InputError, match="MATLAB object"):
            read_layer(path, variable=name)


def test_links_in_hdf5(tmp_path):
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file["day/dff"] = CUBE[1]
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["own/dff"], file["own/up"] = CUBE[0], h5py.SoftLink("/")
        file["soft"], file["far"] = h5py.SoftLink("/own/dff"), h5py.ExternalLink("raw.h5", "/day")
        file["gone"] = h5py.ExternalLink("moved.h5", "/dff")
    for name, trial in ((None, 0), ("soft", 0), ("far/dff", 1)):
        np.testing.assert_array_equal(read_layer(path, variable=name).values[0], CUBE[trial])
    with pytest.raises(InputError, match="link to something that is not there"):
        read_layer(path, variable="gone")


@pytest.mark.parametrize("variable", ["fly*", ["fly2", "fly10"], "fly2|fly1?"])
def test_a_variable_for_each_animal(tmp_path, variable):
    content = {"fly10": CUBE[:2, :, 3:], "fly2": CUBE[:, :, :3], "blank": CUBE}
    scipy.io.savemat(path := tmp_path / "a.mat", content | {"odors": cell(ODOURS)})
    layer = read_layer(path, variable=variable, axes=["trial", "stimulus", "channel"])
    assert (layer.stimuli, layer.groups) == (ODOURS, ["fly2"] * 3 + ["fly10"] * 4)
    np.testing.assert_array_equal(layer.values[:2], CUBE[:2])
    with pytest.raises(InputError, match="no variable 'fly3'"):
        read_layer(path, variable=["fly3", "fly2"])


def test_each_animal_may_have_its_own_names(tmp_path):
    first = {"R": CUBE[0, :, :3], "odors": cell(ODOURS)}
    second = {"R": CUBE[0, ::-1, 3:], "odors": cell(ODOURS[::-1])}
    flat = {f"{x}_{fly}": own[x] for fly, own in (("a", first), ("b", second)) for x in own}
    scipy.io.savemat(path := tmp_path / "a.mat", {"m1": first, "m2": second})
    layer = read_layer(path, variable="m*.R")
    assert (layer.values[0].tolist(), set(layer.groups)) == (CUBE[0].tolist(), {"m1", "m2"})
    scipy.io.savemat(path, flat)
    np.testing.assert_array_equal(read_layer(path, variable="R_*").values[0], CUBE[0])


def test_a_cell_of_spike_times_for_each_trial_and_unit(tmp_path):
    counts = np.random.default_rng(0).poisson([9, 1, 2, 2], (len(LABELS), 4))
    trains = cell([0.1 + np.arange(n) / 20 for n in counts.flat]).reshape(counts.shape)
    scipy.io.savemat(path := tmp_path / "a.mat", {"spikes": trains, "odours": cell(LABELS)})
    layer = read_layer(path, axes=["trial", "channel", "spike"], window=[0, 2])
    expected = pd.DataFrame(counts / 2).groupby(LABELS).mean()
    assert layer.stimuli == ODOURS
    np.testing.assert_allclose(layer.mean, expected)


def test_choosing_trials_by_a_list(tmp_path):
    np.savez(path := tmp_path / "a.npz", R=CUBE, day=[1, 2, 2])
    layer = read_layer(path, axes=["trial", "stimulus", "channel"], where="day=2")
    np.testing.assert_array_equal(layer.values, CUBE[1:])


@pytest.mark.parametrize("group", ["", "s/"])
def test_what_is_large_or_damaged_hides_nothing_in_version_73(tmp_path, group):
    def add(name, kind, **content):
        item = file.create_dataset(name, **content)
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item.ref

    def add_cell(name, references):
        add(name, "cell", data=np.array(references, dtype=h5py.ref_dtype)[:, None])

    names = ["α-pinene", "x", *ODOURS[2:]]
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        add(group + "R", "double", data=CUBE[0].T)
        letters = (np.array([[ord(c)] for c in name], "u2") for name in names)
        add_cell(
            group + "odors", [add(f"#refs#/{i}", "char", data=x) for i, x in enumerate(letters)]
        )
        add_cell(
            group + "raw", [add("#refs#/m", "uint16", shape=(10**4, 10**3, 10**3), dtype="u2")]
        )
        add_cell(group + "broken", [h5py.Reference()])
    layer = read_layer(path, variable=group.replace("/", ".") + "R")
    assert (layer.stimuli, layer.values[0].tolist()) == (names, CUBE[0].tolist())
    for name, message in (("broken", "unreadable"), ("raw", "the limit is")):
        with pytest.raises(InputError, match=message):
            read_layer(
                path, variable=group.replace("/", ".") + name, axes=["trial", "stimulus", "channel"]
            )
