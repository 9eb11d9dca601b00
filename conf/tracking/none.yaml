# Write the run's folder alone. `connfit upload` can record it later.
defaults:
  - local
  - _self_

enabled: false
