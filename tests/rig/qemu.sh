#!/bin/bash
# Prints the path of a command that runs QEMU 10, unpacked into the cache. Debian 12's own QEMU is
# slower and breaks XSAVE in nested guests, so there it comes from the backports.
# With --stock, it is the release's own QEMU in any case.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"
source "$ROOT/scripts/debian.sh"

fetch_qemu() {
    local apt=$1/apt
    say "fetching QEMU"
    private_apt_update "$apt" "$backports"
    # This also downloads the libraries that the machine lacks.
    private_apt "$apt" apt-get install --download-only --reinstall --no-install-recommends --yes \
        qemu-system-{x86,common,data}"${backports:+/$backports}" seabios \
        ${backports:+--target-release "$backports"}
    unpack_downloads "$apt" "$1"
    cat >"$1/qemu" <<'END'
#!/bin/sh
usr=${0%/*}/usr
export LD_LIBRARY_PATH="$usr/lib/x86_64-linux-gnu:$usr/../lib/x86_64-linux-gnu"
export QEMU_MODULE_DIR="$usr/lib/x86_64-linux-gnu/qemu"
exec "$usr/bin/qemu-system-x86_64" -L "$usr/share/qemu" -L "$usr/share/seabios" "$@"
END
    chmod +x "$1/qemu"
}

backports=
[[ $(debian_codename) != bookworm || ${1:-} == --stock ]] || backports=bookworm-backports
qemu=$(cached qemu "${backports:-$(debian_codename)-stock}" fetch_qemu)
echo "$qemu/qemu"
