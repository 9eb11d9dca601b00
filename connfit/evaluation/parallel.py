"""Independent fits, side by side."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from connfit._progress import Tick
from connfit.solvers.threads import threads_for


def parallel_map(
    work: Callable[[Any], Any], items: Iterable[Any], tick: Tick, n_jobs: int | None = None
) -> list[Any]:
    """The work's result for each item, in order. Workers that share the cores get one each."""
    results = []
    with threads_for(0) if effective_n_jobs(n_jobs) > 1 else nullcontext():
        jobs = (delayed(work)(item) for item in items)
        for result in Parallel(n_jobs, return_as="generator", pre_dispatch="n_jobs")(jobs):
            results.append(result)
            tick()
    return results
