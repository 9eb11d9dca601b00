"""The closed form: the best change of ZᵀZ when the penalty is taken to be quadratic in it."""

from connfit._arrays import Array
from connfit.solvers.iteration import MAX_CG, conjugate_gradients
from connfit.solvers.subspace import Problem, sandwich


def linear_change(problem: Problem, ridge: float) -> Array:
    """The W that minimises the data term at G = I + W, plus (ridge/2)‖W‖²."""
    squares = problem.s**2
    inverse = 1 / (squares[:, None] * squares + ridge)
    rhs = -problem.pull_back(problem.identity_residual)
    if problem.n_pairs == 1:
        return inverse * rhs

    def product(W: Array) -> Array:
        return sandwich(problem.inputs, problem.inputs @ W @ problem.inputs.mT) + ridge * W

    W, _ = conjugate_gradients(product, inverse.__mul__, rhs, 1e-10, 10 * MAX_CG)
    return (W + W.T) / 2
