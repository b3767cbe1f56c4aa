#!/bin/bash
# Prepares a rig's parts in the cache, and prints NAME=PATH for each. Usage: parts.sh amd|intel LINUX
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"
source "$ROOT/scripts/debian.sh"

readonly rig=$ROOT/tests/rig host=$1
export KERNEL_SERIES=$2 KERNEL_FLAVOUR=
if [[ $host == intel ]]; then
    # The cloud kernel has fewer drivers to start.
    KERNEL_FLAVOUR=cloud-amd64 modules=(ata_piix sd_mod kvm-intel)
else
    modules=(virtio_pci virtio_blk virtio_console 9pnet_virtio 9p overlay ext4)
    [[ $ARCH == arm64 ]] || modules+=(kvm-amd) # there it is built in
    [[ ${THIMBLE_RIG_HOST:-} != 16k ]] || KERNEL_FLAVOUR=arm64-16k
    qemu=$("$rig/qemu.sh")
    echo "qemu=$qemu"
fi

make_initramfs() {
    say "making the rig's initramfs"
    busybox_tree "$1/tree"
    copy_debian_modules "$1/tree/modules" "${modules[@]}" tun loop
    "${CROSS}gcc" --sysroot "$userland/" -O2 -static -s -D_GNU_SOURCE -o "$1/tree/agent" "$rig/rig_agent.c"
    install "$rig/init.sh" "$1/tree/init"
    pack_initramfs "$1/tree" "$1/initramfs"
}

# A bzImage's header says where its compressed ELF file is, which ends with four bytes of size.
unpack_kernel() {
    local sectors offset length tool=zstd
    ! grep -qx CONFIG_KERNEL_LZ4=y "$kernel"/boot/config-* || tool=lz4
    sectors=$(od -An -t u1 -j $((0x1f1)) -N 1 "$kernel/vmlinuz")
    read -r offset length < <(od -An -t u4 -j $((0x248)) -N 8 "$kernel/vmlinuz")
    head -c $(((sectors + 1) * 512 + offset + length - 4)) "$kernel/vmlinuz" | tail -c $((length - 4)) |
        "$tool" --decompress --stdout >"$1/vmlinux"
}

kernel=$(debian_kernel)
userland=$(sysroot)
key=$({ ls "$kernel/boot" && cat "$rig"/{parts.sh,init.sh,rig_agent.c}; } | digest)
initramfs=$(cached "rig$ARCH_SUFFIX" "$key" make_initramfs)/initramfs
printf '%s\n' "kernel=$kernel" "initramfs=$initramfs" "checkout=$ROOT" "cache=$CACHE" \
    ${userland:+"userland=$userland"}
if [[ $host == intel ]]; then
    unpacked=$(cached rig-vmlinux "$key" unpack_kernel)
    echo "vmlinux=$unpacked/vmlinux"
fi
