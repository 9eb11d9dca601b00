n_components: 2
baselines: {}
seed: 0
trials: average
animals: separate
uncertainty:
  replicates: auto
  bootstrap: 100
  shuffles: 1
  permutations: 0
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
  n_inputs: 8
  n_stimuli: 12
  n_trials: 4
  noise: 0.1
  weights:
  - 0.8
  - -0.5
  diagonal_spread: 0.2
  rotation: 0.0
  n_animals: 3
  animal_spread: 0.2
  seed: 0
preprocess:
  name: auto
  center: none
  scale: none
  rms: true
  adjust: true
model:
  name: matched
  _target_: connfit.estimators.matched.MatchedConnectivity
  structure: free
lam_grid:
  name: fixed
  value: auto
  relative: false
cv:
  name: stimuli
  n_splits: 3
  n_inner: 2
  n_repeats: 1
  shuffle: true
versus:
  name: none
