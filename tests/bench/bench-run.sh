#!/bin/bash
# `thimble run -- true`: a cold boot, a template and a clone, from tmpfs and from ext4, and when large.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

# report_starts NAME LABEL TEMPLATE-TARGET
report_starts() {
    report "$2: cold boot" "$(start_ms "$1" cold)" "virtual ms"
    report "  from a template" "$(start_ms "$1" template)" "virtual ms (target: at most $3)"
    report "  as a clone" "$(start_ms "$1" clone)" "virtual ms"
}

starts=(--start "cold,template,clone")
run_bench run run --runs 9 "${starts[@]}"
use_ext4
run_bench run-ext4 run --runs 9 "${starts[@]}"
# The rig has one CPU here, on which vCPUs that wait for each other spin.
run_bench run-large run --runs 6 "${starts[@]}" --cpus 4 --memory 4G --timeout 10s

report_starts run "1 vCPU and 128 MiB, tmpfs" 10
report_starts run-ext4 "1 vCPU and 128 MiB, ext4" 10
report_starts run-large "4 vCPUs and 4 GiB, tmpfs" 15
