#!/bin/bash
# The kernel of the full profile.
exec "$(dirname "$0")/../../../guest-kernel-config/build.sh" full
