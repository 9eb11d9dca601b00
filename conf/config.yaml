# The plain settings, and the options of preprocess, lam_grid and cv, are in connfit/config.py.
defaults:
  - settings
  - _self_
  - data: simulated
  - preprocess: auto
  - model: free
  - solver: newton
  - lam_grid: auto
  - cv: stimuli
  - versus: none
  - tracking: local
  - runtime
  - override hydra/job_logging: none

# The named study whose table and figure end the sweep.
study: null
