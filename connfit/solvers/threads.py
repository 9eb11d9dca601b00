"""BLAS thread limits. On small matrices, a thread pool costs more than it saves."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

_SMALL = 300


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def threads_for(order: float) -> AbstractContextManager[object]:
    """One thread for work like a product of matrices of this order, if that is small."""
    return _controller().limit(limits=1, user_api="blas") if order < _SMALL else nullcontext()
