"""The files of suite2p, CaImAn, Kilosort and NWB are read as those tools mean them."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

from connfit import InputError, read_layer
from connfit.harness.inspection import inspect_command
from tests.io.sessions import (
    EVENTS,
    ONSETS,
    TEN_HZ,
    assert_responses,
    by_trial,
    folder,  # noqa: F401
    read,
    read_nwb,
    save_kilosort,
    session,
    spike_frame,
    with_rois,
)

pytestmark = pytest.mark.usefixtures("folder")


def save_fall(traces):
    marks = np.ones((len(traces), 2))
    scipy.io.savemat("Fall.mat", {"F": traces, "spks": traces, "iscell": marks, "ops": {"fs": 10}})


def test_curation_after_the_export():
    save_fall(np.arange(5.0)[:, None] + np.zeros(900))
    np.save("iscell.npy", np.c_[[0, 1, 0, 1, 1], np.ones(5)])
    layer = read(".")
    assert layer.values[0, 0].tolist() == [1, 3, 4]
    assert "iscell.npy" in " ".join(layer.notes)
    np.save("iscell.npy", np.ones((6, 2)))
    with pytest.raises(InputError, match="one run"):
        read("Fall.mat")


def test_an_empty_roi_is_named_by_the_number_that_ignore_takes():
    save_fall(np.array([[5], [5], [0], [5], [0]]) * (1 + (TEN_HZ % 10 > 5)))
    np.save("iscell.npy", np.c_[[0, 1, 1, 1, 1], np.ones(5)])
    dff = {"baseline": [-1, 0], "reduction": "dff"}
    with pytest.raises(InputError, match=r"ignore=\[2,4\]"):
        read("Fall.mat", **dff)
    layer = read("Fall.mat", ignore=[2, 4], **dff)
    assert_responses(layer, 1)
    assert layer.values.shape[2] == 2
    EVENTS.assign(odour=[0, 1, 2, 3] * 2).to_csv("onsets.csv", index=False)
    with pytest.raises(InputError, match=r"ignore=\[#2,4\]"):
        read("Fall.mat", **dff)
    assert read("Fall.mat", ignore=["#2", 4], **dff).values.shape == (2, 4, 2)


@pytest.fixture
def kilosort(tmp_path):
    """The units 0, 2, 5 and 17 fire at 10, 20, 30 and 40 Hz."""
    (output := tmp_path / "sorted").mkdir()
    units = np.tile(np.repeat([0, 2, 5, 17], [1, 2, 3, 4]), 900)
    np.save(output / "spike_times.npy", (np.arange(9000, dtype="u8") * 300 + 7)[:, None])
    np.save(output / "spike_clusters.npy", units.astype("i4"))
    lines = ["open('ran', 'w')", "# sample_rate = 1", "sample_rate = 30000.  # Hz"]
    (output / "params.py").write_text("\r\n".join(lines))
    (output / "cluster_group.tsv").write_text(
        "cluster_id\tgroup\n0\tgood\n2\tnoise\n5\tmua\n9\tgood\n"
    )
    (output / "cluster_info.tsv").write_text(
        "cluster_id\tgroup\tsh\n0\t\t0\n2\t\t0\n5\t\t1\n17\t\t1\n"
    )
    return output


@pytest.mark.parametrize("inside", ["", "spike_times.npy"])
def test_a_kilosort_folder(kilosort, tmp_path, inside):
    layer = read(kilosort / inside)
    assert layer.channels == ["0", "5", "17"]
    np.testing.assert_allclose(by_trial(layer), [[10, 30, 40]] * 8)
    assert "1 units that are marked as noise" in " ".join(layer.notes)
    assert not (tmp_path / "ran").exists()
    assert "4 stimuli × 3 channels" in inspect_command(
        [str(kilosort / inside), "onsets=onsets.csv"]
    )


def test_choosing_among_kilosort_units(kilosort):
    for options, channels in (
        ({"where": "group=good|noise"}, ["0", "2"]),
        ({"where": "sh=1"}, ["5", "17"]),
        ({"ignore": 5}, ["0", "17"]),
    ):
        assert read(kilosort, **options).channels == channels


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ('"Group";"Cluster_ID"\n"Noise";"5"\n"good";"0"\n', [0, 2, 17]),
        ("cluster_id\tgroup\n", [0, 2, 5, 17]),
    ],
)
def test_labels_that_were_saved_again_or_never_given(kilosort, text, kept):
    (kilosort / "cluster_group.tsv").write_text(text)
    assert read(kilosort).channels == list(map(str, kept))


def test_kilosort_before_curation_and_without_its_parameters(kilosort):
    (kilosort / "spike_clusters.npy").rename(kilosort / "spike_templates.npy")
    for name in ("params.py", "cluster_group.tsv", "cluster_info.tsv"):
        (kilosort / name).unlink()
    with pytest.raises(InputError, match="sample_rate"):
        read(kilosort)
    EVENTS.assign(onset=ONSETS * 3e4).rename(columns={"onset": "sample"}).to_csv("onsets.csv")
    np.testing.assert_allclose(by_trial(read(kilosort, rate=3e4)), [[10, 20, 30, 40]] * 8)


def test_good_units_before_curation():
    save_kilosort([TEN_HZ] * 4)
    for name in ("cluster_group.tsv", "cluster_KSLabel.tsv"):
        Path("sorted", name).write_text("cluster_id\tKSLabel\n0\tgood\n1\tmua\n2\tgood\n3\tgood\n")
    for where in ("group=good", "KSLabel=good"):
        assert read("sorted", where=where).channels == ["0", "2", "3"]
    Path("sorted/cluster_group.tsv").write_text("cluster_id\tgroup\n0\tnoise\n1\tgood\n")
    assert read("sorted", where="group=good").channels == ["1"]
    assert read("sorted").channels == ["1", "2", "3"]


# Each channel's response is its number, from 1. The tools accepted 1, 3, 4 and 6.
TRACES = np.arange(1.0, 7)[:, None] + np.zeros(900)
IS_CELL = np.array([True, False, True, True, False, True])
GOOD, BAD = np.flatnonzero(IS_CELL), np.flatnonzero(~IS_CELL)
ISCELL = np.c_[IS_CELL, np.full(6, 0.5)]
IN_ROWS = {"axes": ["channel", "time"], "rate": 10}


def cells(layer):
    return layer.values[0, 0].tolist()


def save_plane(name, traces=TRACES, is_cell=ISCELL, export=None):
    Path(name).mkdir(parents=True)
    for stem, values in {"F": traces, "spks": traces / 10, "iscell": is_cell}.items():
        np.save(f"{name}/{stem}.npy", values)
    if export is not None:
        content = {"F": export, "iscell": np.ones((len(export), 2)), "ops": {"fs": 10.0}}
        scipy.io.savemat(f"{name}/Fall.mat", content)
    return name


def save_caiman(**changes):
    estimates = {"C": TRACES, "S": TRACES, "idx_components": GOOD, "idx_components_bad": BAD}
    with h5py.File("cnmf.hdf5", "w") as file:
        file["params/data/fr"] = 10.0
        for name, values in (estimates | changes).items():
            file[f"estimates/{name}"] = values
    return "cnmf.hdf5"


def save_mat(**content):
    scipy.io.savemat("a.mat", content)
    return "a.mat"


def save_rows(**columns):
    labels = pd.DataFrame({"cell": list("uvwxyz"), **columns})
    labels.join(pd.DataFrame(TRACES).add_prefix("t")).to_csv("a.csv", index=False)
    return "a.csv"


def from_nwb(**columns):
    return read_nwb(with_rois(session(), TRACES, **columns))


EXPORTS = {
    "suite2p": lambda: read(save_plane("plane0"), rate=10),
    "suite2p, MATLAB": lambda: read(save_mat(F=TRACES, iscell=ISCELL, ops={"fs": 10})),
    "suite2p, in structs": lambda: read(
        save_mat(ob={"F": TRACES, "iscell": ISCELL}, pc={"F": TRACES, "iscell": 1 - ISCELL}),
        variable="ob.F",
        **IN_ROWS,
    ),
    "suite2p, NWB": lambda: from_nwb(iscell=ISCELL),
    "CaImAn": lambda: read(save_caiman(), variable="estimates/C"),
    "CaImAn, deconvolved": lambda: read(save_caiman(), variable="estimates/S", **IN_ROWS),
    "CaImAn, selected": lambda: read(save_caiman(C=TRACES[GOOD]), variable="estimates/C"),
    "CaImAn, MATLAB": lambda: read(save_mat(C=TRACES, idx_components=GOOD), rate=10),
    "CaImAn, MATLAB from 1": lambda: read(
        save_mat(r={"dff": TRACES, "idx_components": GOOD + 1.0, "idx_components_bad": BAD + 1.0}),
        **IN_ROWS,
    ),
    "CaImAn for MATLAB": lambda: read(save_mat(C=TRACES, keep=IS_CELL), **IN_ROWS),
    "CaImAn, NWB": lambda: from_nwb(keep=IS_CELL, accepted=[False] * 6, rejected=[False] * 6),
    "converted to NWB": lambda: from_nwb(Accepted=1 * IS_CELL, Rejected=1 - IS_CELL),
    "Allen Institute": lambda: from_nwb(valid_roi=IS_CELL),
    "a table": lambda: read(save_rows(iscell=IS_CELL), channel="cell", rate=10),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_gives_the_same_cells(export):
    assert cells(EXPORTS[export]()) == [1, 3, 4, 6]


def test_rejected_cells_can_be_asked_for():
    assert cells(read(save_caiman(), variable="estimates/C", where="accepted=0")) == [2, 5]
    assert len(cells(read(save_plane("plane0"), rate=10, where="iscell=0|1"))) == 6
    file = with_rois(session(), TRACES, iscell=ISCELL)
    assert len(cells(read_nwb(file, where="iscell=0|1"))) == 6
    with pytest.raises(InputError, match="where=iscell=0"):
        from_nwb(iscell=0 * ISCELL)


def test_caiman_before_evaluation_and_with_lists_that_do_not_fit():
    path = save_caiman(idx_components="NoneType", idx_components_bad="NoneType")
    assert len(cells(read(path, variable="estimates/C"))) == 6
    with pytest.raises(InputError, match="does not fit"):
        read(save_caiman(C=TRACES[:5]), variable="estimates/C")
    assert len(cells(read("cnmf.hdf5", variable="estimates/C", keep="components"))) == 5
    with pytest.raises(InputError, match="from 0 or from 1"):
        read(save_mat(C=TRACES, idx_components=[2.0, 3.0]), rate=10)


@pytest.mark.parametrize("form", ["kilosort", "table", "matlab", "quality", "group", "label"])
def test_every_export_leaves_out_the_same_noise(form):
    trains, labels = [TEN_HZ, TEN_HZ[::2], TEN_HZ[::5]], np.array(["good", "noise", "mua"])
    if form == "kilosort":
        save_kilosort(trains)
        frame = pd.DataFrame({"group": labels}).rename_axis("cluster_id")
        frame.to_csv("sorted/cluster_group.tsv", sep="\t")
        layer = read("sorted")
    elif form == "table":
        frame = spike_frame(trains)
        frame.assign(quality=labels[frame["unit"]]).to_csv("a.csv", index=False)
        layer = read("a.csv", channel="unit")
    elif form == "matlab":
        save_mat(spikes=np.array(trains, dtype=object), quality=labels.astype(object))
        layer = read("a.mat", axes=["channel", "spike"])
    else:
        file, name = session(), {"quality": "quality", "group": "group", "label": "KSLabel"}[form]
        file.add_unit_column(name, "")
        file.add_unit_column("best_type", "the sound that drives it most")
        for train, label, sound in zip(trains, labels, ["noise", "tone", "click"], strict=True):
            file.add_unit(spike_times=train, best_type=sound, **{name: label})
        layer = read_nwb(file)
        assert cells(read_layer("a.nwb", window=[0, 1], where={name: "noise"})) == [5]
    assert cells(layer) == [10, 2]


def test_suite2p_s_own_files_win_over_a_stale_export():
    save_plane("plane0", export=TRACES + 50)
    assert cells(read("plane0", rate=10)) == [1, 3, 4, 6]
    with pytest.raises(InputError, match="rate"):
        read("plane0")
    with pytest.raises(InputError, match=r"differs from .*F\.npy"):
        read("plane0/Fall.mat")


def test_an_export_from_before_rois_were_merged_still_gives_the_rate():
    assert cells(read(save_plane("plane0", export=TRACES[:5]))) == [1, 3, 4, 6]


@pytest.mark.parametrize("path", ["plane0", "plane0/F.npy", "plane0/spks.npy"])
def test_deconvolved_activity_without_an_export(path):
    save_plane("plane0")
    assert cells(read(path, variable="spks", rate=10)) == pytest.approx([0.1, 0.3, 0.4, 0.6])
    with pytest.raises(InputError, match="'F', 'spks'"):
        read(path, variable="Fneu", rate=10)


def test_suite2p_s_frames_are_not_taken_for_channels():
    with pytest.raises(InputError, match="onsets"):
        read_layer(save_plane("plane0"))


@pytest.mark.parametrize("path", ["suite2p", "suite2p/*", "suite2p/*/F.npy", "suite2p/combined"])
def test_the_combined_folder_counts_no_cell_twice(path):
    save_plane("suite2p/plane0", TRACES[:3], ISCELL[:3])
    save_plane("suite2p/plane1", TRACES[3:], ISCELL[3:])
    save_plane("suite2p/combined")
    assert cells(read(path, rate=10)) == [1, 3, 4, 6]


def test_a_combined_folder_that_was_curated_apart():
    save_plane("suite2p/plane0")
    save_plane("suite2p/combined", is_cell=np.ones((6, 2)))
    with pytest.raises(InputError, match="whichever you curated"):
        read("suite2p/*", rate=10)


def cut_trials(**options):
    np.savez("a.npz", F=np.ones((2, 3, 4, 30)), fs=10)
    return read_layer(
        "a.npz", axes=["trial", "stimulus", "channel", "time"], window=[0, 1], **options
    )


STATED_RATES = {
    "params.py": (30000, lambda **x: read(save_kilosort([TEN_HZ, TEN_HZ]), **x)),
    "ops.fs": (10, lambda **x: read(save_mat(F=TRACES, iscell=ISCELL, ops={"fs": 10}), **x)),
    "params/data/fr": (10, lambda **x: read(save_caiman(), variable="estimates/C", **x)),
    "frameRate": (10, lambda **x: read(save_mat(a=TRACES, frameRate=10), **IN_ROWS | x)),
    "time": (10, lambda **x: read(save_mat(a=TRACES, time=TEN_HZ), **IN_ROWS | x)),
    "fs": (10, cut_trials),
}


@pytest.mark.parametrize("origin", STATED_RATES)
def test_a_rate_that_contradicts_the_file(origin):
    rate, read_file = STATED_RATES[origin]
    with pytest.raises(InputError, match=f"{origin}.* gives {rate} samples.*keep=rate"):
        read_file(rate=rate / 2)
    assert np.isfinite(read_file(rate=rate).values).all()
    # At half the rate, a window holds half the spikes or half the samples.
    slower = read_file(rate=rate / 2, keep="rate")
    if origin == "params.py":
        assert cells(slower) == [5, 5]
    else:
        assert "of 5 samples" in " ".join(slower.notes)


def test_inspect_offers_a_command_for_each_tool():
    for words in ([save_plane("plane0"), "rate=10"], [save_caiman(), "variable=estimates/C"]):
        assert "4 stimuli × 4 channels" in inspect_command([*words, "onsets=onsets.csv"])


class Planted:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def test_nothing_is_unpickled():
    pickled = np.array([Planted()], dtype=object)
    save_plane("plane0")
    for name in ("ops", "stat"):
        np.save(f"plane0/{name}.npy", pickled)
    assert cells(read("plane0", rate=10)) == [1, 3, 4, 6]
    save_kilosort([TEN_HZ])
    for path in ("plane0/iscell.npy", "sorted/spike_clusters.npy"):
        np.save(path, pickled)
        with pytest.raises(InputError, match="pickle"):
            read(Path(path).parent, rate=30000)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("form", ["kilosort", "suite2p"])
def test_a_lack_of_memory_is_not_called_damage(form, monkeypatch):
    path = save_kilosort([TEN_HZ]) if form == "kilosort" else save_plane("plane0")

    def exhausted(*arguments, **keywords):
        raise MemoryError("Unable to allocate 3 GiB")

    monkeypatch.setattr(np, "load", exhausted)
    with pytest.raises((MemoryError, InputError)) as error:
        read(path, rate=30000)
    assert "3 GiB" in str(error.value)
    assert "whole" not in str(error.value)
