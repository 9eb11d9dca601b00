name: posterior
_target_: connfit.PosteriorConnectivity
# From 0 (none) to 1 (all stimuli equally strong), or auto.
compression: auto
# Whether the output has a response that all stimuli share.
offset: true
