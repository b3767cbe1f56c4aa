#!/bin/bash
# The vmlinux of the peers profile.
exec "$(dirname "$0")/../../../guest-kernel-config/build.sh" peers
