# @package _global_
# The baselines, and the diagonal, rank 1 to 5, free and posterior models, on the same folds.
defaults:
  - override /lam_grid: coarse

study: models
analysis:
  boxed: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: simulated,chae2019,pashkovski2020
      model: diagonal,rank1,rank2,rank3,rank4,rank5,free,posterior
