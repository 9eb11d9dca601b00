name: lowrank
_target_: connfit.LowRankConnectivity
signs: search
orthogonal: true
mode_penalty: 1.0
random_state: ${seed}
