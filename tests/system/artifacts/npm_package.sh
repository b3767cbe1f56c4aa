#!/bin/bash
# The npm package of this build. It is made every time.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

"$ROOT/scripts/packaging/make-npm-package.sh" "$THIMBLE_BUILD_DIR" "$THIMBLE_BUILD_DIR/tests/system"
