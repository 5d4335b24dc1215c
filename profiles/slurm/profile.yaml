# sparsebench run --target a100 --profile slurm
# Copy this folder to your own profiles/ to add slurm_partition or slurm_account under default-resources.
# For one model of GPU, uncomment the gpu_model lines. Every job that has one asks for GPUs, on any target.
executor: slurm
jobs: 8
cores: 1024 # of all jobs together, so no limit in effect
local-cores: 2
latency-wait: 60
slurm-status-command: squeue # sacct never answers on a cluster that keeps no accounts
slurm-pass-command-as-script: true # or a shell would expand what is in the paths
set-threads:
  environment: 8
  reference: 8
  measure: 4
default-resources:
  mem_mb: 32000
  runtime: 120
set-resources:
  # environment: {gpu_model: a100}
  # reference: {gpu_model: a100}
  # One job measures all engines of a workload in turns, on one card of a node that it has to itself.
  measure:
    # gpu_model: a100
    slurm_extra: "'--exclusive'"
