#!/bin/bash
# The command, the keeper, the monitor and thimble-init of the first release, built from its commit.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

readonly commit=9adecc5

make_artifact() {
    local source=$1.source
    "$ROOT/scripts/install-packages.sh" e2fsprogs squashfs-tools
    mkdir "$source"
    git -C "$ROOT" archive "$commit" | tar --extract --directory "$source"
    cmake -S "$source" -B "$1" -G Ninja -DCMAKE_C_COMPILER=gcc
    cmake --build "$1" --target thimble thimble-vmm
    stage_guest_files "$1"
    rm -rf "$source"
}

artifact released-programs
