#!/bin/bash
# Builds, then runs a guest: the given command, else a shell, else (with no terminal) a demonstration.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

# shellcheck disable=SC2016 # the guest expands these
readonly demonstration='echo "Hello from Linux $(uname -r), up for $(cut -d" " -f1 /proc/uptime) s."
echo "Its devices:" $(ls /sys/bus/virtio/drivers/*/virtio[0-9]* -d | cut -d/ -f6)
free -m'

# Some cloud machines have a /dev/kvm without hardware behind it, which cannot boot Linux.
kvm_boots_linux() {
    [[ -r /dev/kvm && -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo
}

make_initramfs() {
    busybox_tree "$1/tree"
    printf '#!/bin/sh\n%s\n' 'mount -t devtmpfs dev /dev; mount -t proc proc /proc
mount -t sysfs sys /sys; setsid -c sh "$@"; poweroff -f' >"$1/tree/init"
    echo "$demonstration" >"$1/tree/demonstration"
    chmod +x "$1/tree/init"
    pack_initramfs "$1/tree" "$1/initramfs"
}

"$ROOT/scripts/build.sh"
command=("$ROOT/build/bin/thimble-vmm" --kernel "$ROOT/build/share/thimble/vmlinux"
    --initrd "$(cached run "$(digest <"$0")" make_initramfs)/initramfs")
[[ -t 0 && -t 1 ]] || command+=(--cmdline '-- /demonstration')

if ! kvm_boots_linux; then
    say "this machine's KVM is missing or cannot boot Linux, so the guest runs in the rig (slowly)"
    command=("$ROOT/tests/rig/enter.sh" -- "${command[@]}")
fi
exec "${command[@]}"
