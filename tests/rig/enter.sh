#!/bin/bash
# Prepares the rig's parts in the cache, and runs a command in it. See rig.py for the options.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"
source "$ROOT/scripts/debian.sh"

take_arch "$@"
readonly rig=$ROOT/tests/rig
[[ ${THIMBLE_RIG_HOST:-} != 16k ]] || export KERNEL_VARIANT=-16k

make_initramfs() {
    local kvm=(kvm-amd)
    [[ $ARCH == x86_64 ]] || kvm=() # built in
    say "making the rig's initramfs"
    busybox_tree "$1/tree"
    copy_debian_modules "$1/tree/modules" virtio_pci virtio_blk virtio_console 9pnet_virtio 9p \
        overlay ext4 "${kvm[@]}" tun loop
    "${CROSS}gcc" --sysroot "$userland/" -O2 -static -s -D_GNU_SOURCE -o "$1/tree/agent" "$rig/agent.c"
    install "$rig/init.sh" "$1/tree/init"
    pack_initramfs "$1/tree" "$1/initramfs"
}

qemu=$("$rig/qemu.sh")
kernel=$(debian_kernel)
userland=$(sysroot)
key=$({ ls "$kernel/boot" && cat "$rig"/{enter.sh,init.sh,agent.c}; } | digest)
initramfs=$(cached "rig$ARCH_SUFFIX" "$key" make_initramfs)/initramfs
exec /usr/bin/python3 "$rig/rig.py" --qemu "$qemu" --kernel-dir "$kernel" --initramfs "$initramfs" \
    --arch "$ARCH" ${userland:+--userland "$userland"} --reachable "$ROOT" --reachable "$CACHE" \
    "${ARGUMENTS[@]}"
