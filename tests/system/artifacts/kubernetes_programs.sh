#!/bin/bash
# A folder with the programs of Kubernetes.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

readonly version=1.34.3

make_artifact() {
    conda_packages "$1.work" kubernetes-{server,node,client}="$version"
    mkdir "$1"
    mv "$1.work"/bin/{kube-apiserver,kube-controller-manager,kube-scheduler,kube-proxy,kubelet,kubectl} "$1"
    rm -rf "$1.work"
}

artifact kubernetes
