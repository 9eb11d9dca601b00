"""Import the large libraries cheaply. On a small data set, importing them is most of a run."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module


@contextmanager
def importing() -> Iterator[None]:
    """An import makes many objects that live as long as the process. The garbage collector would
    search them again and again, so it is paused, and then told to leave them alone."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if enabled:
            gc.enable()


@cache
def import_libraries() -> None:
    """Import what every run needs, in the order that costs least."""
    # Hydra shows what libraries log. Their news of fonts and font caches tells the user nothing.
    for name in ("matplotlib", "fontTools"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("matplotlib.font_manager").addFilter(
        lambda record: "font cache" not in record.getMessage()
    )
    with importing():
        # At its import, skops searches the loaded modules, oldest first, for each of SciPy's
        # special functions. The sooner these are loaded, the shorter is that search.
        for name in ("scipy.special", "skops.io", "connfit.harness.execution"):
            import_module(name)
