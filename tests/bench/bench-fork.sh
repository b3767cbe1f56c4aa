#!/bin/bash
# `thimble fork`: the parent's pause, and the time until its children have all answered a command.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

# Random bytes, since a snapshot may leave out zeros: 512 MiB in memory, and 16 MiB on the disk.
# shellcheck disable=SC2016 # the guest's shell expands it
fill='set -e; mkdir -p /full; mount -t tmpfs -o size=600M full /full; dd if=/dev/urandom of=/full/one bs=1M count=1
    for i in $(seq 511); do echo /full/one; done | xargs cat >/full/rest
    dd if=/full/rest of=/written bs=1M count=16; sync'

# report_forks NAME LABEL PAUSE-TARGET ANSWER-TARGET
report_forks() {
    report "$2: the pause" "$(figure "$1" thimble pause.median_ms parallel=16)" "virtual ms$3"
    report "  until 16 children have answered" "$(start_ms "$1" fork parallel=16)" "virtual ms$4"
}

run_bench fork run --runs 1 --start fork --parallel 1,16 --timeout 500ms
# Each run fills a new parent, which takes the emulator a minute.
RUNS=1 run_bench fork-full run --start fork --parallel 16 --memory 1G --scratch 1G --setup "$fill" --timeout 5s

report_forks fork "An idle guest" " (target: at most 20)" " (target: at most 150)"
report "  until a single child has answered" "$(start_ms fork fork parallel=1)" "virtual ms"
report_forks fork-full "512 MiB in use, and a disk" "" ""
