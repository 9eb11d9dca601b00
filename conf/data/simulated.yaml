# A bulb-like circuit with a planted diagonal and rank-1 terms.
_target_: connfit.data.simulated.simulate
n_inputs: 148
n_stimuli: 48
n_trials: 5
noise: 0.5
weights: [0.8, -0.5]
diagonal_spread: 0.2
# Degrees by which the output is turned. Only model=matched can see this.
rotation: 0.0
# Each of several animals has its own copy of the channels, with its own tuning and circuit.
n_animals: 1
animal_spread: 0.2
# Seeds the data; the top-level seed deals the folds.
seed: 0
