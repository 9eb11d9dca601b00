# Fits the responses themselves, where both layers have the same channels.
name: matched
_target_: connfit.estimators.matched.MatchedConnectivity
# One of free, symmetric, psd, orthogonal, rotation and diagonal.
structure: free
