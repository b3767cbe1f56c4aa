#!/bin/bash
# The device threads under their filters, with the tests' driver as the guest, beside what the host
# does without them. Native time, so it wants quiet cores.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

ROUNDS=5 RUN_MS=1000 DISK_SIZE=256M

native() {
    "$BUILD/tests/bench/io/io-native" "$1" "$RUN_MS"
}

# fio_reads DIRECT: fio at its best, which is in batches, on registered buffers, and timing nothing.
fio_reads() {
    fio --name=reads --filename=disk --readonly --direct="$1" --invalidate=0 --rw=randread --bs=4k \
        --ioengine=io_uring --iodepth=32 --iodepth_batch_submit=32 --iodepth_batch_complete_max=32 \
        --registerfiles --fixedbufs --norandommap --gtod_reduce=1 --time_based --runtime="${RUN_MS}ms" \
        --minimal | cut -d ';' -f 8
}

# column_median FILE COLUMN
column_median() {
    cut -d ' ' -f "$2" "$1" | sort -n | sed -n "$(((ROUNDS + 1) / 2))p"
}

spread() {
    cut -d ' ' -f 1 "$1" | sort -n | sed -n '1p;$p' | paste -s | sed 's/\t/ to /'
}

# compare LABEL UNIT TARGET WORKLOAD LIMIT-LABEL LIMIT-COMMAND...: runs the two in alternation.
compare() {
    local label=$1 unit=$2 target=$3 workload=$4 limit_label=$5 round ours limit
    shift 5
    for ((round = 0; round < ROUNDS; round++)); do
        # A host may reclaim cached pages at any time.
        [[ $workload != disk-cached ]] || cat disk >/dev/null
        native "$workload" >&3
        "$@" >&4
    done 3>ours 4>limit
    ours=$(column_median ours 1) limit=$(column_median limit 1)
    report "$label" "$ours" "$unit/s ($(spread ours))"
    report "  CPU time of the device's thread" "$(column_median ours 2)" "ns each"
    report "  $limit_label" "$limit" "$unit/s ($(spread limit))"
    report "  Ratio" "$(ratio "$ours" "$limit")" "(target: at least $target)"
}

measure() {
    ip tuntap add tap0 mode tap
    ip link set tap0 up
    dd if=/dev/urandom of=disk bs=4096 count="$DISK_SIZE" iflag=count_bytes conv=fsync status=none

    echo "Native time: medians of $ROUNDS runs of $RUN_MS ms, on $(nproc) cores with Linux $(uname -r)"
    compare "Disk, 4 KiB random reads at depth 32, cached" reads 0.85 disk-cached fio fio_reads 0
    compare "The same, direct" reads 0.85 disk-direct fio fio_reads 1
    compare "vsock, from the guest" MiB 0.70 vsock-from-guest "Unix socket" native unix-stream
    compare "vsock, to the guest" MiB 0.70 vsock-to-guest "Unix socket" native unix-stream
    compare "Net, sending 1,514 bytes" frames 0.80 net-frames "Tap writes" native tap-frames
    compare "Net, sending 64 KB to be segmented" frames 0.80 net-segments "Tap writes" native tap-segments
}

if [[ ${1:-} == --in-namespace ]]; then
    measure
    exit
fi
"$ROOT/scripts/install-packages.sh" fio
# Not /tmp, which may be in memory.
directory=$(mktemp -d -p /var/tmp)
trap 'rm -rf "$directory"' EXIT
namespaces=(--net)
((EUID == 0)) || namespaces+=(--map-root-user)
unshare "${namespaces[@]}" --wd "$directory" "$ROOT/tests/bench/bench-io-native.sh" --in-namespace
