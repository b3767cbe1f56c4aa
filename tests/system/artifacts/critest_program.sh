#!/bin/bash
# critest, the conformance suite of cri-tools, unmodified.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

readonly module=sigs.k8s.io/cri-tools@v1.34.0

# It is a test binary, which `go install` cannot make.
make_artifact() {
    local work=$1.work
    use_conda_go "$work"
    go mod download "$module"
    go -C "$GOPATH/pkg/mod/$module" test -c -vet=off -ldflags '-s -w' -o "$1" ./cmd/critest
    rm -rf "$work"
}

artifact critest
