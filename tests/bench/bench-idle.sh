#!/bin/bash
# What an idle guest with four devices costs the host: the monitor's own memory, and CPU time.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

export IDLE_SECONDS=60 GUEST_KIB=131072

# own_memory_kib PID FIELD: the sum over all mappings but the guest's memory.
own_memory_kib() {
    awk -v field="$2:" -v guest="$GUEST_KIB" \
        '$1 == "Size:" { own = $2 != guest } own && $1 == field { sum += $2 } END { print sum }' \
        "/proc/$1/smaps"
}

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
    "$VMM" --jail strict --kernel "$KERNEL" --initrd "$FIRST_LINE_INITRD" --memory "${GUEST_KIB}K" \
        --disk disk --net tap=idle --vsock vsock >console </dev/null &
    pid=$!
    exec 3<console
    grep -q "$FIRST_LINE" <&3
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
    report "Monitor's private memory" "$(own_memory_kib "$pid" Anonymous)" "KiB (target: at most 1024)"
    report "The same with its program text, which monitors share" "$(own_memory_kib "$pid" Rss)" KiB
    kill "$pid"
    wait "$pid"
}

in_virtual_time measure
