#!/bin/bash
# The monitor holds nothing of tracing, and device code calls nothing that a replay would let through.
# Usage: check_symbols.sh NM MONITOR TRACING-MONITOR WRAP-OPTIONS OBJECTS, the last two as CMake lists.
set -euo pipefail
nm=$1 monitor=$2 tracing_monitor=$3
IFS=';' read -ra objects <<<"$5"

# What makes no system call; and what only gives the process memory or descriptors of its own.
pure='^(__(assert_fail|errno_location|stack_chk_.*|u?(div|mod)ti3|aarch64_.*|(mem|str|snprintf).*_chk)'
pure+='|_GLOBAL_OFFSET_TABLE_|__tls_get_addr|__io_uring_get_cqe'
pure+='|mem.*|str.*|snprintf|inet_(ntop|pton)|pthread_mutex_.*|calloc|free|freeifaddrs'
pure+='|error_.*|state_.*|guest_memory_.*|observe_.*|parse_number|unix_address|futex_wake_all'
pure+='|mmap|munmap|madvise|eventfd|epoll_create1|socketpair|sendmsg|recvmsg)$'
# What only the wrapped engine_init() calls.
ring_set_up='^io_uring_(queue_init.*|register_.*|enable_rings)$'
# What only a device's rest() calls, which neither a recording nor a replay does.
resting='^io_uring_enter2$'
# What only follows a clock_gettime() that fails, as the wrapped one never does.
coarse_clock='^clock_getres$'

symbols() {
    "$nm" --format=just-symbols "$@" | sort -u
}

fail() {
    echo "$*" >&2
    exit 1
}

tracing_marks() {
    symbols "$1" | grep -E '^(tape|observe_|recorder_|trace_file_|record_kinds|writer_|__wrap_[^_])' || true
    grep -aoE 'THMBLTRC|trace-limit' "$1" || true
}

marks=$(tracing_marks "$tracing_monitor")
for mark in tape_exchange observe_fetch __wrap_readv trace-limit; do
    grep -qx "$mark" <<<"$marks" || fail "this test cannot see $mark even in $tracing_monitor"
done
marks=$(tracing_marks "$monitor")
[[ -z $marks ]] || fail "$monitor holds code for tracing: $marks"

# Nothing but the wrapped disk_open() and disk_close() leads into disk.c.
mapfile -t reached < <(printf '%s\n' "${objects[@]}" | grep -v '/disk\.c\.o$')
needed=$(comm -23 <(symbols --undefined-only "${reached[@]}") <(symbols --defined-only "${reached[@]}"))
grep -qx epoll_pwait <<<"$needed" || fail "this test cannot see the device code's calls"
open=$(grep -vE -e "$pure" -e "$ring_set_up" -e "$resting" -e "$coarse_clock" <<<"$needed" |
    grep -vxFf <(grep -oP 'wrap=\K\w+' <<<"$4") || true)
[[ -z $open ]] || fail "device code calls what no trace would record; wrap it in tools/trace/host_calls.c: $open"
