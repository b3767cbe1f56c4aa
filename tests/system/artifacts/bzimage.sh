#!/bin/bash
# The default kernel as a bzImage.
set -e
kernel=$("$(dirname "$0")/../../../guest-kernel-config/build.sh" default)
echo "${kernel%/*}/bzImage"
