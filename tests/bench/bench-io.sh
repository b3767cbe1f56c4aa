#!/bin/bash
# fio, iperf3 and a vsock stream in a guest of 1 vCPU, under Thimble, QEMU microvm and Firecracker,
# on the same kernel file. Each monitor runs with each of its I/O engines.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"
source "$ROOT/scripts/debian.sh"

# CLOCK=wall runs it in the rig's wall time instead, on two CPUs. That wants quiet cores.
case ${CLOCK:=virtual} in
virtual) export DISK_MS=30 STREAM_MIB=48 PATIENCE_SECONDS=20 ;;
wall) export DISK_MS=1000 STREAM_MIB=96 PATIENCE_SECONDS=300 RIG_FLAG=--cpus=2 ;;
*) die "CLOCK is virtual or wall" ;;
esac
export MEMORY_MIB=512 DISK_MIB=32 ATTEMPTS=8
export CMDLINE="quiet swiotlb=noforce noreplace-smp tsc=nowatchdog disk_ms=$DISK_MS stream_mib=$STREAM_MIB"

start_thimble() {
    exec "$VMM" --jail strict --kernel "$PEERS_KERNEL" --initrd "$FILES/initrd" --cmdline "$CMDLINE" \
        --memory "$MEMORY_MIB" --disk "/mnt/disk,engine=$1" --net tap=tap0 --vsock run/vsock
}

# start_qemu AIO VHOST-NET. Its vsock is always the host kernel's vhost.
start_qemu() {
    local absent=acpi=off,pit=off,pic=off,rtc=off,isa-serial=off,ioapic2=off
    exec "$QEMU" -M "microvm,$absent,x-option-roms=off" -bios "$QBOOT" -accel kvm -cpu host \
        -m "$MEMORY_MIB" -nodefaults -no-user-config -display none -no-reboot \
        -global virtio-mmio.force-legacy=false -chardev stdio,id=console \
        -device virtio-serial-device,max_ports=1 -device virtconsole,chardev=console \
        -object iothread,id=io,poll-max-ns=0 -drive "if=none,id=disk,file=/mnt/disk,format=raw,aio=$1" \
        -device virtio-blk-device,drive=disk,iothread=io \
        -netdev "tap,id=tap,ifname=tap0,script=no,downscript=no,vhost=$2" \
        -device virtio-net-device,netdev=tap -device vhost-vsock-device,guest-cid=3 \
        -kernel "$PEERS_KERNEL" -initrd "$FILES/initrd" -append "console=hvc0 $CMDLINE"
}

start_firecracker() {
    cat >run/config <<END
{"boot-source": {"kernel_image_path": "$PEERS_KERNEL", "initrd_path": "$FILES/initrd",
                 "boot_args": "console=ttyS0 $CMDLINE"},
 "machine-config": {"vcpu_count": 1, "mem_size_mib": $MEMORY_MIB},
 "drives": [{"drive_id": "disk", "path_on_host": "/mnt/disk", "is_root_device": false,
             "io_engine": "$1"}],
 "network-interfaces": [{"iface_id": "eth0", "host_dev_name": "tap0"}],
 "vsock": {"guest_cid": 3, "uds_path": "run/vsock"}}
END
    exec "$FIRECRACKER" --no-api --config-file run/config --level Error
}

# The disk is a file on ext4 that is all in the page cache, over a device that never waits.
prepare_host() {
    local module
    for module in "$FILES"/modules/*; do
        # Some are loaded already, and all but brd ignore the argument.
        insmod "$module" rd_size=$((2 * DISK_MIB * 1024)) 2>/dev/null || true
    done
    # With so few CPUs, a halted guest that polls only keeps its devices waiting.
    echo 0 >/sys/module/kvm/parameters/halt_poll_ns
    "$MKFS" -q /dev/ram0
    mount -t ext4 -o noatime /dev/ram0 /mnt
    dd if=/dev/zero of=/mnt/disk bs=4096 count=$((DISK_MIB * 256)) conv=fsync 2>/dev/null
    tunctl -t tap0 >/dev/null
    ip address add 10.0.0.1/24 dev tap0
    ip link set tap0 up
}

# try_guest MONITOR WORKLOADS ARGUMENT...: leaves lines of LABEL;VALUE in run/figures.
try_guest() {
    local monitor=$1 CMDLINE="$CMDLINE workloads=$2" listen=unix-listen:run/vsock_ word value label pid
    [[ $monitor != QEMU ]] || listen=vsock-listen:
    rm -rf run && mkdir run && mkfifo run/console && touch run/log
    "$IPERF3" --server --one-off --bind 10.0.0.1 --interval 0 --port 5001 >/dev/null &
    "$IPERF3" --server --one-off --bind 10.0.0.1 --interval 0 --port 5002 >/dev/null &
    "$STREAM" receive "${listen}5001" "$STREAM_MIB" &>/dev/null &
    "$STREAM" send "${listen}5002" "$STREAM_MIB" &>/dev/null &
    "start_${monitor,,}" "${@:3}" </dev/null >run/console 2>>run/log &
    pid=$!
    while IFS=$' \r' read -r -t "$PATIENCE_SECONDS" word value label && [[ $word != end ]]; do
        case $word/$THIMBLE_RIG in
        begin/icount) kill_when_stuck "$pid" & ;;
        figure/*) echo "$label;$value" >>run/figures ;;
        *) echo "$word $value $label" >>run/log ;;
        esac
    done <run/console
    jobs -pr | xargs kill -KILL || true
    wait
    [[ $word/$value == end/0 ]]
}

# run_guest MONITOR SETTING WORKLOADS ARGUMENT...: prints lines of MONITOR;SETTING;LABEL;VALUE.
run_guest() {
    local attempt
    for ((attempt = 1; ; attempt++)); do
        ! try_guest "$1" "${@:3}" 2>/dev/null || break
        [[ -e run/stuck && $attempt -lt $ATTEMPTS ]] || die "the guest of $1 ($2) failed: $(cat run/log)"
        say "the guest of $1 ($2) is stuck; starting it again"
    done
    sed "s/^/$1;$2;/" run/figures
}

measure() {
    prepare_host
    run_guest Thimble default disk,tcp,vsock auto
    run_guest Thimble sync disk sync
    run_guest QEMU uring+vhost disk,tcp,vsock io_uring on
    run_guest QEMU threads disk,tcp threads off
    if [[ -n ${FIRECRACKER:-} ]]; then
        run_guest Firecracker Sync disk,tcp,vsock Sync
        run_guest Firecracker Async disk Async
    fi
}

# The first column, which is Thimble as it comes, is compared with the best figure of any peer.
tabulate() {
    awk -F ';' '
        function row(label, cells, last,   column) {
            printf "%-41s", label
            for (column = 1; column <= columns; column++)
                printf " %11s", cells[column]
            printf " %6s\n", last
        }
        $1 != monitors[columns] || $2 != settings[columns] { monitors[++columns] = $1; settings[columns] = $2 }
        columns == 1 { labels[++rows] = $3 }
        { values[$3, columns] = $4 + 0 }
        $1 != "Thimble" && $4 > best[$3] { best[$3] = $4 + 0 }
        END {
            row("", monitors, "Ratio")
            row("", settings, "")
            for (r = 1; r <= rows; r++) {
                for (c = 1; c <= columns; c++)
                    line[c] = values[labels[r], c]
                row(labels[r], line, sprintf("%.2f", line[1] / best[labels[r]]))
            }
        }'
}

make_files() {
    local tree=$FILES/tree
    busybox_tree "$tree"
    copy_with_libraries "$tree" /usr/bin/fio "$IPERF3"
    install --strip "$STREAM" "$tree/bin/"
    install "$ROOT/tests/bench/io/guest.sh" "$tree/init"
    pack_initramfs "$tree" "$FILES/initrd"
    copy_debian_modules "$FILES/modules" brd vhost_net vhost_vsock
}

"$ROOT/scripts/install-packages.sh" fio iperf3
PEERS_KERNEL=$(test_artifact peers_kernel)
# Debian's build for microvm alone has no vsock, so this is the full one.
qemu=$(dirname "$("$ROOT/tests/rig/qemu.sh")")
QEMU=$qemu/usr/bin/qemu-system-x86_64 QBOOT=$qemu/usr/share/qemu/qboot.rom
use_firecracker
FILES=$(mktemp -d)
trap 'rm -rf "$FILES"' EXIT
export PEERS_KERNEL QEMU QBOOT FILES
export IPERF3=/usr/bin/iperf3 MKFS=/sbin/mkfs.ext4 STREAM=$BUILD/tests/bench/io/stream
make_files
echo "The rig's $CLOCK time"
LD_LIBRARY_PATH=$qemu/usr/lib/x86_64-linux-gnu:$qemu/lib/x86_64-linux-gnu \
    in_virtual_time measure "${BENCH_FILES[@]}" "$QEMU" "$QBOOT" "$FILES"/{initrd,modules} \
    "$PEERS_KERNEL" "$IPERF3" "$MKFS" "$STREAM" </dev/null | tabulate
