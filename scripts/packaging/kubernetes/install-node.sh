#!/bin/sh
# install-node.sh [HOST-ROOT]: installs the Thimble that this file is in on a node, as /opt/thimble, and adds
# its runtime to containerd. The node's root is /host unless it is given. It can be run again.
set -eu
host=${1:-/host}
here=$(cd "$(dirname "$0")" && pwd)
settings=$host/etc/containerd/config.toml
begin='# Begin Thimble: its installer replaces these lines.' end='# End Thimble'

fail() {
    echo "install-node.sh: $*" >&2
    exit 1
}

has() {
    grep -qE "^[[:space:]]*$1" "$settings.new"
}

[ -e "$host/dev/kvm" ] || fail "the node has no /dev/kvm; use bare metal, or turn nested virtualization on"
[ -f "$settings" ] || fail "the node has no /etc/containerd/config.toml; write one with: containerd config default"
[ ! -d "$host/opt/thimble" ] || [ -L "$host/opt/thimble" ] || fail "/opt/thimble is a folder; move it away"

trap 'rm -f "$settings.new"' EXIT
cp -p "$settings" "$settings.new"
sed "/^$begin/,/^$end/d" "$settings" >"$settings.new"
! has '\[.*runtimes\.["'\'']?thimble["'\'']?[].]' ||
    fail "config.toml has a runtime named thimble already; remove that, or set the node up by hand"
has 'version[[:space:]]*=[[:space:]]*[2-9]' ||
    fail "config.toml is in version 1 of containerd's format; convert it, as with: containerd config dump"
plugin=io.containerd.grpc.v1.cri systemd=false
has 'version[[:space:]]*=[[:space:]]*2' || plugin=io.containerd.cri.v1.runtime
! has 'SystemdCgroup[[:space:]]*=[[:space:]]*true' || systemd=true
# Naming one runtime takes away containerd 1's built-in runc.
has '\[.*containerd\.runtimes\.' ||
    fail "config.toml names no runtime, and would lose runc; write it out with: containerd config dump"
[ -z "$(tail -c 1 "$settings.new")" ] || echo >>"$settings.new"
{
    echo "$begin"
    sed "s/io.containerd.grpc.v1.cri/$plugin/; s/^SystemdCgroup.*/SystemdCgroup = $systemd/" "$here/containerd.toml"
    echo "$end"
} >>"$settings.new"

# Running pods keep the files of the build that started them.
build=thimble-$(cd "$here/../../.." && cat bin/* libexec/thimble/* share/thimble/*.* share/thimble/vmlinux* | sha256sum | cut -c 1-12)
mkdir -p "$host/opt"
if [ ! -d "$host/opt/$build" ]; then
    rm -rf "$host/opt/$build.new"
    cp -a "$here/../../.." "$host/opt/$build.new"
    mv "$host/opt/$build.new" "$host/opt/$build"
fi
ln -sfn "$build" "$host/opt/thimble"

# The stamp comes last, so that a restart that failed is tried again.
stamp=$host/etc/containerd/.thimble-loaded
if ! cmp -s "$settings.new" "$settings" || ! cmp -s "$settings" "$stamp"; then
    [ -e "$settings.before-thimble" ] || cp -p "$settings" "$settings.before-thimble"
    mv "$settings.new" "$settings"
    nsenter -t 1 -m -- systemctl restart containerd
    cp -p "$settings" "$stamp"
fi
echo "installed /opt/$build"
