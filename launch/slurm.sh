#!/bin/bash
# sbatch launch/slurm.sh experiment.toml
#SBATCH --job-name=secfl
#SBATCH --nodes=3
#SBATCH --ntasks=11
#SBATCH --mem-per-cpu=1G
#SBATCH --time=01:00:00

# --ntasks is 3, and up to one for each client. secfl must be installed at the same path on every
# node. No shared file system is needed: each node gets a copy of the settings.
set -euo pipefail
settings=/tmp/secfl-$SLURM_JOB_ID.toml
sbcast "$1" "$settings"
trap 'srun --nodes="$SLURM_NNODES" --ntasks="$SLURM_NNODES" rm -f "$settings"' EXIT

# Dealing the ranks out in turn puts the servers and the dealer on three nodes. Server 0 is on the
# first, where this script runs, and writes the run folder there. Open MPI needs --mpi=pmix.
srun --mpi=pmi2 --distribution=cyclic secfl train "$settings" --out "runs/$SLURM_JOB_ID"
