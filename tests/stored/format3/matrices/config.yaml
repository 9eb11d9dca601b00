data:
  name: simulated matrices
preprocess:
  name: rms
  center: none
  rms: true
  scale: none
model:
  name: posterior
  _target_: connfit.estimators.posterior.PosteriorConnectivity
  compression: auto
  offset: true
  scale_target: false
cv:
  name: stimuli
  n_splits: 5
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
