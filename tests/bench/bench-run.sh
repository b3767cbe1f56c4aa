#!/bin/bash
# `thimble run -- true`: a cold boot, a template and a clone, from tmpfs and from ext4.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

# report_starts NAME LABEL
report_starts() {
    report "$2: cold boot" "$(start_ms "$1" cold)" "virtual ms"
    report "  from a template" "$(start_ms "$1" template)" "virtual ms (target: at most 10)"
    report "  as a clone" "$(start_ms "$1" clone)" "virtual ms"
}

starts=(--start "cold,template,clone" --timeout 500ms)
run_bench run run --runs 9 "${starts[@]}"
use_ext4
run_bench run-ext4 run --runs 9 "${starts[@]}"

report_starts run "1 vCPU and 128 MiB, tmpfs"
report_starts run-ext4 "1 vCPU and 128 MiB, ext4"
