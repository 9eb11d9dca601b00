# @package _global_
# Every structure of the matched model, on the same folds. Give your own matched data with data=.
defaults:
  - override /model: matched

study: matched

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.structure: free,symmetric,psd,orthogonal,rotation,diagonal
