defaults:
  - _self_
  - data: simulated
  - preprocess: rms
  - model: free
  - solver: newton
  - lam_grid: auto
  - cv: stimuli
  - versus: none
  - tracking: local
  - runtime
  - override hydra/job_logging: none

# Rank-1 terms: a number, a list to choose from by cross-validation, or auto (0 to 5).
n_components: 2
seed: 0
# average, or joint to fit every input trial as a pair of its own.
trials: average

uncertainty:
  bootstrap: 2000
  permutations: 0
  stability: 0

analysis:
  # Also fit the post's other loss at the chosen λ, and compare the two.
  boxed: true

report:
  figures: true
  max_channels: 200

# The named study whose table and figure end the sweep.
study: null
