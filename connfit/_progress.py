"""Progress of long work: bars on a terminal, and a line per stage in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# What to call after each step of a stage.
Tick = Callable[[], None]
# Opens a stage with a name and a number of steps.
Stage = Callable[[str, int], Tick]


def no_tick() -> None:
    """Stands in where no progress is shown."""


@contextmanager
def stages(shown: bool) -> Iterator[Stage]:
    """Give the function that opens each stage of some work. Unless ``shown``, it is silent."""

    def announce(name: str, steps: int) -> Tick:
        if shown:
            print(f"{name} ({steps} steps)" if steps > 1 else name, file=sys.stderr, flush=True)
        return no_tick

    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    if not (shown and is_interactive):
        yield announce
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    # Steps differ too much in length for the time left to be estimated.
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bars:

        def add_bar(name: str, steps: int) -> Tick:
            for earlier in bars.tasks:
                bars.update(earlier.id, completed=earlier.total)
            task = bars.add_task(name, total=steps)
            return lambda: bars.advance(task)

        yield add_bar
