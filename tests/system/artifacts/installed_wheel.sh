#!/bin/bash
# A virtual environment with this build's wheel in it. It is made every time.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

directory=$THIMBLE_BUILD_DIR/tests/system/wheel
rm -rf "$directory"
wheel=$("$ROOT/scripts/packaging/make-wheel.sh" "$directory")
/usr/bin/python3 -m venv "$directory/venv"
"$directory/venv/bin/pip" install --quiet --no-index "$wheel" >&2
echo "$directory/venv"
