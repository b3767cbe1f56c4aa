#!/bin/bash
# From exec to init's first line: beside the peers on one kernel file, and with our own kernels.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

use_kernel "$(test_artifact peers_kernel)"
use_qemu "$("$ROOT/tests/rig/qemu.sh")"
[[ $ARCH != x86_64 ]] || use_qemu "$("$ROOT/tests/rig/qemu.sh" --stock)"
use_firecracker
use_jailer
run_bench boot-peers boot --runs 6

use_kernel "$KERNEL"
use_kernel "$(test_artifact packed_kernel)"
run_bench boot boot --runs 6 --initcalls

if [[ $ARCH == x86_64 ]]; then
    use_kernel "$(test_artifact minimal_kernel)"
    run_bench boot-minimal boot --runs 6 --initcalls
fi

report_ratio "Same kernel: Thimble / the faster QEMU" boot-peers qemu ready.median_ms "at most 0.33"
report_ratio "Same kernel: Thimble / Firecracker" boot-peers firecracker ready.median_ms "at most 0.95"
report_ratio "Same kernel: Thimble / Firecracker under its jailer" boot-peers jailer ready.median_ms "at most 0.80"
report "Default kernel" "$(figure boot thimble ready.median_ms)" "virtual ms (target: at most 30)"
report "  before its first instruction" "$(figure boot thimble profile.first_instruction_ms 'label=Thimble, kernel 1')" \
    "virtual ms (target: at most 4)"
[[ $ARCH != x86_64 ]] ||
    report "Minimal kernel" "$(figure boot-minimal thimble ready.median_ms)" "virtual ms (target: at most 15)"
