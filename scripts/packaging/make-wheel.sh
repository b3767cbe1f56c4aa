#!/bin/bash
# make-wheel.sh DIR: writes the Python package of build/ to DIR, and prints its path.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

tools=$(python_tools "$(pinned_hatchling)")
"$tools/bin/python" -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$1" \
    "$ROOT/sdk/python" >&2
printf '%s\n' "$1"/thimble_sandbox-*.whl
