# @package _global_
# Would more stimuli help, or more replicates? Give your own data with data=.
defaults:
  - override /model: posterior

study: learning_curve
learning_curve:
  # Random subsamples of each size.
  draws: 20

hydra:
  mode: MULTIRUN
