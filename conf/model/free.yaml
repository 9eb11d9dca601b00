name: free
_target_: connfit.FreeConnectivity
center_output: false
