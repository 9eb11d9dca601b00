defaults:
  - lowrank
  - _self_

name: rank2
n_components: 2
