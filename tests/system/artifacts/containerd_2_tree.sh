#!/bin/bash
# The files of containerd 2, which Kubernetes wants and Debian lacks.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

readonly module=github.com/containerd/containerd/v2 version=v2.2.10

make_artifact() {
    local work=$1.work
    use_conda_go "$work"
    mkdir -p "$work/user" "$1/usr/bin"
    cd "$work/user"
    go mod init user
    go get "$module@$version"
    go build -ldflags '-s -w' -tags no_btrfs,no_devmapper,no_zfs -o "$1/usr/bin/" "$module"/cmd/containerd{,-shim-runc-v2}
    rm -rf "$work"
}

artifact containerd-2
