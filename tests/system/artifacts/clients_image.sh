#!/bin/bash
# A root with Debian's curl, git, pip, apt, npm, Python's requests and Node.js, and the usual CAs.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    local tree=$1.tree
    unpack_small_root "$tree" apt ca-certificates curl dpkg git libc-bin nodejs npm python3-pip \
        python3-requests
    # What the packages' own scripts would have done.
    cat "$tree"/usr/share/ca-certificates/mozilla/*.crt >"$tree/etc/ssl/certs/ca-certificates.crt"
    cp "$tree/usr/share/libc-bin/nsswitch.conf" "$tree/etc/"
    touch "$tree/var/lib/dpkg/status"
    rm -rf "$tree"/usr/lib/python3*/{EXTERNALLY-MANAGED,test} "$tree/usr/share/nodejs/@types"
    mksquashfs "$tree" "$1" -quiet -no-progress -comp lz4 -all-root
    rm -rf "$tree"
}

artifact clients.img "$(dirname "$0")/lib.sh"
