#!/bin/bash
# Runs a stencil or a CSL host script under Slurm for as long as it takes: before each time limit the job saves and requeues itself.
#
#   sbatch [SBATCH OPTION...] launch/slurm.sh WORKLOAD [RUN OPTION...]
#   sbatch [SBATCH OPTION...] launch/slurm.sh exec [EXEC OPTION...] SCRIPT [ARG...]
#
# Options of sbatch override the lines below. Slurm runs a copy of this file, so it sources nothing. See docs/batch.md.
#
#SBATCH --job-name=mpiwse
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# First, because either signal would end this shell. The shell must outlive SIGTERM for the ranks to finish saving.
warned='' terminated=''
trap 'warned=1' USR1
trap 'terminated=1' TERM

say() { printf 'slurm.sh: %s\n' "$*" >&2; }

if [ -z "${SLURM_JOB_ID:-}" ] || [ $# = 0 ]; then
    say "usage: sbatch [SBATCH OPTION...] launch/slurm.sh WORKLOAD [RUN OPTION...]"
    exit 2
fi

if [[ ! ${MPIWSE_RETRIES:-3} =~ ^(0|[1-9][0-9]*)$ ]]; then
    say "MPIWSE_RETRIES must be a whole number, not '$MPIWSE_RETRIES'."
    exit 2
fi

# These came with the job's environment. They would send the commands below to another cluster, or past this job.
unset SLURM_CLUSTERS "${!SCANCEL_@}" "${!SQUEUE_@}"
# These are left from the step of an `srun --pty` shell that submitted the job.
unset PMI_FD PMI_JOBID PMI_RANK PMI_SIZE SLURM_PTY_PORT

command=run
if [ "$1" = exec ]; then
    command=$1
    shift
fi

# The plain id of an array's last task would name the whole array.
job=$SLURM_JOB_ID
[ -z "${SLURM_ARRAY_TASK_ID:-}" ] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

folder=mpiwse-$job previous=
for argument; do
    [ "$previous" != --checkpoint ] || folder=$argument
    [[ $argument != --checkpoint=* ]] || folder=${argument#*=}
    previous=$argument
done
[[ $folder != \~/* ]] || folder=$HOME/${folder#*/}

if [ -n "${MPIWSE_VENV:-}" ]; then
    mpiwse=$MPIWSE_VENV/bin/mpiwse
elif ! mpiwse=$(type -P mpiwse); then
    mpiwse=$(dirname "$(squeue --noheader --jobs="$job" --format=%o)")/../.venv/bin/mpiwse
fi
if [ ! -x "$mpiwse" ]; then
    say "there is no $mpiwse. Activate the environment that has mpiwse before sbatch, or set MPIWSE_VENV."
    exit 2
fi

# The site's default suits the site's MPI, and not one that was installed beside mpiwse.
if [ -z "${SLURM_MPI_TYPE:-}" ]; then
    programs=$(dirname "$(readlink -f "$mpiwse")")
    if [ -e "$programs/hydra_pmi_proxy" ]; then
        export SLURM_MPI_TYPE=pmi2
    elif [ -e "$programs/ompi_info" ]; then
        export SLURM_MPI_TYPE=pmix
    fi
fi

checkpoints() { printf '%s\n' "$folder"/checkpoint-*[0-9]; }

say "job $job, leg $((${SLURM_RESTART_COUNT:-0} + 1)), MPI type ${SLURM_MPI_TYPE:-default}, checkpoints in $folder"
shopt -s nullglob
before=$(checkpoints)
# mpiwse notes a lost host here, since srun may not pass its status on, and a script may have a 69 of its own.
_MPIWSE_LOSSES=$(realpath -m -- "$folder/lost-hosts.txt")
export _MPIWSE_LOSSES
losses() { cat "$_MPIWSE_LOSSES" 2>/dev/null; }
losses_before=$(losses)

# Status 75 is no reason to kill the ranks that are still leaving, but a dead rank must not hold the others for long.
# Ranks ignore the warning until they can act on it, so it is repeated below.
srun --export=ALL --kill-on-bad-exit=0 --wait=60 \
    /bin/bash -c 'trap "" USR1; exec "$@"' mpiwse "$mpiwse" "$command" --resume --checkpoint "$folder" "$@" &
step=$!
next_warning=0
while kill -0 "$step" 2>/dev/null; do
    if [ -n "$warned" ] && [ -z "$terminated" ] && ((SECONDS >= next_warning)); then
        scancel --quiet --signal=USR1 "$job"
        ((next_warning)) || say "the time limit is near; asked the ranks to save."
        next_warning=$((SECONDS + 10))
    fi
    { sleep 0.5; } 2>/dev/null
done
wait "$step"
status=$?

stop() {
    say "$1 To go on, submit it again with --checkpoint $(printf %q "$folder")"
    exit "$2"
}

# Listing the folder first makes NFS look at it afresh.
newest=$(checkpoints | tail -n 1)
is_lost=''
((status == 0)) || [ "$(losses)" = "$losses_before" ] || is_lost=1 status=69
outcome=saved

if ((status == 0 || status == 2)); then
    exit "$status"
elif [ -n "$terminated" ]; then
    stop "Slurm has ended this leg." "$status"
elif [ -n "$is_lost" ]; then
    # A requeued job remembers nothing, so its tries are counted in the file.
    try="job $job has lost a host since ${newest:-its start}"
    if ! { mkdir -p -- "$folder" && printf '%s\n' "$try" >>"$_MPIWSE_LOSSES"; } ||
        (($(losses | grep -cxF -e "$try") > ${MPIWSE_RETRIES:-3})); then
        stop "a host was lost again with no new checkpoint, so the job is not requeued." 69
    fi
    outcome="a host was lost"
elif ((status != 75)); then
    stop "the run failed with status $status, so the job is not requeued." "$status"
elif ! checkpoints | grep -qvxF -e "$before" -e ''; then
    stop "this leg made no progress, so the job is not requeued. It needs more time." 1
fi

say "$outcome; requeueing."
# Without "Incomplete", this would revive a job that was cancelled a moment ago.
scontrol requeue Incomplete "$job" || stop "Slurm refused to requeue the job." "$status"
exit "$status"
