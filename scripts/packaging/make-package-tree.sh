#!/bin/bash
# make-package-tree.sh BUILD-DIR DIR: fills DIR with what a language's package carries. It has no
# symbolic link, since a wheel cannot hold one.
set -euo pipefail

cmake --install "$1" --prefix "$2/whole" --strip >/dev/null
install -D --mode 644 "$(find "$2/whole" -name libthimble.so.0)" "$2/lib/libthimble.so.0"
install -D --mode 644 --target-directory "$2/lib/thimble" \
    "$(pkg-config --variable libdir jansson)/libjansson.so.4"
mkdir "$2/share"
mv "$2"/whole/{bin,libexec} "$2"
mv "$2"/whole/share/{thimble,doc} "$2/share"
rm -r "$2/whole"
