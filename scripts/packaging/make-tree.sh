#!/bin/bash
# make-tree.sh BUILD-DIR DIR: installs that build in DIR, so that it needs no package but glibc, and
# prints the library's folder.
set -euo pipefail

cmake --install "$1" --prefix "$2" --strip >/dev/null
library=$(find "$2" -name libthimble.so)
# Debian's static Jansson cannot be linked into a shared library.
install -D --mode 644 --target-directory "${library%/*}/thimble" \
    "$(pkg-config --variable libdir jansson)/libjansson.so.4"
echo "${library%/*}"
