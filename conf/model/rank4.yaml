defaults:
  - lowrank
  - _self_

name: rank4
n_components: 4
