#!/bin/bash
# Trains on every node of a Slurm job. The arguments are those of `sics train`:
#
#   sics fetch qwen2.5-vl-7b-multi-gpu
#   sbatch --nodes=2 scripts/train.slurm qwen2.5-vl-7b-multi-gpu data=DIR output_dir=DIR
#
# `sics` must be on the PATH, and the data, output_dir and HF_HOME on a disk that the nodes share.
# Five minutes before the time limit, training saves a checkpoint, and the job requeues itself to
# resume from it. MAX_REQUEUES limits how often.
#SBATCH --job-name=sics
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --mem=0
#SBATCH --time=08:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

export HF_HUB_OFFLINE=${HF_HUB_OFFLINE:-1}
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-4}
main=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
restarts=${SLURM_RESTART_COUNT:-0}

# After a requeue, --overwrite would delete the checkpoint.
words=()
for word in "$@"; do
    if [[ $word != --overwrite || $restarts == 0 ]]; then words+=("$word"); fi
done

# --signal reaches only srun's tasks. scancel and a pre-emption signal this shell too, which must
# stay until the ranks have saved their checkpoint.
cancelled=false
trap cancelled=true TERM
status=0
srun --kill-on-bad-exit=1 bash -c 'exec sics train --node-rank="$SLURM_NODEID" "$@"' sics \
    --nodes="$SLURM_JOB_NUM_NODES" --processes="$SLURM_GPUS_ON_NODE" \
    --main-address="$main:$((20000 + SLURM_JOB_ID % 10000))" "${words[@]}" || status=$?

# Slurm does not requeue a job that ends by itself. 143 means that SIGTERM stopped the training.
if [[ $status == 143 && $cancelled == false ]]; then
    if ((restarts < ${MAX_REQUEUES:-20})); then
        scontrol requeue "$SLURM_JOB_ID"
    else
        echo "Requeued $restarts times. To resume, submit the job again without --overwrite." >&2
    fi
fi
exit "$status"
