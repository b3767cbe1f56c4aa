#!/bin/bash
# The thimble command: a command in a running guest, clones of several kinds, and what a clone costs.
# bench-run.sh has templates.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

# time_command LABEL COMMAND...: reports nine runs (see stopwatch.c), and sets median_ms.
time_command() {
    local times least greatest
    times=$(stopwatch 9 "${@:2}")
    read -r median_ms least greatest <<<"$times"
    report "$1" "$median_ms" "virtual ms ($least to $greatest)"
}

# time_clones MEMORY: leaves a snapshot of that name.
time_clones() {
    thimble start --cold --jail strict --memory "$1" parent
    thimble exec parent -- true
    thimble snapshot parent "$1"
    thimble stop parent
    time_command "thimble run --from DIR -- true, $1" thimble run --jail strict --from "$1" -- true
}

# With a file in the place of the lists of written pages, every clone is a snapshot's first.
time_first_clones() {
    local -x THIMBLE_STATE_DIR=/tmp/forgetful
    mkdir "$THIMBLE_STATE_DIR"
    touch "$THIMBLE_STATE_DIR/.written"
    time_command "The same as the snapshot's first clone" thimble run --jail strict --from "$1" -- true
}

measure_idle_clone() {
    thimble start --jail strict --from "$1" clone
    thimble exec clone -- true
    sleep 60
    report "Private memory of a clone idle for 60 s, $1: monitor and guest" \
        "$(private_kib "$(pid_of monitor)")" KiB
    report "The same with its keeper" "$(private_kib "$(pid_of monitor)" "$(pid_of keeper)")" \
        "KiB (target: at most 4096)"
    thimble stop clone
}

measure() {
    local cold_ms clone_ms
    report "Bare boot" "$BOOT_MS" "virtual ms"
    time_command "thimble run --cold -- true" thimble run --cold --jail strict -- true
    cold_ms=$median_ms
    report "  / bare boot" "$(ratio "$cold_ms" "$BOOT_MS")" "(target: at most 1.50)"

    thimble start --cold --jail strict running
    time_command "thimble exec NAME -- true" thimble exec running -- true
    report "  / bare boot" "$(ratio "$median_ms" "$BOOT_MS")" "(target: at most 0.10)"
    thimble stop running

    time_clones 128M
    clone_ms=$median_ms
    report "  / cold run" "$(ratio "$clone_ms" "$cold_ms" 3)" "(target: at most 0.25)"
    time_first_clones 128M
    report "  / cold run" "$(ratio "$median_ms" "$cold_ms" 3)" ""
    cp -a 128M copied
    time_command "The same from a copy, which has small pages" thimble run --jail strict --from copied -- true
    report "  / cold run" "$(ratio "$median_ms" "$cold_ms" 3)" ""
    time_clones 2G
    report "  / 128M" "$(ratio "$median_ms" "$clone_ms")" "(target: at most 1.50)"
    measure_idle_clone 128M
}

run_bench bare-boot boot --runs 5 >/dev/null
BOOT_MS=$(figure bare-boot thimble ready.median_ms)
export BOOT_MS
in_virtual_time measure
