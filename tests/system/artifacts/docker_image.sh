#!/bin/bash
# A Debian root with systemd and Docker, imported. Its BusyBox is for making a container image.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    local packages=(systemd-sysv dbus docker.io busybox-static)
    [[ $(debian_codename) == bookworm ]] || packages+=(docker-cli)
    bootstrap_debian - "${packages[@]}" | "$THIMBLE_BUILD_DIR/bin/thimble" image import - "$1"
}

artifact docker.img
