#!/bin/bash
# For debian_kernel: loads its drivers, then enters the disk that root= names, or else runs the probe.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    local platform=(pvpanic-mmio button evdev)
    [[ $ARCH == x86_64 ]] || platform=() # Debian's has no pvpanic there, and the machine no button.
    busybox_tree "$1.tree"
    install_probe "$1.tree/bin"
    copy_debian_modules "$1.tree/modules" virtio_mmio virtio_console virtio_blk virtio_net \
        vmw_vsock_virtio_transport ext4 "${platform[@]}"
    cat >"$1.tree/init" <<'END'
#!/bin/sh
mount -t devtmpfs dev /dev
mount -t proc proc /proc
for module in /modules/*; do
    insmod "$module"
done
mode=ro
for word in $(cat /proc/cmdline); do
    case $word in
    root=*) root=${word#root=} ;;
    ro | rw) mode=$word ;;
    esac
done
[ -n "$root" ] || exec /bin/probe
mount -t ext4 -o "$mode" "$root" /mnt
exec switch_root /mnt /sbin/init
END
    chmod +x "$1.tree/init"
    pack_initramfs "$1.tree" "$1"
}

artifact debian.initramfs "$(debian_kernel)"/boot/config-* "${probe_sources[@]}"
