#!/bin/bash
# make-pod-root.sh THIMBLE-POD OUTPUT: the root of a pod's guest, with that program, crun and its libraries.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../scripts/lib.sh"
source "$ROOT/scripts/libraries.sh"

tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
umask 022
chmod 755 "$tree"
mkdir -p "$tree"/{dev,etc,proc,run,sys,usr/bin,var/lib} "$(dirname "$2")"
copy_with_libraries "$tree" "$(sysroot)/usr/bin/crun"
# The loader goes by the name that the program has for it.
loader=$(readelf --program-headers "$tree/usr/bin/crun" | sed -n 's/.*interpreter: \(.*\)]/\1/p')
install -D "$(find "$tree" -name 'ld-linux-*' -print -quit)" "$tree/loader"
mkdir -p "$tree${loader%/*}"
mv "$tree/loader" "$tree$loader"
install -m 755 "$1" "$tree/usr/bin/thimble-pod"

# Uncompressed, since every guest would pay to expand it again.
env -u SOURCE_DATE_EPOCH mksquashfs "$tree" "$2.new" -noappend -quiet -no-progress -all-root -all-time 0 \
    -mkfs-time 0 -no-xattrs -no-exports -no-fragments -noI -noD -comp lz4 -b 128K
mv "$2.new" "$2"
