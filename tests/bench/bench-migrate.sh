#!/bin/bash
# The longest pause of a 1 GiB guest that migrates within one host, under Thimble and QEMU microvm.
# CASES picks some of the rows. Each has a rig of its own, since the emulator may stick in a long run.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

# 16 MiB that are rewritten at up to 31 MiB a second. LOAD="16 8 /dev/vdb 8" adds writes to a disk.
export LOAD=${LOAD:-16 8} IDLE="0 0" CHURN=$BUILD/tests/system/churn

prepare_host() {
    # With one CPU, a halted guest that polls only keeps the others waiting.
    echo 0 >/sys/module/kvm/parameters/halt_poll_ns
    truncate -s 8M disk
    mkdir run
}

# Ends this rig if its guest sticks in the emulator. No pause is that long.
watch_guest() {
    kill_when_stuck $$ 1 >&2 &
}

# measure_thimble CHURN-ARGUMENTS FLAG...: prints the longest gap that the guest saw, in ms.
measure_thimble() {
    local verdict
    prepare_host
    export THIMBLE_STATE_DIR=/tmp/here THIMBLE_TEMPLATE_DIR=/dev/null
    thimble start --jail strict --memory 1G --disk disk "${@:2}" box
    watch_guest
    thimble cp "$CHURN" box:/churn
    # shellcheck disable=SC2086 # they are several
    thimble exec -d box /churn $1 >/dev/null
    until [[ $(thimble logs box 2>&1 | tee said) ]]; do sleep 0.05; done
    [[ $(<said) == ready ]] || die "$(<said)"
    say "the guest is writing; migrating it"
    thimble migrate --json box -- env THIMBLE_STATE_DIR=/tmp/there \
        thimble receive --jail strict --disk copy box >&2
    export THIMBLE_STATE_DIR=/tmp/there
    thimble kill --signal USR1 box
    until verdict=$(thimble logs box 2>&1 | sed -n 2p) && [[ -n $verdict ]]; do sleep 0.05; done
    [[ $verdict == right* ]] || die "$verdict"
    ratio "${verdict##* }" 1000 1
    jobs -pr | xargs kill -KILL
}

# start_qemu NAME CHURN-ARGUMENTS ARGUMENT...: both use the one disk, so QEMU has none to copy.
start_qemu() {
    local absent=acpi=off,pit=off,pic=off,rtc=off,isa-serial=off,ioapic2=off
    mkfifo "$1.in"
    touch "$1.out" "$1.console"
    "$QEMU" -M "microvm,$absent,x-option-roms=off" -bios "$QBOOT" -accel kvm -cpu host -m 1024 \
        -nodefaults -no-user-config -display none -no-reboot -monitor stdio \
        -global virtio-mmio.force-legacy=false -chardev "file,id=console,path=$1.console" \
        -device virtio-serial-device,max_ports=1 -device virtconsole,chardev=console \
        -drive if=none,id=disk,file=disk,format=raw -device virtio-blk-device,drive=disk \
        -kernel "$PEERS_KERNEL" -initrd "$FILES/initrd" \
        -append "console=hvc0 quiet swiotlb=noforce noreplace-smp tsc=nowatchdog load=\"${2/vdb/vda}\"" \
        "${@:3}" <>"$1.in" >>"$1.out" &
}

# measure_qemu CHURN-ARGUMENTS [MONITOR-COMMAND]: a guest's clock stands still there, so this prints
# QEMU's own account of the pause.
measure_qemu() {
    prepare_host
    start_qemu here "$1"
    start_qemu there "$1" -incoming unix:stream
    watch_guest
    until grep -q ready here.console; do
        ! grep -q -e panic -e churn: here.console || die "$(cat here.console)"
        sleep 0.01
    done
    printf '%s\n' "${2:-}" "migrate unix:stream" "info migrate" >here.in
    until grep -q 'downtime: ' here.out; do
        ! grep -q 'status: failed' here.out || die "$(cat here.out)"
        sleep 0.01
    done
    sed -n 's/^downtime: \([0-9]*\) ms.*/\1/p' here.out
    jobs -pr | xargs kill -KILL
}

make_initrd() {
    local tree=$FILES/tree
    busybox_tree "$tree"
    install "$CHURN" "$tree/bin/"
    # shellcheck disable=SC2016 # Init's arguments would not do: QEMU names its devices after them.
    printf '%s\n' '#!/bin/sh' 'mount -t devtmpfs dev /dev' 'exec churn $load' >"$tree/init"
    chmod +x "$tree/init"
    pack_initramfs "$tree" "$FILES/initrd"
}

# row CASE LABEL UNIT COMMAND
row() {
    local figure attempt=1
    [[ " ${CASES:-$1} " == *" $1 "* ]] || return 0
    until figure=$(in_virtual_time "$4" "$CHURN" "${BENCH_FILES[@]}" </dev/null); do
        ((attempt++ < 5)) || die "the case $1 failed five times"
        say "the case $1 failed, perhaps because a guest stuck in the emulator; starting it again"
    done
    report "$2" "$figure" "virtual ms$3"
}

PEERS_KERNEL=$(test_artifact peers_kernel)
FILES=$(mktemp -d)
trap 'rm -rf "$FILES"' EXIT
export PEERS_KERNEL FILES

# shellcheck disable=SC2016 # the rig's shell expands them
{
    row idle "An idle guest" " (target: at most 50)" 'measure_thimble "$IDLE"'
    row idle-tracked "  started with --track-dirty-pages" "" 'measure_thimble "$IDLE" --track-dirty-pages'
    row load "A guest that writes" " (target: at most QEMU's)" 'measure_thimble "$LOAD"'
    row load-tracked "  started with --track-dirty-pages" "" 'measure_thimble "$LOAD" --track-dirty-pages'
    [[ $ARCH == x86_64 ]] || exit 0

    qemu=$(dirname "$("$ROOT/tests/rig/qemu.sh")")
    export QEMU=$qemu/usr/bin/qemu-system-x86_64 QBOOT=$qemu/usr/share/qemu/qboot.rom
    export LD_LIBRARY_PATH=$qemu/usr/lib/x86_64-linux-gnu:$qemu/lib/x86_64-linux-gnu
    make_initrd
    BENCH_FILES=("$QEMU" "$QBOOT" "$PEERS_KERNEL" "$FILES/initrd")
    row qemu-idle "QEMU: an idle guest" "" 'measure_qemu "$IDLE"'
    row qemu-load "QEMU: a guest that writes" "" 'measure_qemu "$LOAD"'
    row qemu-tuned "  with a downtime limit of 10 ms, and no limit on bandwidth" "" \
        'measure_qemu "$LOAD" "$(printf "migrate_set_parameter %s\n" "downtime-limit 10" "max-bandwidth 100G")"'
}
