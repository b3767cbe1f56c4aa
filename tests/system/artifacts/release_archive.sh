#!/bin/bash
# The relocatable archive of this build. It is made every time.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

directory=$THIMBLE_BUILD_DIR/tests/system/archive
rm -rf "$directory"
mkdir "$directory"
"$ROOT/scripts/packaging/make-archive.sh" "$THIMBLE_BUILD_DIR" "$directory"
