#!/bin/bash
# The kernel of the minimal profile.
exec "$(dirname "$0")/../../../guest-kernel-config/build.sh" minimal
