"""A model that needs no channels is scored alike on any input with the same X Xᵀ."""

import numpy as np
import pytest

from connfit import Dataset, FreeConnectivity, PosteriorConnectivity, simulate
from connfit.config import CvSettings
from connfit.evaluation.baselines import BASELINES
from connfit.evaluation.folds import CrossValidation
from connfit.evaluation.held_out import cross_validate
from connfit.evaluation.selection import Search
from connfit.evaluation.splits import LayerArrays


@pytest.mark.parametrize(
    ("model", "n_inputs", "n_stimuli"),
    [
        (FreeConnectivity(), 5, 14),
        (FreeConnectivity(), 200, 12),
        (PosteriorConnectivity(), 5, 14),
        (PosteriorConnectivity(), 200, 12),
        (PosteriorConnectivity(), 8, 170),
    ],
)
def test_scores_depend_on_the_input_only_through_its_similarity(model, n_inputs, n_stimuli):
    data = simulate(n_inputs, n_stimuli)
    values, vectors = np.linalg.eigh(data.X @ data.X.T)
    baselines = [baseline for baseline in BASELINES if baseline.name != "strength"]
    validation = CrossValidation(CvSettings(n_splits=3, n_inner=3))
    real, virtual = (
        cross_validate(
            LayerArrays.of(Dataset(X, data.y)), Search(model), validation, baselines
        ).scores()
        for X in (data.X, vectors * np.sqrt(np.maximum(values, 0)))
    )
    for kind, scores in real.items():
        assert virtual[kind] == pytest.approx(scores, abs=1e-6)
