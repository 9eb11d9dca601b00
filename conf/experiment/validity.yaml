# @package _global_
# Each of the post's approximations against λ. They concern its model on the data as recorded.
defaults:
  - override /preprocess: rms
  - override /lam_grid: fixed

study: validity
lam_grid:
  relative: true
uncertainty:
  shuffles: 0
report:
  figures: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: simulated,chae2019,pashkovski2020
      lam_grid.value: 100,10,1,0.1,0.01,1e-3,1e-4,1e-5
