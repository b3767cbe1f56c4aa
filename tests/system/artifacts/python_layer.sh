#!/bin/bash
# The one layer of the test registry's "python" image: Python, pytest, pip, git, make and SQLite.
# Wheels such as NumPy's count on libstdc++.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    local tree=$1.tree
    unpack_small_root "$tree" python3 python3-pytest python3-pip python3-venv git make sqlite3 libstdc++6
    ln -s python3 "$tree/usr/bin/python"
    rm -rf "$tree"/usr/lib/python3*/{EXTERNALLY-MANAGED,test} "$tree"/usr/bin/{git-shell,scalar} \
        "$tree"/usr/lib/git-core/{git-{daemon,http-*,imap-send,remote-*,shell},scalar}
    pack_layer "$tree" "$1"
}

artifact python-layer "$(dirname "$0")/lib.sh"
