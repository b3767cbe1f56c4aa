#!/bin/bash
# The files of Debian's containerd and runc.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    unpack_beside "$1" containerd runc
}

artifact containerd
