"""Is the number of tested modes right, and do their intervals cover what was planted?

Coverage is over the draws in which the count is right, since only then do the modes correspond.
A gain that is withheld has no interval, and is counted apart.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from connfit.change.sequence import ChangeTests
from experiments import controls
from experiments.controls import Planted
from experiments.verdict_calibration import TWO_MODES, Events, Row, parser_for, print_rates, row


def recovered(planted: Planted) -> Events:
    """Whether the count is right, and the shares of gains and of loadings that are covered."""
    data = planted.data.in_name_order()
    tests = ChangeTests(data)
    modes, n_planted = tests.modes, len(planted.gains)
    count = 0 if modes is None else np.inf if modes.is_broad else modes.count
    events: Events = {
        "count right": count == n_planted,
        "too few": count < n_planted,
        "too many": count > n_planted,
    }
    if modes is None or count != n_planted:
        return events

    # The modes are matched in the order of their gains.
    for mode, true_mode in zip(np.argsort(modes.gains[0]), np.argsort(planted.gains), strict=True):
        gain, (_, low, high) = planted.gains[true_mode], modes.gains[:, mode]
        events[f"withholds the gain {gain:g}"] = np.isnan(low)
        if not np.isnan(low):
            events[f"covers the gain {gain:g}"] = low <= gain <= high
        if planted.loadings is not None:
            estimate, low, high = modes.loadings[:, mode]
            truth = planted.loadings[true_mode, tests.comparable.rows]
            truth = truth / np.linalg.norm(truth) * np.sign(truth @ estimate)
            events[f"covers its loadings ({gain:g})"] = np.mean((low <= truth) & (truth <= high))
    return events


def rows() -> Iterator[Row]:
    layers = controls.public_layers()
    for name, (values, _) in zip(("glomeruli", "boutons"), layers, strict=False):
        for gains in ((), (2,), (0.2,), (0.4, 2), (0.4, 2, 1.6)):
            yield row(
                f"{name}, gains {gains}", recovered, controls.modes_on_halves, values[0], gains
            )
        of_mean = partial(controls.modes_on_halves, first=0)
        for gain in (0.5, 2):
            yield row(f"{name}, mean response, gain {gain}", recovered, of_mean, values[0], (gain,))
    yield row("shared gain, one mode", recovered, controls.simultaneous, 0.3, 0, 6, (2.5,))
    yield row("same channels, two modes", recovered, controls.simulated, (60, 48, 4), TWO_MODES)
    yield row("the same cells, unnamed, two modes", recovered, controls.same_cells, 1, TWO_MODES)
    yield row("3 animals, two modes", recovered, controls.animals, 3, TWO_MODES)
    as_by_default = partial(controls.simulated, diagonal_spread=0.2)
    yield row("the default simulation", recovered, as_by_default, (148, 48, 5), TWO_MODES)


if __name__ == "__main__":
    print_rates(list(rows()), parser_for(__doc__).parse_args())
