#!/bin/bash
# The packages of agent_frameworks as a file system. The rig would take many minutes to fetch their
# thousands of modules one by one.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

environment=$("$(dirname "$0")/agent_frameworks.sh")

make_artifact() {
    mksquashfs "$environment/lib" "$1" -quiet -no-progress -comp lz4 -keep-as-directory
}

artifact agent-frameworks.img <(echo "$environment")
