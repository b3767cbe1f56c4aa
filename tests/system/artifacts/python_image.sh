#!/bin/bash
# Of debian_tar, only a shell and Python: a snapshot holds a copy of its root.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

readonly wanted='^\./(bin|lib|lib64|etc/passwd|usr/lib/python3.*|(usr/)?bin/(sh|dash|cat|mkfifo|python3.*))$'
readonly libraries='/(ld-linux.*|lib(c|m|z|expat|selinux|pcre2-8)\.so\..*)$'

make_artifact() {
    local tar
    tar=$("$(dirname "$0")/debian_tar.sh")
    mkdir "$1.tree"
    tar --list --file "$tar" | grep -E "$wanted|$libraries" |
        tar --extract --file "$tar" --directory "$1.tree" --no-recursion --files-from -
    mksquashfs "$1.tree" "$1" -quiet -no-progress -comp lz4 -all-root
    rm -rf "$1.tree"
}

artifact python.img "$(dirname "$0")/debian_tar.sh"
