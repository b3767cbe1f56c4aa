#!/bin/bash
# The guest's side of bench-share.sh: a command under Thimble, and the init under QEMU.
# It prints "begin", then "start" and "figure WORKLOAD MICROSECONDS" around each workload, then
# "end STATUS". The environment sets place, workloads, files and last_mib_md5.
set -euo pipefail
trap 'echo "end $?"; sleep 1000' EXIT
export PATH=/usr/bin:/bin HOME=/tmp

timed() {
    echo start >&3
    local start=${EPOCHREALTIME/./}
    "$@"
    echo "figure $workload $((${EPOCHREALTIME/./} - start))" >&3
}

# By its own trace, git has looked at every file, and has had to read none.
run_status() {
    GIT_TRACE2_PERF=/tmp/trace timed git -C /mnt/project status --porcelain >/tmp/changes
    [[ ! -s /tmp/changes ]]
    grep -q 'refresh/sum_scan:0$' /tmp/trace
    (($(awk -F : '/sum_lstat/ { sum += $NF } END { print sum }' /tmp/trace) == ${files:?}))
}

run_find() {
    timed find /mnt/project -name .git -prune -o -type f -size 0 -print >/tmp/found
    (($(wc -l </tmp/found) == files))
}

run_read() {
    timed dd if=/mnt/large of=/dev/null bs=1M 2>/tmp/counts
    local mib=$(($(stat -c %s /mnt/large) >> 20))
    grep -qx "$mib+0 records in" /tmp/counts
    [[ $(dd if=/mnt/large bs=1M skip=$((mib - 1)) 2>/dev/null | md5sum) == "${last_mib_md5:?}  -" ]]
}

unpack() {
    /usr/bin/tar -x -f /project.tar -C /mnt/unpacked
    sync -f /mnt/unpacked
}

# The host checks the result.
run_tar() {
    timed unpack
}

# In virtual time the emulator sometimes delivers an interrupt a second time, until the guest's next
# exit or exception. A breakpoint before the handler's first lock keeps that from sticking the guest.
trap_on_interrupts() {
    mount -t proc proc /proc
    mount -t tracefs trace /sys
    echo 0 >/proc/sys/debug/kprobes-optimization
    echo 0 >/sys/tracing_on
    echo 'p irq_enter_rcu+9' >/sys/kprobe_events
    echo 1 >/sys/events/kprobes/enable
}

if (($$ == 1)); then
    mount -t devtmpfs dev /dev
    for module in /modules/*; do
        insmod "$module"
    done
    exec &>/dev/hvc0
    trap_on_interrupts
fi
exec 3>&1
echo begin
case ${place:?} in
9p-*) mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,cache=${place#9p-}" host /mnt ;;
disk) disks=(/dev/vd?) && mount -t ext4 -o noatime "${disks[-1]}" /mnt ;;
esac
# The programs and the archive are in memory under either monitor.
cat /usr/bin/* /lib/*/* /project.tar >/dev/null
for workload in $(tr , " " <<<"${workloads:?}"); do
    "run_$workload"
done
