#!/bin/sh
# make-initrd.sh INIT OUTPUT BUSYBOX-COMMAND...: an uncompressed initramfs of thimble-init and its
# mount points.
set -eu
init=$1 output=$2
shift 2

tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
mkdir -p "$(dirname "$output")"
install -m 755 "$init" "$tree/init"
cd "$tree"
mkdir -m 755 dev image layer root
touch -d @0 ./*
printf '%s\n' * | "$@" cpio -o -H newc -R 0:0 >"$output.new"
mv "$output.new" "$output"
