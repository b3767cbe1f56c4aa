#!/bin/bash
# `thimble run -- true` from a template, with 4 vCPUs and 4 GiB.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

# The rig has one CPU here, on which booting vCPUs that wait for each other spin. So a cold boot is
# left out, and the two boots that lead to the template take minutes.
run_bench run-large run --runs 6 --start template --cpus 4 --memory 4G --timeout 10s
report "4 vCPUs and 4 GiB, from a template" "$(start_ms run-large template)" "virtual ms (target: at most 15)"
