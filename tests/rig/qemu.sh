#!/bin/bash
# Prints the path of a command that runs QEMU 10, unpacked into the cache. Debian 12's own QEMU is
# slower and breaks XSAVE in nested guests, so there it comes from the backports.
# It emulates ARCH. With --stock, it is the release's own QEMU in any case.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"
source "$ROOT/scripts/debian.sh"

fetch_qemu() {
    local apt=$1/apt
    say "fetching QEMU"
    use_arch "$HOST_ARCH"
    private_apt_update "$apt" "$backports"
    # This also downloads the libraries that the machine lacks.
    private_apt "$apt" apt-get install --download-only --reinstall --no-install-recommends --yes \
        qemu-system-{"$family",common,data}"${backports:+/$backports}" seabios \
        ${backports:+--target-release "$backports"}
    unpack_downloads "$apt" "$1"
    sed "s/HOST/$(uname -m)/g; s/TARGET/$target/" >"$1/qemu" <<'END'
#!/bin/sh
usr=${0%/*}/usr
export LD_LIBRARY_PATH="$usr/lib/HOST-linux-gnu:$usr/../lib/HOST-linux-gnu"
export QEMU_MODULE_DIR="$usr/lib/HOST-linux-gnu/qemu"
exec "$usr/bin/qemu-system-TARGET" -L "$usr/share/qemu" -L "$usr/share/seabios" "$@"
END
    chmod +x "$1/qemu"
}

family=x86 target=x86_64 backports=
[[ $ARCH == x86_64 ]] || family=arm target=aarch64
[[ $(debian_codename) != bookworm || ${1:-} == --stock ]] || backports=bookworm-backports
qemu=$(cached "qemu$ARCH_SUFFIX" "${backports:-$(debian_codename)-stock}" fetch_qemu)
echo "$qemu/qemu"
