#!/bin/bash
# Debian's own kernel.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

kernel=$(debian_kernel)
realpath "$kernel/vmlinuz"
