#!/bin/bash
# From exec to init's first line: beside the peers on one kernel file, and with the default kernel.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

use_kernel "$(test_artifact peers_kernel)"
use_qemu "$("$ROOT/tests/rig/qemu.sh")"
[[ $ARCH != x86_64 ]] || use_qemu "$("$ROOT/tests/rig/qemu.sh" --stock)"
use_firecracker
run_bench boot-peers boot --runs 6

use_kernel "$KERNEL"
use_kernel "$(test_artifact packed_kernel)"
run_bench boot boot --runs 6 --initcalls

report_ratio "Same kernel: Thimble / the faster QEMU" boot-peers qemu ready.median_ms "at most 0.33"
report_ratio "Same kernel: Thimble / Firecracker" boot-peers firecracker ready.median_ms "at most 0.80"
report "Default kernel" "$(figure boot thimble ready.median_ms)" "virtual ms (target: at most 40)"
report "  before its first instruction" "$(figure boot thimble profile.first_instruction_ms 'label=Thimble, kernel 1')" \
    "virtual ms (target: at most 4)"
