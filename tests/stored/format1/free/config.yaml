n_components: 2
seed: 0
trials: average
uncertainty:
  bootstrap: 2000
  permutations: 0
  stability: 0
analysis:
  boxed: false
report:
  figures: false
  max_channels: 200
data:
  _target_: connfit.data.simulated.simulate
  n_inputs: 6
  n_stimuli: 8
  n_trials: 5
  noise: 0.5
  weights:
  - 0.8
  - -0.5
  diagonal_spread: 0.2
  seed: 0
preprocess:
  name: rms
  center: none
  scale: none
  rms: true
model:
  name: free
  _target_: connfit.FreeConnectivity
solver:
  name: newton
  tol: null
  max_iter: null
lam_grid:
  name: fixed
  value: auto
  relative: false
cv:
  name: stimuli
  n_splits: 5
  n_inner: 5
  n_repeats: 1
  shuffle: true
versus:
  name: none
