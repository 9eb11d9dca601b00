defaults:
  - lowrank
  - _self_

name: rank3
n_components: 3
