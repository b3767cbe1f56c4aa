#!/bin/bash
# debian_tar, imported from a stream by this build. The rig would take a minute over that.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    local tar
    tar=$("$(dirname "$0")/debian_tar.sh")
    if [[ -z $CROSS ]]; then
        "$THIMBLE_BUILD_DIR/bin/thimble" image import - "$1" <"$tar"
    else
        sqfstar -quiet -no-progress -comp lz4 "$1" <"$tar"
    fi
    chmod a+r "$1"
}

artifact debian.img "$(dirname "$0")/debian_tar.sh" "$ROOT"/host/image/{*.[ch],tool/*}
