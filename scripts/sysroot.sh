#!/bin/bash
# Prints the directory in the cache that holds arm64-packages.txt, unpacked.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
source "$ROOT/scripts/debian.sh"

make_sysroot() {
    local link
    say "fetching Debian's arm64 libraries and tools"
    unpack_debian "$1" "${packages[@]}"
    # The linker would follow these to this machine's own files.
    find "$1/usr/lib" -name '*.so' -lname '/*' | while read -r link; do
        ln -sfr "$1$(readlink "$link")" "$link"
    done
}

use_arch arm64
mapfile -t packages < <(packages_in arm64-packages.txt)
cached sysroot-arm64 "$({ debian_codename && echo "${packages[@]}"; } | digest)" make_sysroot
