#!/bin/bash
# How the time of an import grows with the number of entries. It needs no guest, so it runs natively.
# TOOL names another thimble-image to measure, and FEW the smaller number.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

readonly tool=${TOOL:-$BUILD/libexec/thimble/thimble-image} few=${FEW:-20000} runs=5
[[ $ARCH == "$HOST_ARCH" ]] || { say "imports are timed only on their own architecture" && exit; }
# In memory, or the disk would be measured: an import ends with a sync.
work=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$work"' EXIT

# time_import TAR: the mean wall time and the mean CPU time of some runs, in milliseconds.
time_import() {
    local run TIMEFORMAT='%3R %3U %3S'
    for ((run = 0; run < runs; run++)); do
        rm -f "$work/image"
        { time "$tool" import "$1" "$work/image" >/dev/null 2>&3; } 3>&2 2>&1
    done | awk '{ wall += $1; cpu += $2 + $3 } END { printf "%d %d\n", wall * 1000 / NR, cpu * 1000 / NR }'
}

for shape in wide one-size mixed; do
    wall_ms=() cpu_ms=()
    for count in "$few" $((10 * few)); do
        python3 "$ROOT/tests/bench/make_tree.py" "$shape" "$count" >"$work/tar"
        times=$(time_import "$work/tar")
        wall_ms+=("${times% *}") cpu_ms+=("${times#* }")
        report "Import, $shape, $count entries" "${times% *}" "ms, and ${times#* } ms of CPU, native"
    done
    report "Import, $shape, ten times the entries" "$(ratio "${wall_ms[1]}" "${wall_ms[0]}" 1)" \
        "times the time, and $(ratio "${cpu_ms[1]}" "${cpu_ms[0]}" 1) times the CPU (target: 12)"
done
