"""How the cores are used. On small matrices, a thread pool costs more than it saves.

Work is measured by its *order*: the side of two square matrices whose product costs as much.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

from joblib import parallel_config
from threadpoolctl import ThreadpoolController

# Below this order, BLAS is quickest on one thread.
_SMALL = 300
# Below this order, fits spend their time in Python, which runs one thread at a time.
_SHARED = 100


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def gram_order(n_rows: int, n_columns: int) -> float:
    """The order of the product X Xᵀ, for an X of this shape."""
    return (n_rows**2 * n_columns) ** (1 / 3)


def threads_for(order: float) -> AbstractContextManager[object]:
    """Limit BLAS to one thread if work of this order is small. An order of 0 always does."""
    if order < _SMALL:
        return _controller().limit(limits=1, user_api="blas")
    return nullcontext()


@contextmanager
def cores_for(order: float) -> Iterator[None]:
    """Let fits of this order run side by side, on as many threads as BLAS is allowed."""
    pools = [pool for pool in _controller().info() if pool["user_api"] == "blas"]
    n_allowed = min((pool["num_threads"] for pool in pools), default=1)
    n_jobs = n_allowed if order >= _SHARED else 1
    with threads_for(order), parallel_config("threading", n_jobs=n_jobs):
        yield
