#!/bin/bash
# The files of Debian's Docker, Podman, CNI plug-ins and etcd.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    local client=()
    [[ $(debian_codename) == bookworm ]] || client=(docker-cli)
    unpack_beside "$1" docker.io "${client[@]}" podman conmon containernetworking-plugins iptables etcd-server
}

artifact engines
