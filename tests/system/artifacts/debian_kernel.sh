#!/bin/bash
# Debian's own kernel, a bzImage.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

kernel=$(debian_kernel)
realpath "$kernel/vmlinuz"
