"""The six public data sets, under the names that the manual gives them."""

from collections.abc import Callable
from functools import partial

from connfit import Dataset, load_chae2019, load_pashkovski2020

SETS: dict[str, Callable[[], Dataset]] = {
    "Mitral, high": partial(load_chae2019, "mitral", "high"),
    "Mitral, low": partial(load_chae2019, "mitral", "low"),
    "Tufted, high": partial(load_chae2019, "tufted", "high"),
    "Tufted, low": partial(load_chae2019, "tufted", "low"),
    "Layer 2": partial(load_pashkovski2020, 2),
    "Layer 3": partial(load_pashkovski2020, 3),
}
