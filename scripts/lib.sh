# Shared by the development scripts, which source it. Progress goes to stderr, results to stdout.
# shellcheck shell=bash

set -euo pipefail
shopt -s inherit_errexit

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${THIMBLE_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/thimble-dev}
PATH=$PATH:/usr/sbin:/sbin
export ROOT

say() {
    printf 'dev: %s\n' "$*" >&2
}

die() {
    say "$@"
    exit 1
}

# use_arch ARCH: builds for ARCH and runs on it, from here on and in the scripts that this one calls.
# ARCH_SUFFIX keeps cache entries apart. CROSS starts the names of another machine's compiler and binutils.
# shellcheck disable=SC2034 # the scripts that source this one use them
use_arch() {
    [[ $1 == arm64 || $1 == "$HOST_ARCH" ]] || die "--arch takes arm64 or this machine's own, $HOST_ARCH"
    export THIMBLE_ARCH=$1
    ARCH=$1 ARCH_SUFFIX='' CROSS='' BUILD_DIR=$ROOT/build
    [[ $ARCH == x86_64 ]] || ARCH_SUFFIX=-$ARCH
    [[ $ARCH == "$HOST_ARCH" ]] || CROSS=aarch64-linux-gnu- BUILD_DIR=$ROOT/build-$ARCH
}

HOST_ARCH=$(uname -m | sed s/aarch64/arm64/)
use_arch "${THIMBLE_ARCH:-$HOST_ARCH}"

# take_arch ARGUMENT...: follows --arch ARCH before any --, and leaves the other arguments in ARGUMENTS.
take_arch() {
    ARGUMENTS=()
    while (($#)) && [[ $1 != -- ]]; do
        if [[ $1 == --arch ]]; then
            use_arch "${2:-}"
            shift
        else
            ARGUMENTS+=("$1")
        fi
        shift
    done
    ARGUMENTS+=("$@")
}

debian_codename() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}

# packages_in FILE: the names in a list like packages.txt that apply to this machine.
packages_in() {
    sed -nE "s/^([a-z]\S*)( \[($HOST_ARCH|$(debian_codename))\])?$/\1/p" "$ROOT/scripts/$1"
}

# Prints the directory that holds ARCH's programs and libraries: nothing for this machine's own.
sysroot() {
    [[ -z $CROSS ]] || "$ROOT/scripts/sysroot.sh"
}

# emulated PROGRAM ARGUMENT...: runs one of ARCH's programs on this machine. It cannot start another.
emulated() {
    ${CROSS:+qemu-aarch64 -L "$(sysroot)"} "$@"
}

# A short hash of stdin, to name a cache entry by what went into it.
digest() {
    sha256sum | cut -c1-16
}

# lock NAME: holds a lock in the cache, which checkouts share, until this shell or subshell ends.
lock() {
    local fd
    mkdir -p "$CACHE/locks"
    exec {fd}>"$CACHE/locks/$1"
    flock --nonblock "$fd" && return
    say "waiting for another process that is preparing $1"
    flock "$fd"
}

# cached NAME KEY COMMAND...: prints the directory of a cache entry. If there is none yet, COMMAND
# gets an empty directory as its last argument, to fill. An entry appears whole or not at all.
# Bash ignores failures anywhere below an `if`, `||` or `&&`, so it makes no entry from there.
cached() {
    local name=$1 entry=$CACHE/$1-$2
    shift 2
    [[ -d $entry ]] || (
        lock "$name"
        [[ -d $entry ]] && exit
        mapfile -t ignored < <(false; echo failure)
        ((${#ignored[@]} == 0)) || die "$name is prepared inside a condition; call cached before it"
        rm -rf "$entry.partial"
        mkdir "$entry.partial"
        "$@" "$entry.partial" >&2
        mv "$entry.partial" "$entry"
    )
    [[ -d $entry ]] && echo "$entry"
}

# python_tools NAME==VERSION...: prints the directory of a virtual environment with those packages.
python_tools() {
    cached "${1%%=*}" "$(echo "$@" "$(/usr/bin/python3 --version)" | digest)" install_python_tools "$@"
}

# The Python package's build tool, as NAME==VERSION.
pinned_hatchling() {
    grep -o 'hatchling==[0-9.]*' "$ROOT/sdk/python/pyproject.toml"
}

install_python_tools() {
    say "installing ${*:1:$#-1}"
    /usr/bin/python3 -m venv "${!#}"
    "${!#}/bin/python" -m pip install --quiet "${@:1:$#-1}" ||
        die "pip could not fetch them; check its index and certificates (PIP_INDEX_URL, PIP_CERT)"
}

# Makes sdk/node/node_modules a link to the packages that the lock file beside it names.
link_node_tools() (
    link=$ROOT/sdk/node/node_modules
    tools=$(cached node-tools "$(digest <"$ROOT/sdk/node/package-lock.json")" install_node_tools)
    lock node-link
    [[ -L $link ]] || rm -rf "$link"
    [[ $link -ef $tools/node_modules ]] || ln -sfn "$tools/node_modules" "$link"
)

install_node_tools() {
    say "installing TypeScript, ESLint and Node's headers"
    cp "$ROOT"/sdk/node/package{,-lock}.json "$1"
    (cd "$1" && npm ci --include dev --ignore-scripts --no-audit --no-fund --loglevel error) ||
        die "npm could not fetch them; check its registry and certificates (npm config get registry, NODE_EXTRA_CA_CERTS)"
}

# busybox_tree DIR: the start of an initramfs, with Debian's static BusyBox and a link for each applet.
busybox_tree() {
    local applet
    mkdir -p "$1"/{bin,dev,proc,sys,tmp,mnt}
    for applet in $(/bin/busybox --list); do
        ln -s busybox "$1/bin/$applet"
    done
    cp --remove-destination "$(sysroot)/bin/busybox" "$1/bin/busybox"
}

# pack_initramfs DIR FILE: archives DIR, and removes it.
pack_initramfs() {
    (cd "$1" && find . | cpio --quiet --create --format newc --owner 0:0) >"$2"
    rm -rf "$1"
}

# configure_release and configure_sanitized: make BUILD_DIR and build-san/, unless they are there.
configure_release() {
    local root toolchain=(-DCMAKE_C_COMPILER=gcc)
    if [[ -n $CROSS ]]; then
        root=$(sysroot)
        mkdir -p "$BUILD_DIR"
        ln -sfn "$root" "$BUILD_DIR/sysroot"
        toolchain=(--toolchain "$ROOT/scripts/cmake/$ARCH.cmake" -DCMAKE_SYSROOT="$BUILD_DIR/sysroot")
    fi
    [[ -f $BUILD_DIR/build.ninja ]] || cmake -S "$ROOT" -B "$BUILD_DIR" -G Ninja "${toolchain[@]}" >&2
}

configure_sanitized() {
    configure_clang build-san ON
}

# configure_clang FOLDER KIND: the same for any value of THIMBLE_SANITIZE.
configure_clang() {
    [[ -f $ROOT/$1/build.ninja ]] ||
        cmake -S "$ROOT" -B "$ROOT/$1" -G Ninja -DCMAKE_C_COMPILER=clang -DTHIMBLE_SANITIZE="$2" >&2
}

# stage_guest_files BUILD-DIR: puts the default kernel and BusyBox where the programs look for them.
stage_guest_files() {
    local kernel
    kernel=$("$ROOT/guest-kernel-config/build.sh" default)
    install -D --compare --mode 644 "$kernel" "$1/share/thimble/vmlinux"
    install -D --compare --mode 644 "${kernel%/*}/config" "$1/share/thimble/vmlinux.config"
    install -D --compare --mode 644 "${kernel%/*}/System.map" "$1/share/thimble/System.map"
    install -D --compare "$(sysroot)/bin/busybox" "$1/share/thimble/busybox"
}

# stage_pod_kernel BUILD-DIR: the same for the kernel of thimble-runtime, which takes minutes more to build.
stage_pod_kernel() {
    local kernel
    kernel=$("$ROOT/guest-kernel-config/build.sh" full)
    install -D --compare --mode 644 "$kernel" "$1/share/thimble/vmlinux-full"
    install -D --compare --mode 644 "${kernel%/*}/config" "$1/share/thimble/vmlinux-full.config"
}
