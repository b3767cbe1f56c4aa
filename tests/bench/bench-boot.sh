#!/bin/bash
# From exec to init's first line, beside QEMU microvm on the same kernel file. 1 vCPU and 128 MiB.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

# QEMU at its best: its build for microvm alone, qboot entering by PVH, no ACPI, no legacy device,
# a virtio console, and the kernel arguments by which thimble-vmm speeds up a boot.
time_qemu() {
    local name=$1 irqchip=$2 absent=acpi=off,pit=off,pic=off,rtc=off,isa-serial=off,ioapic2=off
    time_command "$name microvm, peers kernel, kernel-irqchip=$irqchip" "$FIRST_LINE" \
        "$QEMU" -M "microvm,$absent,x-option-roms=off,kernel-irqchip=$irqchip" -bios "$QBOOT" \
        -accel kvm -cpu host -smp 1 -m 128 -nodefaults -no-user-config -display none -no-reboot \
        -global virtio-mmio.force-legacy=false -chardev stdio,id=console \
        -device virtio-serial-device,max_ports=1 -device virtconsole,chardev=console \
        -kernel "$PEERS_KERNEL" -initrd "$FIRST_LINE_INITRD" \
        -append 'console=hvc0 quiet swiotlb=noforce noreplace-smp tsc=nowatchdog'
}

compare_with_qemu() {
    local name thimble_ms qemu_ms
    name="QEMU $("$QEMU" --version | awk 'NR == 1 { print $4 }')"
    time_bare_boot "Thimble, peers kernel" "$PEERS_KERNEL"
    thimble_ms=$median_ms
    time_qemu "$name" on
    qemu_ms=$median_ms
    time_qemu "$name" split
    qemu_ms=$(printf '%s\n' "$qemu_ms" "$median_ms" | sort -n | head -n 1)
    report "Thimble / $name" "$(ratio "$thimble_ms" "$qemu_ms")" "(target: at most 0.50)"
}

time_default_kernel() {
    time_bare_boot "Thimble, default kernel" "$KERNEL"
    time_bare_boot "Thimble, default kernel as a bzImage" "$BZIMAGE"
}

PEERS_KERNEL=$(test_artifact peers_kernel)
BZIMAGE=$(test_artifact bzimage)
export PEERS_KERNEL BZIMAGE
in_virtual_time time_default_kernel "$BZIMAGE"

# The rig's QEMU, and the release's own if that is another.
commands=$("$ROOT/tests/rig/qemu.sh" && "$ROOT/tests/rig/qemu.sh" --stock)
while read -r command; do
    usr=${command%/*}/usr
    export QEMU=$usr/bin/qemu-system-x86_64-microvm QBOOT=$usr/share/qemu/qboot.rom
    LD_LIBRARY_PATH=$usr/lib/x86_64-linux-gnu \
        in_virtual_time compare_with_qemu "$PEERS_KERNEL" "$QEMU" "$QBOOT" </dev/null
done < <(uniq <<<"$commands")
