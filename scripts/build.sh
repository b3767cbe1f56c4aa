#!/bin/bash
# Builds the given CMake targets, or all of them, in build/.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

configure_release
cmake --build "$ROOT/build" --target "${@:-all}" >&2
stage_guest_files "$ROOT/build"
