#!/bin/bash
# From exec to the guest's first instructions, in native time on this machine's own KVM, beside
# Firecracker. The guest is a few instructions, so a KVM that cannot boot Linux will do.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

if [[ $ARCH != x86_64 || ! -w /dev/kvm ]]; then
    say "left out: this needs x86-64 and access to /dev/kvm"
    exit
fi
use_firecracker
((EUID != 0)) || use_jailer
json=$("$BUILD/bin/thimble" bench first-instruction --runs "${RUNS:-100}" "${BENCH_FLAGS[@]}" --json)
keep_result first-instruction "$json"

report "Thimble" "$(figure first-instruction thimble ready.median_ms)" "native ms"
report_ratio "  / Firecracker" first-instruction firecracker ready.median_ms none
report_ratio "  / Firecracker under its jailer" first-instruction jailer ready.median_ms none
