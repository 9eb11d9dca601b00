# One job array, with a core for each job. Add your site's partition or account.
defaults:
  - submitit_slurm
  - _self_

cpus_per_task: 1
mem_gb: 4
timeout_min: 120
array_parallelism: 100
