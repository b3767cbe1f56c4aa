#!/bin/bash
# This build as the archive has it, with the kernel of thimble-runtime.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

tree=$THIMBLE_BUILD_DIR/tests/system/pod-installation
stage_pod_kernel "$THIMBLE_BUILD_DIR"
rm -rf "$tree"
cmake --install "$THIMBLE_BUILD_DIR" --prefix "$tree" --strip >/dev/null
echo "$tree"
