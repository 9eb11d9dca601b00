# Every combination of the values given. The class is in connfit/harness/launching.py.
_target_: hydra_plugins.connfit.GridSweeper
# How many jobs to launch at a time. null is all of them.
max_batch_size: null
params: null
