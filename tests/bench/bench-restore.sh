#!/bin/bash
# From exec to a clone's first reply, beside the peers with the same guest, which does the same
# work under each: none reseeds its random numbers.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

use_kernel "$(test_artifact peers_kernel)"
use_qemu "$("$ROOT/tests/rig/qemu.sh")"
use_firecracker
use_jailer
run_bench restore restore --runs 15
report_ratio "Thimble / Firecracker" restore firecracker ready.median_ms "at most 0.80"
report_ratio "Thimble / Firecracker under its jailer" restore jailer ready.median_ms none
