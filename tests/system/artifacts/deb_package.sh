#!/bin/bash
# The .deb of this build. It is made every time.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

directory=$THIMBLE_BUILD_DIR/tests/system/package
rm -rf "$directory"
cd "$THIMBLE_BUILD_DIR"
cpack -B "$directory" -D CPACK_DEBIAN_COMPRESSION_TYPE=none >/dev/null
echo "$directory"/*.deb
