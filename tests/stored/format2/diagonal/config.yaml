n_components: 2
seed: 0
trials: average
animals: auto
baselines: {}
uncertainty:
  bootstrap: 100
  shuffles: 1
  permutations: 2
  stability: 0
  ceiling: auto
analysis:
  boxed: true
report:
  figures: false
  formats:
  - png
  dpi: 110
  max_channels: 200
data:
  _target_: connfit.data.simulated.simulate
  n_inputs: 4
  n_stimuli: 8
  n_trials: 2
  noise: 0.5
  weights:
  - 0.8
  - -0.5
  diagonal_spread: 0.2
  rotation: 0.0
  n_animals: 1
  animal_spread: 0.2
  seed: 0
preprocess:
  name: rms
  center: none
  scale: none
  rms: true
model:
  name: diagonal
  _target_: connfit.DiagonalConnectivity
  inhibition_only: false
  center_output: false
solver:
  name: newton
  tol: null
  max_iter: null
lam_grid:
  name: coarse
  per_decade: 1
cv:
  name: stimuli
  n_splits: 3
  n_inner: 2
  n_repeats: 2
  shuffle: true
versus:
  name: posterior
  _target_: connfit.PosteriorConnectivity
  compression: auto
  offset: true
