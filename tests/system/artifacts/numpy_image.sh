#!/bin/bash
# A root with BusyBox, dash, GNU grep, and Python with NumPy, compiled as if they were installed.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

wheel=$("$(dirname "$0")/numpy_wheel.sh")

make_artifact() {
    local tree=$1.tree
    unpack_small_root "$tree" python3 libstdc++6 dash grep
    ln -s python3 "$tree/usr/bin/python"
    /usr/bin/python3 -m zipfile --extract "$wheel" "$tree/usr/lib/python3/dist-packages"
    find "$tree"/usr/lib/python3* -type d \( -name test -o -name tests \) -prune -exec rm -r {} +
    /usr/bin/python3 -m compileall -q -s "$tree" -p / "$tree"/usr/lib/python3*
    mksquashfs "$tree" "$1" -quiet -no-progress -comp lz4 -all-root
    chmod a+r "$1"
    rm -rf "$tree"
}

artifact numpy.img "$wheel" "$(dirname "$0")/lib.sh"
