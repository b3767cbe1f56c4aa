#!/bin/bash
# make-package-tree.sh BUILD-DIR DIR: fills DIR with what a language's package carries. It has no
# symbolic link, since neither a wheel nor an npm package can hold one.
set -euo pipefail

libraries=$("$(dirname "$0")/make-tree.sh" "$1" "$2/whole")
install -D --mode 644 --target-directory "$2/lib" "$libraries/libthimble.so.0"
mv "$libraries/thimble" "$2/lib"
rm -rf "$2"/whole/{bin/thimble-runtime,share/thimble/{kubernetes,pod.img,vmlinux-full*}}
mkdir "$2/share"
mv "$2"/whole/{bin,libexec} "$2"
mv "$2"/whole/share/{thimble,doc} "$2/share"
rm -r "$2/whole"
