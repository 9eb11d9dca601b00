"""The mathematics of each model: arrays in, a frozen solution out.

Start with ``subspace``, which reduces the data to a ``Problem``. Then read the model that you
need: ``free``, ``diagonal``, ``low_rank``, ``matched`` or ``posterior``. Each has ``solve_*``
functions, whose docstrings state what they minimise.

Rows are stimuli throughout, and these letters mean the same in every module:

=======  ==============================================================================
M, N     the numbers of stimuli and of input channels
K        the number of pairs (X_k, C_k) that are fitted together, such as trials
r, m     the rank of all inputs together, and the largest rank of one pair's inputs
X, C     the input responses (M × N), and the output's similarity (M × M)
Z        the circuit (N × N), which turns an input pattern x into Zx
E        the residual, X ZᵀZ Xᵀ − C
s, S     the singular values of X, largest first, and their diagonal matrix
λ        the weight of the penalty ½‖Z − I‖²
=======  ==============================================================================
"""
