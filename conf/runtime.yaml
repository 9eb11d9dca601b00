# @package _global_
# Settings that change where and how a run is made, but not its result.
defaults:
  - _self_
  - override /hydra/sweeper: connfit

output_dir: outputs
# Redo a sweep's jobs that have been finished before.
force: false
# BLAS threads. null is one per core, or one per core allotted to a parallel job.
threads: null
# The metric that a job returns to a sweeper which optimises, or a list of several.
objective: r2_test

hydra:
  # The microseconds keep apart commands that start together.
  run:
    dir: ${output_dir}/runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: ${output_dir}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
  job:
    name: connfit
    chdir: false
  callbacks:
    sweep:
      _target_: connfit.harness.launching.Watcher
  help:
    template: |
      connfit [-m] [KEY=VALUE ...]   fit, test and record a circuit; -m sweeps over a,b,c
      connfit inspect FILE [FILE]    show what files hold, and how to load them
      connfit compare [FOLDER ...]   a sweep as a table and a plot
      connfit conditions [FOLDER]    is it the same circuit in each data set of a sweep?
      connfit ui                     open the runs in MLflow
      connfit upload                 record results that MLflow lacks

      Choose from these groups with GROUP=OPTION (a study with +experiment=OPTION):

      $APP_CONFIG_GROUPS
      Change any of these keys with KEY=VALUE:

      $CONFIG
