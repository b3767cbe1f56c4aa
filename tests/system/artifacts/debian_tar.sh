#!/bin/bash
# A Debian root with Python and a C compiler, as a tar file.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    bootstrap_debian "$1" python3 gcc make libc6-dev
}

artifact debian.tar
