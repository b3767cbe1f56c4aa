#!/bin/sh
# The guest's init for bench-io.sh. It prints "begin", lines of "figure VALUE LABEL", then "end STATUS".
# The kernel's arguments set workloads, disk_ms and stream_mib.
set -eu
trap 'echo "end $?"; sleep 1000' EXIT
export PATH=/bin:/usr/bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
# No /sys: there fio would find the size of a cache line, which under one peer stops it.
ip address add 10.0.0.2/24 dev eth0
ip link set eth0 up

# Fields of fio's terse output: 3 is the job, 7 and 48 are KiB a second, 8 and 49 requests a second.
disk() {
    fio --minimal --alloc-size=1024 --max-jobs=5 --clocksource=clock_gettime \
        --filename=/dev/vda --direct=1 --ioengine=io_uring --thread --norandommap \
        --gtod_reduce=1 --disk_util=0 --scramble_buffers=0 --time_based --runtime="${disk_ms:?}ms" \
        --ramp_time=5ms --stonewall \
        --name='4 KiB reads at depth 1' --rw=randread --bs=4k --iodepth=1 \
        --name='4 KiB reads at depth 32' --rw=randread --bs=4k --iodepth=32 \
        --name='4 KiB writes at depth 32' --rw=randwrite --bs=4k --iodepth=32 \
        --name='1 MiB reads at depth 4' --rw=read --bs=1m --iodepth=4 \
        --name='1 MiB writes at depth 4' --rw=write --bs=1m --iodepth=4 >/tmp/fio
    awk -F ';' '$3 ~ /KiB/ { print "figure", $8 + $49, "Disk,", $3 ", a second" }
                $3 ~ /MiB/ { print "figure", int(($7 + $48) / 1024), "Disk,", $3 ", MiB/s" }' /tmp/fio
}

# iperf LABEL FLAG...
iperf() {
    label=$1
    shift
    iperf3 --client 10.0.0.1 --bytes "${stream_mib:?}M" --format M --interval 0 "$@" >/tmp/iperf3
    awk -v label="$label" '/receiver/ { print "figure", $7, label ", MiB/s" }' /tmp/iperf3
}

tcp() {
    iperf "TCP from the guest" --port 5001
    iperf "TCP to the guest" --port 5002 --reverse
}

vsock() {
    rate=$(stream send vsock:5001 "${stream_mib:?}")
    echo "figure $rate vsock from the guest, MiB/s"
    rate=$(stream receive vsock:5002 "${stream_mib:?}")
    echo "figure $rate vsock to the guest, MiB/s"
}

echo begin
for workload in $(echo "${workloads:?}" | tr , " "); do
    "$workload"
done
