#!/bin/bash
# A directory with bookworm.tar and trixie.tar: Debian 12 and 13 with only what is essential, AppArmor,
# and the one dependency that apt would fetch for the .deb.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    local suite
    mkdir "$1"
    for suite in bookworm trixie; do
        mmdebstrap --variant=essential --format=tar --include=apparmor,libjansson4 \
            --dpkgopt='path-exclude=/usr/share/'{info,locale,man}'/*' \
            --keyring=/usr/share/keyrings/debian-archive-keyring.gpg "$suite" "$1/$suite.tar" "$(debian_mirror)"
    done
}

artifact clean-debians
