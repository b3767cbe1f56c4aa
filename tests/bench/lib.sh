# What the benchmarks share. Each sources this, names its files, and calls in_virtual_time.
# shellcheck shell=bash
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib.sh"
source "$ROOT/scripts/debian.sh"
source "$ROOT/scripts/libraries.sh"

export BUILD=$BUILD_DIR
export VMM=$BUILD/bin/thimble-vmm KERNEL=$BUILD/share/thimble/vmlinux
RESULTS=$BUILD/bench

# test_artifact NAME: the path of one of the system tests' cached files.
test_artifact() {
    THIMBLE_BUILD_DIR=$BUILD "$ROOT/tests/system/artifacts/$1.sh"
}

make_bench_root() {
    local root=$1
    shift
    busybox_tree "$root"
    copy_with_libraries "$root" "$(sysroot)/bin/bash" "$BUILD"/{bin,share} "$BUILD"/libexec/thimble/* "$@"
    cp "$BUILD/tests/bench/stopwatch" "$BUILD/tests/system/probe" "$root/bin/"
}

# Runs in the rig. Any wait for the host's files would make the clock leap, so it leaves them behind.
enter_bench_root() {
    mount -t tmpfs -o size=75% bench /mnt
    cp -a "$1/." /mnt
    cd /mnt
    mount --rbind /dev dev
    mount --rbind /proc proc
    mount --rbind /sys sys
    mount -t debugfs debug sys/kernel/debug
    echo "${HOST_HUGE_PAGES:-always}" >sys/kernel/mm/transparent_hugepage/enabled
    pivot_root . mnt
    export PATH=$BUILD/bin:/bin HOME=/tmp
    unset LANG LC_ALL TMPDIR "${!XDG_@}"
    exec /bin/bash -euo pipefail -O inherit_errexit -c "umount -l /mnt; cd /tmp; $2"
}

# in_virtual_time FUNCTION [FILE...]: calls FUNCTION in the rig's virtual time. It has this shell's
# functions and exported variables, and a root in memory that holds bash, BusyBox, the built programs,
# stopwatch, probe, and each FILE (with its libraries) at its usual path. RIG_FLAG replaces --icount.
in_virtual_time() (
    root=$(mktemp -d)
    trap 'rm -rf "$root"' EXIT
    make_bench_root "$root" "${@:2}"
    mapfile -t functions < <(compgen -A function)
    export -f "${functions[@]}"
    "$ROOT/tests/rig/enter.sh" "${RIG_FLAG:---icount}" -- unshare --mount bash -ec 'enter_bench_root "$@"' - "$root" "$1"
)

# In virtual time, a busy guest of any monitor sometimes takes an interrupt while it has them masked,
# and spins on a lock for ever. It then neither halts nor takes its timer's ticks.
# kill_when_stuck PID [SECONDS]: after so long of that, leaves the file run/stuck, and kills that process.
kill_when_stuck() {
    local stats=/sys/kernel/debug/kvm before='' taken halts halted
    mkfifo run/never
    while read -r taken <$stats/irq_injections && read -r halts <$stats/halt_exits &&
        read -r halted <$stats/blocking && [[ $taken/$halts/$halted != "$before/0" ]]; do
        before=$taken/$halts
        read -r -t "${2:-0.02}" <>run/never || true
    done
    touch run/stuck
    kill -KILL "$1"
}

# private_kib PID...: the anonymous memory and the page tables of those processes.
private_kib() {
    local pid
    for pid; do cat "/proc/$pid/status"; done |
        awk '$1 == "RssAnon:" || $1 == "VmPTE:" { sum += $2 } END { print sum }'
}

# pid_of KIND: that of the one guest's "monitor" or "keeper".
pid_of() {
    thimble ls --json | sed "s/.*\"$1_pid\": \([0-9]*\).*/\1/"
}

# report LABEL VALUE UNIT: one figure.
report() {
    printf '%-58s %10s %s\n' "$@"
}

# ratio A B [DIGITS]
ratio() {
    awk -v a="$1" -v b="$2" "BEGIN { printf \"%.${3:-2}f\\n\", a / b }"
}

# For run_bench: the flags that name the kernel and the peers, the files that they need, and a
# command for the rig to run first. Peers take part only on x86-64.
BENCH_FLAGS=() BENCH_FILES=() BENCH_PRELUDE=:

use_kernel() {
    BENCH_FLAGS+=(--kernel "$1")
    BENCH_FILES+=("$1" "${1%/*}/System.map")
}

# use_qemu COMMAND: the QEMU that tests/rig/qemu.sh has printed, as Debian builds it for microvm alone.
use_qemu() {
    local usr=${1%/*}/usr
    [[ $ARCH == x86_64 ]] || return 0
    [[ ${BENCH_FILES[*]} != *"$usr"* ]] || return 0
    BENCH_FLAGS+=(--peer "qemu=$usr/bin/qemu-system-x86_64-microvm")
    BENCH_FILES+=("$usr/bin/qemu-system-x86_64-microvm" "$usr/share/qemu/qboot.rom")
    export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$usr/lib/x86_64-linux-gnu
}

# use_peer PEER VARIABLE TITLE: the program that this variable names, if it is set.
use_peer() {
    local program=${!2:-}
    [[ $ARCH == x86_64 ]] || return 0
    if [[ -z $program ]]; then
        say "$3 is left out; set $2 to the absolute path of its program"
        return
    fi
    [[ $program == /* && -x $program ]] || die "$2 is no absolute path of a program"
    BENCH_FLAGS+=(--peer "$1=$program")
    BENCH_FILES+=("$program")
}

use_firecracker() {
    use_peer firecracker FIRECRACKER Firecracker
}

# After use_firecracker: the same program under its jailer.
use_jailer() {
    [[ -z ${FIRECRACKER:-} ]] || use_peer jailer JAILER "Firecracker's jailer"
}

use_rootfs() {
    BENCH_FLAGS+=(--rootfs "$1")
    BENCH_FILES+=("$1")
}

make_ext4_tools() {
    copy_debian_modules "$1/modules" brd
}

# Runs in the rig: an ext4 over a device that never waits becomes $TMPDIR.
mount_ext4() {
    insmod "$1"/modules/*brd* rd_size=$((1024 * 1024))
    "$2" -q -E nodiscard,lazy_itable_init=0 /dev/ram0
    mount -t ext4 -o noatime /dev/ram0 /mnt
    export TMPDIR=/mnt
}

# Snapshots, templates and disks lie on ext4, and not on tmpfs.
use_ext4() {
    local tools mkfs
    tools=$(cached "bench-ext4$ARCH_SUFFIX" "$(debian_kernel | digest)" make_ext4_tools)
    mkfs=$(sysroot)/sbin/mkfs.ext4
    BENCH_FILES+=("$tools/modules" "$mkfs")
    BENCH_PRELUDE="mount_ext4 ${tools@Q} ${mkfs@Q}"
}

# keep_result NAME JSON: prints the table, and leaves NAME.json and NAME.svg in $RESULTS.
keep_result() {
    local result=$RESULTS/$1
    mkdir -p "$RESULTS"
    emulated "$BUILD/libexec/thimble/thimble-bench" show <(echo "$2") --output "$result.json" --svg "$result.svg"
    echo
    BENCH_FLAGS=() BENCH_FILES=() BENCH_PRELUDE=:
}

# run_bench NAME ACTION ARGUMENT...: `thimble bench` in virtual time, with what the use_ functions have
# named since the last call, and then keep_result. RUNS replaces the number of runs.
# The timeout is short, as the emulator is slow to get through virtual time while a guest spins.
# In virtual time, about one guest in a hundred sticks on a spin lock; see docs/performance.md.
run_bench() {
    local json attempt=1
    local command=(thimble bench "$2" --timeout 3s "${@:3}" "${BENCH_FLAGS[@]}" --jail strict --json)
    [[ -z ${RUNS:-} ]] || command+=(--runs "$RUNS")
    until json=$(in_virtual_time "$BENCH_PRELUDE; ${command[*]@Q}" "${BENCH_FILES[@]}" </dev/null); do
        ((attempt++ < 5)) || die "the benchmark $1 failed five times"
        say "the benchmark $1 failed, perhaps because a guest stuck in the emulator; starting it again"
    done
    keep_result "$1" "$json"
}

# figure NAME MONITOR PATH [KEY=VALUE...]: the number at a path such as ready.median_ms, in a result
# of run_bench. It is the least among that monitor's cases with those values, or nothing.
figure() {
    python3 "$ROOT/tests/bench/figure.py" "$RESULTS/$1.json" "${@:2}"
}

# report_ratio LABEL NAME PEER PATH TARGET: Thimble's figure over the peer's, if that took part.
report_ratio() {
    local theirs
    theirs=$(figure "$2" "$3" "$4")
    [[ -z $theirs ]] || report "$1" "$(ratio "$(figure "$2" thimble "$4")" "$theirs")" "(target: $5)"
}

# start_ms NAME START [KEY=VALUE...]: the median of a case of `thimble bench run` or `workload`.
start_ms() {
    figure "$1" thimble ready.median_ms "start=$2" "${@:3}"
}
