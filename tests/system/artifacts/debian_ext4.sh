#!/bin/bash
# debian_tar as a disk, with the probe as its init and BusyBox's ip, poweroff and reboot.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    local tar
    tar=$("$(dirname "$0")/debian_tar.sh")
    mkdir -p "$1.tree/usr/local/bin"
    install_probe "$1.tree/usr/local/bin"
    fakeroot bash -eu -s "$tar" "$(sysroot)/bin/busybox" "$1" <<'END'
cd "$3.tree"
tar --extract --file "$1"
install "$2" usr/local/bin/
ln -s /usr/local/bin/probe sbin/init
for applet in ip poweroff reboot; do
    ln -s busybox "usr/local/bin/$applet"
done
mkfs.ext4 -q -d . "$3" 1G
END
    rm -rf "$1.tree"
}

artifact debian.ext4 "$(dirname "$0")/debian_tar.sh" "${probe_sources[@]}"
