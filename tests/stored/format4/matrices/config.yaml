data:
  name: simulated matrices
preprocess:
  name: auto
  adjust: true
  center: none
  rms: true
  scale: none
model:
  name: free
  _target_: connfit.estimators.free.FreeConnectivity
  center_output: false
  max_iter: null
  scale_target: auto
  solver: newton
  tol: null
  warm_start: false
cv:
  name: stimuli
  n_splits: 3
  n_inner: 5
  n_repeats: 1
  shuffle: true
versus:
  name: none
n_components: 2
baselines: {}
seed: 0
trials: average
animals: auto
uncertainty:
  replicates: auto
  bootstrap: 100
  shuffles: 5
  permutations: 0
  stability: 0
  ceiling: auto
analysis:
  boxed: true
report:
  max_channels: 200
lam_grid:
  name: coarse
  per_decade: 1
