#!/bin/bash
# A virtual environment into which pip has built the checkout's last commit, from its git URL.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

directory=$THIMBLE_BUILD_DIR/tests/system/from-git
commit=$(git -C "$ROOT" rev-parse HEAD)
if [[ ! -e $directory/$commit ]]; then
    rm -rf "$directory"
    /usr/bin/python3 -m venv "$directory/venv"
    env -u THIMBLE_BUILD_DIR "$directory/venv/bin/pip" install --quiet --no-cache-dir \
        "git+file://$ROOT@$commit#subdirectory=sdk/python" >&2
    touch "$directory/$commit"
fi
echo "$directory/venv"
