"""How the cores are used. On small matrices, a thread pool costs more than it saves."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

from joblib import parallel_config
from threadpoolctl import ThreadpoolController

_SMALL = 300
# Below this order, fits spend their time in Python, which runs one thread at a time.
_SHARED = 100


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def threads_for(order: float) -> AbstractContextManager[object]:
    """One thread for work like a product of matrices of this order, if that is small."""
    return _controller().limit(limits=1, user_api="blas") if order < _SMALL else nullcontext()


@contextmanager
def cores_for(order: float) -> Iterator[None]:
    """Let fits of this size run side by side, on as many threads as BLAS is allowed."""
    allowed = min(
        (pool["num_threads"] for pool in _controller().info() if pool["user_api"] == "blas"),
        default=1,
    )
    with (
        threads_for(order),
        parallel_config("threading", n_jobs=allowed if order >= _SHARED else 1),
    ):
        yield
