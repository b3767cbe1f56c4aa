#!/bin/bash
# BusyBox, with the probe as its init.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    busybox_tree "$1.tree"
    install_probe "$1.tree/bin"
    ln -s bin/probe "$1.tree/init"
    pack_initramfs "$1.tree" "$1"
}

artifact initramfs "${probe_sources[@]}"
