#!/bin/bash
# What an idle guest with four devices costs the host: the monitor's own memory, and CPU time.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

export IDLE_SECONDS=60

# run_time_us PID KIND: the CPU time so far of the threads of a kind: vcpu, worker or other.
run_time_us() {
    local task kind ns total=0
    for task in "/proc/$1/task/"*; do
        case $(<"$task/comm") in
        vcpu*) kind=vcpu ;;
        kvm-* | iou-*) kind=worker ;;
        *) kind=other ;;
        esac
        read -r ns _ <"$task/schedstat"
        [[ $kind != "$2" ]] || total=$((total + ns))
    done
    echo $((total / 1000))
}

measure() {
    local pid vcpu_us worker_us other_us
    truncate -s 16M disk
    mkfifo console
    "$VMM" --jail strict --initrd "$BUILD/share/thimble/bench.cpio" \
        --disk disk --net tap=idle --vsock vsock >console </dev/null &
    pid=$!
    exec 3<console
    read -r _ <&3
    sleep 10

    vcpu_us=$(run_time_us "$pid" vcpu) worker_us=$(run_time_us "$pid" worker)
    other_us=$(run_time_us "$pid" other)
    sleep "$IDLE_SECONDS"
    report "CPU time of the control and device threads in $IDLE_SECONDS s" \
        $(($(run_time_us "$pid" other) - other_us)) "virtual us (target: 0)"
    report "CPU time of the host kernel's workers in the process" \
        $(($(run_time_us "$pid" worker) - worker_us)) "virtual us"
    report "CPU time of the vCPU thread: the guest's own timers" \
        $(($(run_time_us "$pid" vcpu) - vcpu_us)) "virtual us"
    kill "$pid"
    wait "$pid"
}

# Where the host gives huge pages unasked, one may fall on a thread's stack and dwarf all the rest.
for pages in always madvise; do
    use_kernel "$(test_artifact peers_kernel)"
    use_firecracker
    HOST_HUGE_PAGES=$pages run_bench "idle-$pages" boot --runs 1 --device disk --device tap=idle --device vsock
done
for pages in always madvise; do
    report "Monitor's private memory, transparent huge pages: $pages" \
        "$(figure "idle-$pages" thimble profile.memory.private_kib)" "KiB (target: at most 1024)"
    report_ratio "  / Firecracker's" "idle-$pages" firecracker profile.memory.private_kib "at most 0.33"
done
in_virtual_time measure
