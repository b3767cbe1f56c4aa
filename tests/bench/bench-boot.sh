#!/bin/bash
# From exec to init's first line, beside QEMU microvm on the same kernel file. 1 vCPU and 128 MiB.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

# QEMU's build for microvm alone, qboot entering by PVH, no ACPI, no legacy device, a virtio console.
time_qemu() {
    local irqchip=$1 legacy=acpi=off,pit=off,pic=off,rtc=off,isa-serial=off,x-option-roms=off
    time_command "QEMU microvm, peers kernel, kernel-irqchip=$irqchip" "$FIRST_LINE" \
        "$QEMU" -M "microvm,$legacy,ioapic2=off,kernel-irqchip=$irqchip" -bios "$QBOOT" \
        -accel kvm -cpu host -smp 1 -m 128 -nodefaults -no-user-config -display none -no-reboot \
        -global virtio-mmio.force-legacy=false -chardev stdio,id=console \
        -device virtio-serial-device,max_ports=1 -device virtconsole,chardev=console \
        -kernel "$PEERS_KERNEL" -initrd "$FIRST_LINE_INITRD" -append 'console=hvc0 quiet'
}

measure() {
    local thimble_ms qemu_ms
    time_bare_boot "Thimble, default kernel" "$KERNEL"
    time_bare_boot "Thimble, default kernel as a bzImage" "$BZIMAGE"
    time_bare_boot "Thimble, peers kernel" "$PEERS_KERNEL"
    thimble_ms=$median_ms
    time_qemu on
    qemu_ms=$median_ms
    time_qemu split
    qemu_ms=$(printf '%s\n' "$qemu_ms" "$median_ms" | sort -n | head -n 1)
    report "Thimble / the faster QEMU" "$(ratio "$thimble_ms" "$qemu_ms")" "(target: at most 0.50)"
}

usr=$(dirname "$("$ROOT/tests/rig/qemu.sh")")/usr
PEERS_KERNEL=$(test_artifact peers_kernel)
BZIMAGE=$(test_artifact bzimage)
export PEERS_KERNEL BZIMAGE QEMU=$usr/bin/qemu-system-x86_64-microvm QBOOT=$usr/share/qemu/qboot.rom
export LD_LIBRARY_PATH=$usr/lib/x86_64-linux-gnu
in_virtual_time measure "$PEERS_KERNEL" "$BZIMAGE" "$QEMU" "$QBOOT"
