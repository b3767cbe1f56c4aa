#!/bin/bash
# What further vCPUs and more memory add to a boot, beside Firecracker on the same kernel file.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

# report_growth LABEL NAME KEY FROM TO STEPS: the cost of each step from one value to another.
report_growth() {
    local part monitor path from to
    echo "$1"
    for part in "thimble ready.median_ms" "thimble profile.first_instruction_ms" "firecracker ready.median_ms"; do
        read -r monitor path <<<"$part"
        from=$(figure "$2" "$monitor" "$path" "$3=$4") to=$(figure "$2" "$monitor" "$path" "$3=$5")
        [[ -n $from ]] || continue
        [[ $path == ready* ]] && part=${monitor^} || part="  before the first instruction"
        report "  $part" "$(ratio "$(awk "BEGIN { print $to - $from }")" "$6")" "virtual ms"
    done
}

sweep() {
    use_kernel "$(test_artifact peers_kernel)"
    use_firecracker
    run_bench "$1" boot --runs 1 "${@:2}"
}

sweep scale-cpus --cpus 1,2,4,8
sweep scale-memory --memory 128M,1G,4G
report_growth "The second vCPU" scale-cpus cpus 1 2 1
report_growth "Each of the third and fourth" scale-cpus cpus 2 4 2
report_growth "Each of the fifth to eighth" scale-cpus cpus 4 8 4
report_growth "1 GiB instead of 128 MiB" scale-memory memory_bytes $((128 << 20)) $((1 << 30)) 1
report_growth "4 GiB instead of 128 MiB" scale-memory memory_bytes $((128 << 20)) $((4 << 30)) 1
