#!/bin/bash
# A 1 GiB guest that keeps writing and checking a pattern migrates from one rig to another, in wall
# time. It fails at a wrong byte. The rigs' standard streams are the link.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

export PYTHONPATH=$ROOT/tests/system THIMBLE_BUILD_DIR=$BUILD PATH=$BUILD/bin:$PATH
export THIMBLE_STATE_DIR=/scratch/state THIMBLE_TEMPLATE_DIR=/dev/null

send() {
    truncate -s 8M /scratch/disk
    thimble start --jail strict --memory 1G --disk /scratch/disk box
    thimble cp "$BUILD/tests/system/churn" box:/churn
    thimble exec -d box /churn 16 4 /dev/vdb 2 >&2
    until [[ $(thimble logs box) == ready ]]; do sleep 0.1; done
    mkfifo /scratch/out /scratch/in
    cat /scratch/out &
    cat <&0 >/scratch/in &
    thimble migrate box -- sh -c 'cat /scratch/in & exec cat >/scratch/out' </dev/null >&2
    [[ -z $(thimble ls -q) ]]
}

receive() {
    local verdict
    /usr/bin/python3 -B -m harness.retune | thimble receive --jail strict --disk /scratch/disk box
    thimble kill --signal USR1 box
    until verdict=$(thimble logs box 2>&1 | sed -n 2p) && [[ -n $verdict ]]; do sleep 0.1; done
    echo "In the second rig, the guest has checked its pattern: $verdict" >&2
    [[ $verdict == right* ]]
}

in_rig() {
    "$ROOT/tests/rig/enter.sh" --cpus 1 -- bash -euo pipefail -c "$(declare -f "$1"); $1"
}

link=$(mktemp -d)
trap 'rm -rf "$link"' EXIT
mkfifo "$link/back"
# shellcheck disable=SC2094 # it is a pipe
in_rig send <"$link/back" | in_rig receive >"$link/back"
