#!/bin/bash
# A Debian root with Python, as a tar file that is small enough to import in the rig.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    bootstrap_debian "$1" python3-minimal
}

artifact small-debian.tar
