#!/bin/bash
# Runs the system tests in the rig. Usage: run.sh BUILD-DIR [PYTEST-ARGUMENT...]
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"

THIMBLE_BUILD_DIR=$(realpath "$1")
export THIMBLE_BUILD_DIR PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
unset PYTHONDONTWRITEBYTECODE PYTHONPATH
shift
pytest=(/usr/bin/python3 -s -m pytest "$@")
cd "$ROOT"
stage_guest_files "$THIMBLE_BUILD_DIR"

# A first pass at native speed compiles the test modules and builds the artifacts that they use.
"${pytest[@]}" --collect-only -qqq
say "running the system tests in the rig, a machine of their own with a working KVM"
exec tests/rig/enter.sh -- "${pytest[@]}" --basetemp /scratch/t
