defaults:
  - /model/lowrank@_here_
  - _self_

n_components: ${n_components}
