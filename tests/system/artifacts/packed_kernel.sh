#!/bin/bash
# The default kernel as a bzImage or an Image.gz.
set -e
kernel=$("$(dirname "$0")/../../../guest-kernel-config/build.sh" default)
if [[ $kernel == */Image ]]; then echo "$kernel.gz"; else echo "${kernel%/*}/bzImage"; fi
