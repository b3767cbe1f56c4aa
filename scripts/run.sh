#!/bin/bash
# Builds, then runs a guest: the given command, else a shell, else (with no terminal) a demonstration.
# Usage: run.sh [OPTION...] [-- CMD...], with the options of `thimble run`.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

# shellcheck disable=SC2016 # the guest expands these
readonly demonstration='echo "Hello from Linux $(uname -r), up for $(cut -d" " -f1 /proc/uptime) s."
echo "Drivers:" $(ls -d /sys/bus/virtio/drivers/*/virtio[0-9]* | cut -d/ -f6)
free -m'

# Some cloud machines have a /dev/kvm without hardware behind it, which cannot boot Linux.
kvm_boots_linux() {
    [[ -z $CROSS && -r /dev/kvm && -w /dev/kvm ]] && { [[ $ARCH == arm64 ]] || grep -qwE 'vmx|svm' /proc/cpuinfo; }
}

take_arch "$@"
set -- "${ARGUMENTS[@]}"
command=("$BUILD_DIR/bin/thimble" run)
if (($#)); then
    command+=("$@")
elif [[ -t 0 && -t 1 ]]; then
    command+=(-i -t -- sh)
else
    command+=(-- sh -c "$demonstration")
fi

"$ROOT/dev" build
if ! kvm_boots_linux; then
    say "this machine's KVM is missing, forbidden or cannot boot Linux, so the guest runs in the rig"
    command=("$ROOT/dev" rig -- "${command[@]}")
fi
exec "${command[@]}"
