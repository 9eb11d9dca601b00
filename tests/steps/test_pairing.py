"""Which of the model's modes is set beside which tested mode."""

import numpy as np
import pandas as pd

from connfit.findings import Findings
from connfit.steps.circuit import pair_with_tested_modes

SHARED = np.ones(12)
FIRST, SECOND = np.tile([1.0, -1.0], 6), np.repeat([1.0, -1.0], 6)


def paired(tested, effects, fitted, weights):
    tested = np.array(tested)
    findings = Findings(
        tables={
            "tested_modes": pd.DataFrame({"effect": effects, "gain": np.nan}),
            "modes": pd.DataFrame({"mode": [1, 2], "weight": weights, "gain": np.add(1, weights)}),
            "modes_over_stimuli": pd.DataFrame({"mode_1": fitted[0], "mode_2": fitted[1]}),
        },
        arrays={
            "tested_loadings": tested / np.linalg.norm(tested, axis=1, keepdims=True),
            "tested_rows": np.arange(12),
        },
    )
    table = pair_with_tested_modes(findings).tables.get("modes_paired")
    return {} if table is None else dict(zip(table["tested_mode"], table["mode"], strict=True))


def test_a_response_that_all_stimuli_share_does_not_decide_the_pairs():
    fitted = [3 * SHARED + SECOND, 3 * SHARED - FIRST]
    assert paired([SHARED, FIRST, SECOND], ["amplified"] * 3, fitted, [1, 1]) == {2: 2, 3: 1}


def test_an_amplified_mode_is_never_paired_with_a_suppressed_one():
    modes, effects = [FIRST, SECOND], ["amplified", "amplified"]
    assert paired(modes, effects, modes, [0.5, -0.5]) == {1: 1}
    assert paired(modes, effects, modes, [-0.5, -0.5]) == {}
