#!/bin/bash
# Runs train-sim over a Slurm allocation. Submit it with Hone's environment active:
#
#     sbatch --nodes=2 --gpus-per-node=8 --exclusive --time=4:00:00 \
#         deploy/slurm.sbatch cluster=hybrid out=runs/mine
#     sbatch --array=0-2 --cpus-per-task=8 deploy/slurm.sbatch -m seed=0,1,2
#
# Before the time limit it saves and requeues itself, and then resumes. See docs/cluster.md.
#
#SBATCH --job-name=hone
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --signal=B:USR1@180
#SBATCH --open-mode=append
set -u

job=${SLURM_JOB_ID:?Submit this script with sbatch.}
arguments=("$@")
if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
    job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
    arguments+=("member=$SLURM_ARRAY_TASK_ID")
fi
work='' nodes='' interrupted=''

say() { echo "hone: $*" >&2; }

# This node's address, as the others reach it. Debian gives a host's own name a loopback address.
address() {
    local name ip
    name=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
    read -r ip _ < <(getent ahostsv4 "$name")
    if [[ -z $ip || ($ip == 127.* && $SLURM_JOB_NUM_NODES -gt 1) ]]; then
        read -r ip _ < <(hostname -I)
    fi
    echo "$ip"
}

# One node's share of Ray. No port or folder is fixed, so that jobs can share a node.
# shellcheck disable=SC2317  # srun runs it.
serve() {
    local first=$1 head=$2 client_port=$3 folder role more stopped=''
    folder=$(mktemp -d "${RAY_TMPDIR:-/tmp}/hone.XXXXXX") || exit
    # shellcheck disable=SC2064
    trap "rm -rf ${folder@Q}" EXIT
    if [[ $SLURMD_NODENAME == "$first" ]]; then
        role=(--head --port="${head#*:}" --ray-client-server-port="$client_port")
        role+=(--include-dashboard=false)
    else
        role=(--address="$head")
        until (: <"/dev/tcp/${head/:/\/}") 2>/dev/null; do sleep 1; done
    fi
    read -ra more <<<"${HONE_RAY_OPTIONS:-}"
    trap 'stopped=1' TERM # Ray gets it too. Stay until it has ended, to clear up after it.
    ray start --block --disable-usage-stats "${role[@]}" --node-ip-address="$(address)" \
        --temp-dir="$folder" --num-cpus="$SLURM_CPUS_ON_NODE" --dashboard-agent-listen-port=0 \
        --min-worker-port=0 --max-worker-port=0 "${more[@]}" >"$folder/log" 2>&1 ||
        [[ -n $stopped ]] || tail -n 20 "$folder/log" >&2
}

FREE_PORTS='
import socket
held = [socket.create_server(("", 0)) for _ in range(2)]
print(*(one.getsockname()[1] for one in held))'

AWAIT_NODES='
import os, socket, sys, time
import ray
wanted, deadline, up = int(sys.argv[1]), time.monotonic() + 300, 0
host, port = os.environ["RAY_ADDRESS"].split(":")
while up < wanted:
    if time.monotonic() > deadline:
        sys.exit(f"hone: Only {up} of {wanted} nodes joined Ray. Can they reach {host}:{port}?")
    time.sleep(1)
    try:
        if not ray.is_initialized():
            socket.create_connection((host, int(port)), 5).close()
            ray.init(_node_ip_address=host, logging_level="error", log_to_driver=False)
    except OSError:
        continue
    up = sum(node["Alive"] for node in ray.nodes())'

# shellcheck disable=SC2317  # A trap runs it.
interrupt() {
    interrupted=$1
    [[ -z $work ]] || kill -TERM "$work" 2>/dev/null
}

# Runs a command in the background, since bash heeds no signal while one is in the foreground.
run() {
    [[ -z $interrupted ]] || return 143
    "$@" &
    work=$!
    [[ -z $interrupted ]] || kill -TERM "$work" # The signal came as it was being started.
    while kill -0 "$work" 2>/dev/null; do
        if [[ -n $nodes && -z $interrupted ]] && ! kill -0 "$nodes" 2>/dev/null; then
            interrupt "Ray has ended"
        fi
        sleep 0.5
    done
    wait "$work"
    local status=$?
    work=''
    return $status
}

start_ray() {
    local port client_port
    read -r port client_port < <(python -c "$FREE_PORTS")
    RAY_ADDRESS=$(address):$port
    RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
    export RAY_ADDRESS RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
    # Slurm signals all of Ray's processes at once, so a drain would only wait out its limit.
    export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
    # A node that dies does not take the others with it: training can do without one.
    srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
        --export=ALL --whole --kill-on-bad-exit=0 --wait=0 \
        bash -c "$(declare -f address serve); serve \"\$@\"" hone \
        "$SLURMD_NODENAME" "$RAY_ADDRESS" "$client_port" &
    nodes=$!
    run python -c "$AWAIT_NODES" "$SLURM_JOB_NUM_NODES" || return
    say "Ray is up at $RAY_ADDRESS, on $SLURM_JOB_NUM_NODES node(s)."
}

stop_ray() {
    scancel --quiet --signal=TERM "$job" # Its steps, which this script is not one of.
    for _ in {1..40}; do
        kill -0 "$nodes" 2>/dev/null || break
        sleep 0.5
    done
}

train() {
    local plan
    plan=$(hone train-sim --check "${arguments[@]}") || return
    if [[ $plan == '{"ray": true'* ]]; then
        start_ray || return
    elif ((SLURM_JOB_NUM_NODES > 1)); then
        say "cluster=local uses one node of the $SLURM_JOB_NUM_NODES. Choose another cluster=."
        return 2
    fi
    run hone train-sim "${arguments[@]}"
}

if ! command -v hone >/dev/null; then
    say "hone is not on the PATH. Activate its environment before sbatch."
    exit 2
fi
trap 'interrupt "The time is nearly up"' USR1
trap 'interrupt "It was told to stop"' TERM
train
status=$?
((status != 137)) || interrupted=${interrupted:-"The driver was killed"}
[[ -z $nodes ]] || stop_ray

# A job that Slurm is ending already is left to it: one that was cancelled must stay so.
if ((status != 0)) && [[ -n $interrupted && $(squeue -h -j "$job" -o %T) == RUNNING ]]; then
    if ((${SLURM_RESTART_COUNT:-0} < ${HONE_REQUEUES:-20})); then
        say "$interrupted. Requeuing job $job."
        scontrol requeue "$job"
    else
        say "$interrupted, and HONE_REQUEUES is used up. Submit the same command to resume."
    fi
fi
exit $status
