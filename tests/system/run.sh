#!/bin/bash
# Runs the system tests in the rig. Usage: run.sh BUILD-DIR [PYTEST-ARGUMENT...]
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"

THIMBLE_BUILD_DIR=$(realpath "$1")
[[ ! -e $THIMBLE_BUILD_DIR/sysroot ]] || use_arch arm64
export THIMBLE_BUILD_DIR PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
unset PYTHONDONTWRITEBYTECODE PYTHONPATH
shift
pytest=(/usr/bin/python3 -s -m pytest "$@")
cd "$ROOT"
stage_guest_files "$THIMBLE_BUILD_DIR"

# A first pass at native speed compiles the test modules and builds the artifacts that they use.
collected=$("${pytest[@]}" --collect-only --verbosity -2) || die "$collected"
modules=$(grep -c '\.py: [0-9]*$' <<<"$collected")
rigs=$(printf '%s\n' "${THIMBLE_TEST_RIGS:-$(nproc)}" "$modules" 4 | sort -n | sed -n 1p)

say "running the system tests in the rig, an emulated machine with a working KVM ($rigs at once)"
pytest+=(--basetemp /scratch/t)
((rigs > 1)) || exec tests/rig/enter.sh -- "${pytest[@]}"

THIMBLE_TEST_CLAIMS=$(mktemp -d)
export THIMBLE_TEST_CLAIMS
trap 'rm -rf "$THIMBLE_TEST_CLAIMS"' EXIT
children=()
for ((rig = 1; rig <= rigs; rig++)); do
    tests/rig/enter.sh --share "$THIMBLE_TEST_CLAIMS" -- "${pytest[@]}" -o console_output_style=classic \
        > >(sed -u "s/^/$rig: /") &
    children+=($!)
done
status=0
for child in "${children[@]}"; do
    wait "$child" || status=$?
done
wait
exit "$status"
