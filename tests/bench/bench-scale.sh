#!/bin/bash
# What further vCPUs and more memory add to a boot, beside Firecracker on the same kernel file.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

# report_growth LABEL NAME KEY FROM TO
report_growth() {
    local monitor from to
    for monitor in thimble firecracker; do
        from=$(figure "$2" "$monitor" ready.median_ms "$3=$4")
        to=$(figure "$2" "$monitor" ready.median_ms "$3=$5")
        [[ -z $from ]] || report "$1, ${monitor^}" "$(awk "BEGIN { print $to - $from }")" "virtual ms more"
    done
}

sweep() {
    use_kernel "$(test_artifact peers_kernel)"
    use_firecracker
    run_bench "$1" boot --runs 1 "${@:2}"
}

# The monitor's own part, up to its limits. The guest is stopped as soon as it has started.
time_set_up() {
    local machine times
    for machine in {1,1,2,4,8,16,32}:128M 1:{1,4,16}G; do
        rm -f events
        "$VMM" --jail strict --cpus "${machine%:*}" --memory "${machine#*:}" --timeout 1ms --events events \
            </dev/null &>/dev/null || (($? == 124))
        mapfile -t times < <(sed -En 's/.*"monotonic_ns":([0-9]+),.*"name":"(launched|running)".*/\1/p' events)
        echo "$machine $((times[1] - times[0]))"
        sleep 0.2
    done | tail -n +2 | while read -r machine times; do
        report "From main() to the first instruction, vCPUs:memory $machine" "$(ratio "$times" 1000000)" "virtual ms"
    done
}

# The rig has one CPU here, on which vCPUs that wait for each other spin. More would take minutes.
sweep scale-cpus --cpus 1,2
sweep scale-memory --memory 128M,4G
report_growth "A second vCPU" scale-cpus cpus 1 2
report_growth "4 GiB instead of 128 MiB" scale-memory memory_bytes $((128 << 20)) $((4 << 30))
in_virtual_time time_set_up
