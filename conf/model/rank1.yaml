defaults:
  - lowrank
  - _self_

name: rank1
n_components: 1
