#!/bin/bash
# Runs a command in the rig. See rig.py for the options.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"

take_arch "$@"
exec /usr/bin/python3 "$ROOT/tests/rig/rig.py" --arch "$ARCH" "${ARGUMENTS[@]}"
