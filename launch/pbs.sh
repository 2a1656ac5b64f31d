#!/bin/bash
# Runs a stencil or a CSL host script under PBS for as long as it takes: before its walltime ends, each job saves and
# submits the next.
#
#   launch/pbs.sh [QSUB OPTION... --] WORKLOAD [RUN OPTION...]
#   launch/pbs.sh [QSUB OPTION... --] exec [EXEC OPTION...] SCRIPT [ARG...]
#
# Run this in place of qsub, which gives a script no arguments and a job no way to repeat its options.
# It has been tested against a mock only. See docs/batch.md.
set -u

say() { printf 'pbs.sh: %s\n' "$*" >&2; }

refuse() {
    say "$1"
    exit 2
}

stop() {
    say "$1 To go on, submit it again with --checkpoint $(printf %q "$folder")"
    exit "$2"
}

checkpoints() { printf '%s\n' "$folder"/checkpoint-*[0-9]; }

losses() { cat "$_MPIWSE_LOSSES" 2>/dev/null; }

# submit [QSUB OPTION...]
# The job script is these functions and their variables, quoted by bash itself, so a job depends on no other file.
submit() {
    {
        printf '%s\n' '#!/bin/bash' '#PBS -S /bin/bash' '#PBS -N mpiwse' '#PBS -j oe' '#PBS -r y' '#PBS -V' 'set -u'
        declare -p directory mpiwse command folder leg retries tries later_options arguments
        declare -f say refuse stop checkpoints losses submit submit_next run_leg
        echo run_leg
    } | qsub "$@"
}

# PBS replaces a log that exists, so a file that -o or -e names gets the leg's number.
submit_next() {
    local options=() option previous=''
    for option in ${later_options[@]+"${later_options[@]}"}; do
        if [[ $previous == -[oe] && $option != */ && $option != *:/dev/null && $option != /dev/null ]]; then
            [ -d "${option#*:}" ] || option+=.$leg
        fi
        options+=("$option")
        previous=$option
    done
    submit ${options[@]+"${options[@]}"}
}

run_leg() {
    local terminated='' options=(--resume) ranks seconds before losses_before status is_new='' is_lost='' outcome=saved next
    # qdel sends SIGTERM, on which the ranks save and exit with 75 just as they do at --max-time.
    trap 'terminated=1' TERM
    cd "$directory" || exit 2
    folder=${folder:-mpiwse-${PBS_JOBID%%.*}}
    ranks=$(grep -c . "$PBS_NODEFILE")
    options+=(--checkpoint "$folder" --ranks "$ranks")

    # PBS gives no warning, so the run keeps its own time. A --max-time among the arguments comes later, and wins.
    seconds=$(qstat -f "$PBS_JOBID" | awk '$1 == "Resource_List.walltime" {
        count = split($3, part, ":"); for (i = 1; i <= count; i++) total = total * 60 + part[i]; print total }')
    if [ -n "$seconds" ]; then
        options+=(--max-time "$((seconds - (seconds < 480 ? seconds / 4 : 120)))s")
    else
        say "qstat shows no walltime, so only a --max-time of your own ends this leg early."
    fi

    say "job $PBS_JOBID, leg $leg, $ranks rank(s) on $(sort -u "$PBS_NODEFILE" | grep -c .) host(s), checkpoints in $folder"
    if ((ranks == 1 && ${NCPUS:-1} > 1)); then
        say "PBS lists one rank for $NCPUS CPUs. For more, add mpiprocs to -l select."
    fi
    shopt -s nullglob
    before=$(checkpoints)
    # mpiwse notes a lost host here, since mpiexec may not pass its status on, and a script may have a 69 of its own.
    _MPIWSE_LOSSES=$(realpath -m -- "$folder/lost-hosts.txt")
    export _MPIWSE_LOSSES
    losses_before=$(losses)
    "$mpiwse" "$command" "${options[@]}" "${arguments[@]}"
    status=$?
    if checkpoints | grep -qvxF -e "$before" -e ''; then
        is_new=1 tries=0
    fi
    ((status == 0)) || [ "$(losses)" = "$losses_before" ] || is_lost=1 status=69

    if ((status == 0 || status == 2)); then
        exit "$status"
    elif [ -n "$terminated" ]; then
        stop "PBS has ended this leg." "$status"
    elif [ -n "$is_lost" ]; then
        ((++tries <= retries)) || stop "a host was lost again with no new checkpoint, so no job follows." 69
        outcome="a host was lost"
    elif ((status != 75)); then
        stop "the run failed with status $status, so no job follows." "$status"
    elif [ -z "$is_new" ]; then
        stop "this leg made no progress, so no job follows. It needs more time." 1
    fi
    leg=$((leg + 1))
    next=$(submit_next) || stop "qsub refused the next job." "$status"
    say "$outcome; job $next goes on."
    exit "$status"
}

# Prints the list of -W without what is for one job. A part with no "=" goes on with the attribute before it.
lasting_attributes() {
    local parts part kept='' keep=1
    IFS=, read -ra parts <<<"$1"
    for part in "${parts[@]}"; do
        if [[ $part =~ ^[\"\'\ ]*(depend|block|run_count|Execution_Time|Hold_Types)\ *= ]]; then
            keep=''
        elif [[ $part == *=* ]]; then
            keep=1
        fi
        [ -z "$keep" ] || kept+=,$part
    done
    printf %s "${kept#,}"
}

# Sets later_options to these options of qsub, without those that say when or how the first job starts.
choose_later_options() {
    local flags letter value
    later_options=()
    while [ $# -gt 0 ]; do
        # Flags may share a word with each other, and with one option that takes a value.
        if [[ ! $1 =~ ^-([fhVz]*)(([aAcCejJklmMNopPqrRStuvW])(.*))?$ ]]; then
            [[ ! $1 =~ ^-[fhVz]*[IXG] ]] || refuse "interactive jobs are not supported: they run no script."
            later_options+=("$1")
            shift
            continue
        fi
        flags=${BASH_REMATCH[1]//[hz]/} letter=${BASH_REMATCH[3]} value=${BASH_REMATCH[4]}
        shift
        [ -z "$flags" ] || later_options+=("-$flags")
        if [ -n "$letter" ] && [ -z "$value" ] && [ $# -gt 0 ]; then
            value=$1
            shift
        fi
        case $letter in
            J | t) refuse "job arrays are not supported: each member would submit the whole array again." ;;
            '' | a) ;;
            W) value=$(lasting_attributes "$value") && [ -n "$value" ] && later_options+=(-W "$value") ;;
            *) later_options+=("-$letter" "$value") ;;
        esac
    done
}

qsub_options=()
if [[ ${1:-} == -* ]]; then
    while [ $# -gt 0 ] && [ "$1" != -- ]; do
        qsub_options+=("$1")
        shift
    done
    [ $# = 0 ] || shift
fi
command=run
if [ "${1:-}" = exec ]; then
    command=$1
    shift
fi
[ $# -gt 0 ] || refuse "usage: launch/pbs.sh [QSUB OPTION... --] WORKLOAD [RUN OPTION...]"
choose_later_options ${qsub_options[@]+"${qsub_options[@]}"}
type -P qsub >/dev/null || refuse "there is no qsub on PATH."
retries=${MPIWSE_RETRIES:-3}
[[ $retries =~ ^(0|[1-9][0-9]*)$ ]] || refuse "MPIWSE_RETRIES must be a whole number, not '$retries'."

arguments=("$@") directory=$PWD leg=1 tries=0 folder='' previous=''
for argument; do
    [ "$previous" != --checkpoint ] || folder=$argument
    [[ $argument != --checkpoint=* ]] || folder=${argument#*=}
    previous=$argument
done
[[ $folder != \~/* ]] || folder=$HOME/${folder#*/}

if [ -n "${MPIWSE_VENV:-}" ]; then
    mpiwse=$MPIWSE_VENV/bin/mpiwse
elif ! mpiwse=$(type -P mpiwse); then
    mpiwse=$(dirname "${BASH_SOURCE[0]}")/../.venv/bin/mpiwse
fi
[ -x "$mpiwse" ] || refuse "there is no $mpiwse. Activate the environment that has mpiwse, or set MPIWSE_VENV."

submit ${qsub_options[@]+"${qsub_options[@]}"}
