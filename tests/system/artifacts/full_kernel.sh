#!/bin/bash
# The vmlinux of the full profile.
exec "$(dirname "$0")/../../../guest-kernel-config/build.sh" full
