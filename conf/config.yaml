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
# pool every animal's channels, average those of one name, or also fit each animal: separate.
# auto pools them, unless averaging lets cv=channel_groups hold an animal out of both layers.
animals: auto
# Baselines of your own: +baselines.NAME._target_=MODULE.FUNCTION
baselines: {}

uncertainty:
  bootstrap: 2000
  # Refits with shuffled stimulus labels, for each claim's chance level.
  shuffles: 5
  permutations: 0
  # Refits on half of the stimuli, for intervals on gains and weights, and the modes' stability.
  stability: 0
  # auto, none, or channels if the output is a random sample of similar cells.
  ceiling: auto

analysis:
  # Also fit the post's other loss at the chosen λ, and compare the two.
  boxed: true

report:
  figures: true
  # Any of png, svg and pdf.
  formats: [png]
  dpi: 110
  max_channels: 200

# The named study whose table and figure end the sweep.
study: null
