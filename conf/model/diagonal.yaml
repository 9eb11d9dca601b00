name: diagonal
_target_: connfit.DiagonalConnectivity
inhibition_only: false
center_output: false
