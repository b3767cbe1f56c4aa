#!/bin/bash
# Builds the given CMake targets, or all of them, in build/, or with --arch arm64 in build-arm64/.
# With --pods first, it adds the kernel that thimble-runtime boots.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

take_arch "$@"
if [[ ${ARGUMENTS[0]:-} == --pods ]]; then
    stage_pod_kernel "$BUILD_DIR"
    ARGUMENTS=("${ARGUMENTS[@]:1}")
fi
configure_release
cmake --build "$BUILD_DIR" --target "${ARGUMENTS[@]:-all}" >&2
stage_guest_files "$BUILD_DIR"
