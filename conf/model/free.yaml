name: free
_target_: connfit.FreeConnectivity
