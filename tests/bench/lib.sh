# What the benchmarks share. Each sources this, names its files, and calls in_virtual_time.
# shellcheck shell=bash
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib.sh"

export BUILD=$ROOT/build
export VMM=$BUILD/bin/thimble-vmm KERNEL=$BUILD/share/thimble/vmlinux
export FIRST_LINE='init: first line' FIRST_LINE_INITRD=/first-line.cpio

# test_artifact NAME: the path of one of the system tests' cached files.
test_artifact() {
    THIMBLE_BUILD_DIR=$BUILD "$ROOT/tests/system/artifacts/$1.sh"
}

# copy_with_libraries DIR FILE...: copies files to the same paths under DIR.
copy_with_libraries() {
    local root=$1
    shift
    { printf '%s\n' "$@" && { ldd "$@" 2>/dev/null || true; } | sed -n 's|^\t[^/]*\(/.*\) (0x.*|\1|p'; } |
        sort -u | xargs -d '\n' cp --parents --dereference --recursive --remove-destination -t "$root"
}

make_bench_root() {
    local root=$1
    shift
    busybox_tree "$root"
    copy_with_libraries "$root" /bin/bash "$BUILD"/{bin,share} "$@"
    [[ ! -d $BUILD/libexec ]] || copy_with_libraries "$root" "$BUILD"/{lib,libexec}
    cp "$BUILD/tests/bench/stopwatch" "$BUILD/tests/system/probe" "$root/bin/"
    install -D --strip "$BUILD/tests/bench/first-line" "$root/initrd/init"
    pack_initramfs "$root/initrd" "$root$FIRST_LINE_INITRD"
}

# Runs in the rig. Any wait for the host's files would make the clock leap, so it leaves them behind.
enter_bench_root() {
    mount -t tmpfs -o size=75% bench /mnt
    cp -a "$1/." /mnt
    cd /mnt
    mount --rbind /dev dev
    mount --rbind /proc proc
    mount --rbind /sys sys
    pivot_root . mnt
    export PATH=$BUILD/bin:/bin HOME=/tmp
    unset LANG LC_ALL TMPDIR "${!XDG_@}"
    exec /bin/bash -euo pipefail -O inherit_errexit -c "umount -l /mnt; cd /tmp; $2"
}

# in_virtual_time FUNCTION [FILE...]: calls FUNCTION in the rig's virtual time. It has this shell's
# functions and exported variables, and a root in memory that holds bash, BusyBox, the built programs,
# stopwatch, probe, and each FILE (with its libraries) at its usual path.
in_virtual_time() (
    root=$(mktemp -d)
    trap 'rm -rf "$root"' EXIT
    make_bench_root "$root" "${@:2}"
    mapfile -t functions < <(compgen -A function)
    export -f "${functions[@]}"
    "$ROOT/tests/rig/enter.sh" --icount -- unshare --mount bash -ec 'enter_bench_root "$@"' - "$root" "$1"
)

# report LABEL VALUE UNIT: one figure.
report() {
    printf '%-58s %10s %s\n' "$@"
}

# ratio A B
ratio() {
    awk -v a="$1" -v b="$2" 'BEGIN { printf "%.2f\n", a / b }'
}

# time_command LABEL TEXT COMMAND...: reports five runs (see stopwatch.c), and sets median_ms.
time_command() {
    local label=$1 times least greatest
    shift
    times=$(stopwatch 5 "$@")
    read -r median_ms least greatest <<<"$times"
    report "$label" "$median_ms" "virtual ms ($least to $greatest)"
}

# time_bare_boot LABEL KERNEL [FLAG...]: from thimble-vmm's exec to init's first line.
time_bare_boot() {
    time_command "$1" "$FIRST_LINE" "$VMM" --jail strict --initrd "$FIRST_LINE_INITRD" --kernel "${@:2}"
}
