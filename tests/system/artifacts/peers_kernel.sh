#!/bin/bash
# The kernel of the peers profile, which adds to the default one only on x86-64.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../../scripts/lib.sh"

profile=peers
[[ $ARCH == x86_64 ]] || profile=default
exec "$ROOT/guest-kernel-config/build.sh" "$profile"
