import numpy as np
import pandas as pd
import pytest

from connfit import (
    Dataset,
    InputError,
    PosteriorConnectivity,
    analyse,
    compare_conditions,
    load_chae2019,
)
from experiments import controls

ODOURS = [f"odour {i}" for i in range(32)]


def sessions(same_circuit):
    pair = controls.two_sessions(same_circuit, np.random.default_rng(0))
    return {name: data.replace(stimuli=ODOURS) for name, data in pair.items()}


def test_one_circuit_agrees_and_transfers_and_another_does_not():
    same, other = (compare_conditions(sessions(x)) for x in (True, False))
    assert list(zip(same["first"], same["second"], strict=True)) == [
        ("before", "after"),
        ("after", "before"),
    ]
    assert ((same["agreement_low"] < 1) & (same["agreement_high"] == 1)).all()
    assert (same["p_differ"] > 0.05).all() and (same["delta_transfer"].abs() < 0.05).all()
    assert (other["agreement_high"] < 1).all() and (other["p_differ"] <= 0.05).all()
    assert (other["delta_transfer_high"] < 0).all() and not other["note"].any()
    assert "before and after are not shown to differ" in same.attrs["conclusion"]
    assert "before and after differ (p" in other.attrs["conclusion"]
    assert other.attrs["conclusion"].count("is worse than") == 2


@pytest.mark.filterwarnings("ignore::connfit.ConnfitWarning")
def test_results_stand_for_their_data_and_own_scores_are_theirs():
    pair = sessions(False)
    result = analyse(pair["after"], model=PosteriorConnectivity(), shuffles=0)
    table = compare_conditions(pair | {"after": result})
    pd.testing.assert_frame_equal(table, compare_conditions(pair))
    assert table["r2_own"][0] == pytest.approx(result.metrics["r2_test"])
    assert table["delta_transfer"][0] == pytest.approx(table["r2_transfer"][0] - table["r2_own"][0])


def test_stimuli_and_channels_are_matched_by_name_in_any_units():
    pair, rng = sessions(False), np.random.default_rng(1)
    after, columns = pair["after"].with_stimuli(rng.permutation(32)), rng.permutation(60)
    after = after.replace(
        inputs=1e3 * after.inputs[:, :, columns],
        outputs=1e-3 * after.outputs,
        stimuli=[name.upper() for name in after.stimuli],
        input_channels=[after.input.channels[i] for i in columns],
    )
    table = compare_conditions(pair | {"after": after})
    pd.testing.assert_frame_equal(table, compare_conditions(pair), atol=1e-5)


def test_the_note_says_why_a_number_is_missing():
    before, after = sessions(True).values()
    renamed = [f"cell {i}" for i in range(60)]
    table = compare_conditions(
        {
            "before": before,
            "other cells": after.replace(input_channels=renamed, output_channels=renamed),
            "unchanged": after.replace(outputs=before.inputs),
            "fewer": after.with_stimuli(range(30)),
            "few": after.with_stimuli(range(5)),
            "unnamed": (after.X, after.y),
        }
    )
    rows = table[table["first"] == "before"].set_index("second")
    assert rows["agreement"].notna().tolist() == [True, False, True, False, False]
    assert rows["r2_transfer"].notna().tolist() == [False, True, True, False, False]
    reasons = ["same input channels", "no change is shown", "2 in all", "share 5", "Name them"]
    assert all(reason in note for reason, note in zip(reasons, rows["note"], strict=True))
    assert (
        "before and few could not be compared. The conditions share 5" in table.attrs["conclusion"]
    )


def test_one_matrix_as_the_input_of_both_transfers():
    pair = controls.two_cohorts(np.random.default_rng(0))
    K = np.array([x @ x.T for x in np.hsplit(pair["one"].X, 6)])
    table = compare_conditions(
        {
            name: Dataset(K, data.y, input_kind="similarity", output_groups=data.output.groups)
            for name, data in pair.items()
        }
    )
    assert table["agreement"].between(0.9, 1.1).all() and (table["r2_transfer"] > 0.5).all()


@pytest.mark.parametrize("other", [{}, {"after": "a folder"}])
def test_bad_conditions_are_refused(other):
    with pytest.raises(InputError, match="Give"):
        compare_conditions({"before": sessions(True)["before"]} | other)


def test_changes_shown_only_within_the_animals_are_compared_by_the_remedy_given(recordings):
    cells = {kind: load_chae2019(kind) for kind in ("mitral", "tufted")}
    row = compare_conditions(cells).iloc[0]
    assert np.isnan(row["agreement"])
    assert "across animals and fields of view. With replicates=channels" in row["note"]
    row = compare_conditions(cells, replicates="channels").iloc[0]
    assert row["agreement_low"] < row["agreement"] <= row["agreement_high"]
