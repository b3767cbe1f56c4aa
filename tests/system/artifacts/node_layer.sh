#!/bin/bash
# The one layer of the test registry's "node" image: Node.js and npm.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    local tree=$1.tree
    unpack_small_root "$tree" nodejs npm
    # npm depends on these only to compile add-ons.
    rm -rf "$tree"/usr/{bin,lib}/python3* "$tree"/usr/share/nodejs/@types
    find "$tree/usr/share/nodejs" -type f \( -name '*.md' -o -name '*.map' -o -name '*.ts' \) -delete
    pack_layer "$tree" "$1"
}

artifact node-layer "$(dirname "$0")/lib.sh"
