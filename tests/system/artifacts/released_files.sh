#!/bin/bash
# A directory with the image.img, workspace.img and snapshot/ that release 0.1.0 wrote.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

readonly archive=$ROOT/tests/data/release-0.1.0/files.tar.xz

make_artifact() {
    mkdir "$1"
    tar --extract --no-same-owner --file "$archive" --directory "$1"
    chmod -R a+rX "$1"
}

artifact released "$archive"
