#!/bin/bash
# What a guest that tries its hardest gets from a limited disk and a limited link, by the host's clock.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

export RATE_BYTES=$((8 << 20)) RATE_OPS=500 RUN_SECONDS=5

# in_guest COMMAND: waits for it to succeed. The guest's init is the probe.
in_guest() {
    local line
    printf '%s\0' "$1" >&3
    while read -r line <&4 && [[ $line != *$'\x1e'status* ]]; do :; done
    [[ $line == *"status 0" ]] || die "this failed in the guest: $1"
}

# time_rate LABEL COMMAND: the command does as much work as the limit allows in RUN_SECONDS.
time_rate() {
    local start_us=${EPOCHREALTIME/./}
    in_guest "$2"
    report "$1" "$(ratio $((RUN_SECONDS * 100000000)) $((${EPOCHREALTIME/./} - start_us)))" \
        "% of the limit, in virtual time (target: 90 to 110)"
    sleep 1 # The buckets fill again.
}

measure() {
    local bytes=$((RATE_BYTES * RUN_SECONDS)) requests=$((RATE_OPS * RUN_SECONDS)) pid
    truncate -s "$bytes" by-bytes by-requests
    mkfifo input output
    "$VMM" --jail strict --kernel "$KERNEL" --initrd "$INITRAMFS" \
        --disk "by-bytes,bandwidth=${RATE_BYTES}b" --disk "by-requests,ops=$RATE_OPS" \
        --net "tap=limited,rx-bandwidth=${RATE_BYTES}b,tx-bandwidth=${RATE_BYTES}b" <input >output &
    pid=$!
    exec 3>input 4<output
    read -r _ <&4
    ip addr add 10.0.0.1/24 dev limited
    ip link set limited up
    in_guest "ip addr add 10.0.0.2/24 dev eth0 && ip link set eth0 up"

    time_rate "Disk, writing, 8 MiB/s" "probe send direct:/dev/vda 1 $bytes"
    time_rate "Disk, reading, 8 MiB/s" "probe receive direct:/dev/vda 1 $bytes"
    time_rate "Disk, $RATE_OPS requests/s" \
        "dd if=/dev/vdb of=/dev/null bs=4096 count=$requests iflag=direct"
    probe receive tcp-listen:10.0.0.1:5000 2 "$bytes" 2>/dev/null &
    probe send tcp-listen:10.0.0.1:5001 3 "$bytes" 2>/dev/null &
    time_rate "Link, TCP from the guest, 8 MiB/s" "probe send tcp:10.0.0.1:5000 2 $bytes"
    time_rate "Link, TCP to the guest, 8 MiB/s" "probe receive tcp:10.0.0.1:5001 3 $bytes"
    kill "$pid"
    wait
}

INITRAMFS=$(test_artifact initramfs)
export INITRAMFS
in_virtual_time measure "$INITRAMFS"
