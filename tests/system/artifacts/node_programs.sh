#!/bin/bash
# The Node package and its tests, compiled; and this build's add-on. It is made every time.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

directory=$THIMBLE_BUILD_DIR/tests/system/node
"$ROOT/sdk/node/build.sh" "$THIMBLE_BUILD_DIR" "$directory"
echo "$directory"
