# @package _global_
# Every claim of the post beside its chance level, on simulated data and both real sets.
study: post

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: simulated,chae2019,pashkovski2020
      model: free,lowrank,posterior
