# @package _global_
# Planted modes against noise and the number of stimuli, on simulated data.
# The circuit was planted on the input as it is, so the input is not adjusted.
defaults:
  - override /preprocess: rms

study: recovery
analysis:
  boxed: false
uncertainty:
  shuffles: 0
report:
  figures: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.n_stimuli: 12,24,48,96
      data.noise: 0,0.5,1,2
      data.seed: 0,1,2
