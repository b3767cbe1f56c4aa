#!/bin/bash
# make-archive.sh BUILD-DIR DIR: writes the relocatable archive of that build to DIR, and prints its path.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

name=$("$1/bin/thimble" --version | tr ' ' -)-$ARCH
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
"$ROOT/scripts/packaging/make-tree.sh" "$1" "$tree/$name" >/dev/null
tar --create --gzip --sort name --owner 0 --group 0 --numeric-owner --mode u+w,go=u,go-w \
    --file "$2/$name.tar.gz" --directory "$tree" "$name"
echo "$2/$name.tar.gz"
