#!/bin/bash
# The kernel of thimble-runtime, in its place in the build.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

stage_pod_kernel "$THIMBLE_BUILD_DIR"
echo "$THIMBLE_BUILD_DIR/share/thimble/vmlinux-full"
