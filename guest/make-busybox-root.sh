#!/bin/sh
# make-busybox-root.sh BUSYBOX OUTPUT [EMULATOR...]: the default root, a static BusyBox and little else.
set -eu
busybox=$1 output=$2
shift 2

if ldd "$busybox" >/dev/null 2>&1; then
    echo "$busybox needs shared libraries: install busybox-static" >&2
    exit 1
fi
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
mkdir -p "$(dirname "$output")"
umask 022
cd "$tree"
chmod 755 .
mkdir -p bin dev etc home mnt proc root run sys tmp usr var/log var/tmp
chmod 1777 tmp var/tmp
ln -s bin sbin
ln -s ../bin usr/bin
ln -s ../bin usr/sbin
ln -s ../run var/run
ln -s ../proc/self/mounts etc/mtab
printf '%s\n' root:x:0:0:root:/root:/bin/sh nobody:x:65534:65534:nobody:/:/bin/false >etc/passwd
printf '%s\n' root:x:0: tty:x:5: nogroup:x:65534: >etc/group
install -m 755 "$busybox" bin/busybox
for applet in $("$@" "$busybox" --list); do
    [ "$applet" = busybox ] || ln -s busybox "bin/$applet"
done

# Uncompressed, since every guest would pay to expand it again.
unset SOURCE_DATE_EPOCH
mksquashfs . "$output.new" -noappend -quiet -no-progress -all-root -all-time 0 -mkfs-time 0 \
    -no-xattrs -no-exports -no-fragments -noI -noD -comp lz4 -b 128K
mv "$output.new" "$output"
