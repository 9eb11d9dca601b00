"""The methods paragraph says what was done to these data, and can be pasted into a paper."""

import re

import numpy as np
import pandas as pd
import pytest

import connfit
from connfit import Dataset, FreeConnectivity, MatchedConnectivity, simulate


def test_it_gives_the_data_the_settings_and_the_software(quick):
    data = simulate(6, 12, n_trials=3).replace(
        description="responses of glomeruli (the input) and of cells (the output)",
        credit="Somebody 2020.",
    )
    result = quick(
        data,
        lam_grid=[0.1, 10.0, 1e3],
        cv={"n_splits": 3, "n_inner": 2},
        preprocess="center_channel",
        stability=2,
        permutations=3,
        seed=7,
    )
    assert result.methods.startswith("The data were responses of glomeruli (the input) and")
    for part in (
        "Somebody 2020",
        "12 stimuli",
        "6 channels in 3 trials",
        "centred on each channel's mean",
        "(λ) from 3 candidates",
        "2 inner folds",
        "3-fold cross-validation over stimuli (random seed 7)",
        "3 permutations",
        "200 bootstrap resamples",
        "2 refits to random halves",
        f"connfit {connfit.__version__}",
        "Pedregosa",
    ):
        assert part in result.methods


def test_it_says_nothing_of_what_was_not_done(quick):
    data = simulate(6, 12)
    model = FreeConnectivity(lam=1.25e6)
    methods = quick(
        Dataset(data.X, data.y),
        model=model,
        lam_grid=None,
        bootstrap=0,
        shuffles=0,
        preprocess="none",
    ).methods
    assert "λ = 1.25 × 10⁶" in methods and "neither centred nor scaled" in methods
    assert not re.search(
        "bootstrap|candidates|shuffled stimulus labels|halves of the stim", methods
    )
    assert methods.startswith("We analysed 12 stimuli.")


def test_it_says_what_was_excluded(quick, tmp_path):
    data, names = simulate(6, 12), [f"odour {letter}" for letter in "abcdefghijkl"]
    X, y = (pd.DataFrame(values, names).add_prefix("cell ") for values in (data.X, data.y))
    y["cell 5"] = np.nan
    X.rename_axis("odour").to_csv(tmp_path / "in.csv")
    y[:-2].rename_axis("odour").to_csv(tmp_path / "out.csv")
    with pytest.warns(connfit.ConnfitWarning, match="Dropped 2 stimuli"):
        methods = quick(connfit.load_files(tmp_path / "in.csv", tmp_path / "out.csv")).methods
    assert methods.startswith("The data were in.csv (the input) and out.csv (the output).")
    assert "10 stimuli" in methods
    assert "excluded 2 stimuli that only the input had and 1 channel with no values." in methods


def test_matrices_are_not_said_to_have_channels(quick):
    data = simulate(20, 12)
    matrices = Dataset(
        data.X @ data.X.T,
        1 - np.corrcoef(data.y),
        input_kind="similarity",
        output_kind="dissimilarity",
        output_measure="correlation",
    )
    methods = quick(matrices).methods
    assert "a matrix of correlation distances" in methods and "channel" not in methods


def test_it_holds_no_code_and_no_advice(results, quick):
    by_animal = simulate(4, 10, n_trials=1, n_animals=3)
    separate = quick(by_animal, model=MatchedConnectivity(), animals="separate")
    assert "was fitted alone" in separate.methods
    for result in (*results.values(), separate):
        assert not re.search(
            r"\w\(\)|Connectivity\(|\w=\w|[a-z]_[a-z]|\b([Yy]ou|Use|Try)\b", result.methods
        )
        assert "simulated" in result.methods.split("\n\n")[0]
