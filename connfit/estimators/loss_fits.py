"""The post's free and boxed losses, fitted at one λ from one factorisation."""

from typing import Any

from connfit.estimators.free import FreeConnectivity
from connfit.estimators.low_rank import LowRankConnectivity
from connfit.solvers.low_rank import starts_near

_TOL = 1e-6


class LossFits:
    """``free`` is the free fit. The first boxed fit starts from it, and later ones from that."""

    def __init__(self, X: Any, y: Any, lam: float, k: int, target: str, blocks: Any) -> None:
        self.free, self._k = FreeConnectivity(lam, target=target), k
        self._data, solution = self.free._fit_anew(X, y, blocks)
        self._near_free = starts_near(solution, self._data.problem.n_channels, k)
        self._first: Any = None

    def boxed(self, **params: Any) -> LowRankConnectivity:
        model = LowRankConnectivity(self.free.lam_, n_components=self._k, **params)
        fits = model._fit_at(self._data, self.free.lam_, self._first or self._near_free, _TOL)
        self._first = self._first or fits
        return model
