#!/bin/bash
# Prepares the rig's parts in the cache, and runs a command in it. See rig.py for the options.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"
source "$ROOT/scripts/debian.sh"

readonly rig=$ROOT/tests/rig

make_initramfs() {
    say "making the rig's initramfs"
    busybox_tree "$1/tree"
    copy_debian_modules "$1/tree/modules" virtio_pci virtio_blk virtio_console 9pnet_virtio 9p \
        overlay ext4 kvm-amd tun loop
    gcc -O2 -static -s -D_GNU_SOURCE -o "$1/tree/agent" "$rig/agent.c"
    install "$rig/init.sh" "$1/tree/init"
    pack_initramfs "$1/tree" "$1/initramfs"
}

qemu=$("$rig/qemu.sh")
kernel=$(debian_kernel)
key=$({ ls "$kernel/boot" && cat "$rig"/{enter.sh,init.sh,agent.c}; } | digest)
initramfs=$(cached rig "$key" make_initramfs)/initramfs
exec /usr/bin/python3 "$rig/rig.py" --qemu "$qemu" --kernel-dir "$kernel" --initramfs "$initramfs" \
    --reachable "$ROOT" --reachable "$CACHE" "$@"
