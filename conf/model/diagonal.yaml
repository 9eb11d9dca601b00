name: diagonal
_target_: connfit.DiagonalConnectivity
