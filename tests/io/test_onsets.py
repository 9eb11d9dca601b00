"""The table of onsets: which columns and rows count, and what connfit asks about them."""

from datetime import UTC, datetime

import h5py
import numpy as np
import pandas as pd
import pytest

from connfit import InputError, read_layer
from tests.io.recorded import write_nwb
from tests.io.sessions import (
    EVENTS,
    ODOURS,
    ONSETS,
    TEN_HZ,
    assert_responses,
    folder,  # noqa: F401
    read,
    read_nwb,
    save_kilosort,
    session,
    spike_frame,
    with_series,
    with_units,
)

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("name", ["odour_on", "valve_open_time", "stimOn", "odor_delivery"])
def test_the_start_of_a_trial_is_not_taken_for_the_onset(name):
    with pytest.raises(InputError, match=f"onset to one of: 'start_time', '{name}'"):
        read_nwb(with_units(session(**{name: ONSETS + 1})))


def test_stimuli_in_tags():
    file = with_units(session(tags=[[x] for x in ODOURS]))
    assert read_nwb(file).stimuli == list("abcd")
    file = with_units(session(tags=[[x, "low"] for x in ODOURS]))
    assert read_nwb(file, stimulus="tags").stimuli[0] == "a+low"


def test_an_events_table():
    file = pytest.importorskip("pynwb", "4").NWBFile("simulated", "1", datetime.now(UTC))
    events = file.create_events_table(name="odours", description="valve")
    for onset, odour in zip(ONSETS, ODOURS, strict=True):
        events.add_event(timestamp=onset, duration=1.0, annotation=odour)
    file.add_invalid_time_interval(5.0, 6.0)
    layer = read_nwb(with_units(file))
    assert layer.stimuli == list("abcd")
    assert_responses(layer, 10, [0])


@pytest.mark.parametrize("dtype", [h5py.string_dtype("ascii"), "S5"])
def test_text_stored_as_bytes(dtype):
    file = session(tags=[[x] for x in ODOURS], odour=ODOURS)
    shank = file.create_electrode_group("shank", "", "brain", file.create_device("probe"))
    for i, area in enumerate(["CA1", "CA1", "DG"]):
        file.add_electrode(group=shank, location=area)
        file.add_unit(spike_times=TEN_HZ, electrodes=[i])
    write_nwb("a.nwb", file)
    with h5py.File("a.nwb", "a") as file:
        trials = "intervals/trials/"
        for name in ("general/extracellular_ephys/electrodes/location", trials + "odour"):
            attributes, texts = dict(file[name].attrs), list(file[name][:])
            del file[name]
            file.create_dataset(name, data=texts, dtype=dtype).attrs.update(attributes)
    layer = read_layer("a.nwb", window=[0, 1], where="location=CA1")
    assert (layer.stimuli, layer.values.shape[2]) == (list("abcd"), 2)


@pytest.fixture(params=["table", "nwb"])
def read_trials(request):
    """Reads a steady trace with trials that have these columns, from each kind of table."""

    def read_trials(columns, **options):
        if request.param == "nwb":
            return read_nwb(with_series(session(**columns)), **options)
        np.save("a.npy", np.full((900, 2), 10.0))
        trials = EVENTS.rename(columns={"onset": "start_time"}).assign(**columns)
        trials.to_csv("onsets.csv", index=False, na_rep="n/a")
        return read("a.npy", rate=10, axes=["time", "channel"], **options)

    return read_trials


def test_another_time_inside_the_trials_may_be_the_onset(read_trials):
    with pytest.raises(InputError, match=r"onset=start_time.*onset=fv"):
        read_trials({"fv": ONSETS + 1})
    assert "from 'fv'" in " ".join(read_trials({"fv": ONSETS + 1}, onset="fv").notes)


def test_behaviour_and_flags_are_no_onsets(read_trials):
    layer = read_trials({"lick_time": ONSETS + 2, "light_on": [0, 1] * 4, "iti": ONSETS[::-1] / 99})
    assert "from 'start_time'" in " ".join(layer.notes)


@pytest.mark.parametrize("name", ["concentration", "Dose (uM)", "contrast"])
@pytest.mark.parametrize("options", [{}, {"stimulus": "odour"}])
def test_two_concentrations_are_asked_about(read_trials, name, options):
    doses = {name: [1e-4] * 4 + [1e-2] * 4}
    with pytest.raises(InputError, match=r"stimulus=.?\[odour,.*where=.*=0.0001.*repeats=true"):
        read_trials(doses, **options)
    assert read_trials(doses, stimulus=["odour", name]).values.shape == (1, 8, 2)
    assert read_trials(doses, where={name: 0.01}, **options).values.shape == (1, 4, 2)
    assert read_trials(doses, repeats=True, **options).values.shape == (2, 4, 2)


@pytest.mark.parametrize("name", ["Verdünnung", "light_on", "duration"])
def test_an_unknown_column_that_splits_the_stimuli_is_asked_about(read_trials, name):
    columns = {name: [1] * 4 + [2] * 4}
    with pytest.raises(InputError, match=f"differ in '{name}'"):
        read_trials(columns)
    assert read_trials(columns, stimulus="odour").values.shape == (2, 4, 2)


def test_columns_that_leave_repeats_repeats(read_trials):
    halves = [0] * 4 + [1] * 4
    columns = {"block": halves, "correct": halves, "run": halves, "conc": [0.1, 0.2, 0.1, 0.3] * 2}
    assert read_trials(columns).values.shape == (2, 4, 2)


def test_a_blank_has_no_concentration():
    np.save("a.npy", np.full((900, 2), 10.0))
    options = {"rate": 10, "axes": ["time", "channel"], "stimulus": ["odour", "conc"]}
    EVENTS.assign(conc=[None, 1, 1, 1, None, 2, 2, 2]).to_csv("onsets.csv", index=False)
    assert read("a.npy", **options).stimuli[:2] == ["a / n/a", "b / 1"]
    EVENTS.assign(conc=[1, 1, 1, 1, None, 2, 2, 2]).to_csv("onsets.csv", index=False)
    with pytest.raises(InputError, match="line 6"):
        read("a.npy", **options)


def test_names_that_look_like_one_number_stay_apart(read_trials):
    names = ["1.1", "1.2", "1.9", "1.10"]
    layer = read_trials({"odour": names * 2})
    assert (layer.stimuli, len(layer.values)) == (names, 2)


def test_units_that_look_like_one_number_stay_apart():
    frame = spike_frame([TEN_HZ, TEN_HZ[::2], TEN_HZ[::5]])
    frame.assign(unit=np.array(["1.1", "1.10", "1.2"])[frame["unit"]]).to_csv("a.csv", index=False)
    layer = read("a.csv", channel="unit")
    assert dict(zip(layer.channels, layer.values[0, 0], strict=True)) == {
        "1.1": 10,
        "1.10": 5,
        "1.2": 2,
    }


@pytest.mark.parametrize(
    "names", [["a", "b", "none", "n/a"], ["a", "b", "Na", "NA"], [1, 2, 3, np.nan]]
)
def test_an_event_without_a_type_is_no_stimulus(read_trials, names):
    layer = read_trials({"odour": np.array(names * 2)})
    assert layer.stimuli == [str(name) for name in names[:3]]
    assert "2 events" in " ".join(layer.notes)


def test_bids_events():
    np.save("a.npy", np.full((900, 2), 10.0))
    events = pd.DataFrame({"onset": [*ONSETS, 5.0], "duration": 1, "trial_type": [*ODOURS, None]})
    events.assign(response_time=[*ONSETS / 99, None]).to_csv(
        "e.tsv", sep="\t", na_rep="n/a", index=False
    )
    layer = read("a.npy", rate=10, axes=["time", "channel"], onsets="e.tsv")
    assert layer.stimuli == list("abcd")
    assert_responses(layer, 10)


def test_a_stimulus_that_is_really_called_na(read_trials):
    assert read_trials({"odour": ["ACh", "DA", "NA", "5HT"] * 2}, keep="NA").values.shape[1] == 4


@pytest.mark.parametrize("more", [{}, {"block": 1}])
def test_an_empty_stimulus_may_be_a_merged_cell(more):
    EVENTS.assign(odour=["a", "", "b", ""] * 2, **more).to_csv("onsets.csv", index=False)
    with pytest.raises(InputError, match=r"line 3.*n/a"):
        read(save_kilosort([TEN_HZ, TEN_HZ]))


def test_onsets_of_runs_with_a_clock_each():
    events = EVENTS.assign(onset=np.r_[ONSETS[:4], ONSETS[:4] + 2], run=[1] * 4 + [2] * 4)
    events.to_csv("onsets.csv", index=False)
    with pytest.raises(InputError, match="where=run=1"):
        read(save_kilosort([TEN_HZ, TEN_HZ]))
    assert read("sorted", where="run=1").values.shape == (1, 4, 2)
    assert read("sorted", trial="run").values.shape == (2, 4, 2)
