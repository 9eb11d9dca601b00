defaults:
  - lowrank
  - _self_

name: rank5
n_components: 5
