#!/bin/bash
# Checks that includes point one way, and that shared code knows no architecture.
# Usage: check-layers.sh FILE...    with paths from the root of the checkout
set -euo pipefail

# What each folder may include beside its own. One that is not here, such as tests/, may include all.
declare -rA may_include=(
    [base]=''
    [virtio]='base/'
    [devices]='base/ virtio/'
    [boot]='base/'
    [jail]='base/'
    [vmm]='base/ virtio/ devices/ boot/ jail/'
    [protocol]='base/'
    [guest]='base/ protocol/'
    [host]='base/ jail/ protocol/'
    [tools]='base/ virtio/ devices/ boot/ jail/ vmm/ protocol/ guest/ host/'
    [sdk]=''
    [docs/examples]='host/include/'
)
readonly architectures='x86_64|arm64'
readonly architecture_macros='__(x86_64|amd64|i386|aarch64|arm)__'

status=0
# refuse COMPLAINT PATTERN FILE...: no line of those files may match.
refuse() {
    if (($# > 2)) && grep -HnP "${@:2}"; then
        echo "check-layers: $1"
        status=1
    fi
}

for folder in "${!may_include[@]}"; do
    files=() shared=()
    for file; do
        [[ $file == "$folder"/* ]] || continue
        files+=("$file")
        [[ $file =~ $architectures ]] || shared+=("$file")
    done
    allowed="$folder/ ${may_include[$folder]}"
    allowed=${allowed% }
    refuse "$folder/ may include only $allowed, by paths from the root" \
        "^#\\s*include \"((?!${allowed// /|})|.*\\.\\./)" "${files[@]}"
    refuse "that belongs in an architecture's own file" \
        "$architecture_macros|^#\\s*include \".*($architectures)" "${shared[@]}"
    case $folder in virtio | devices | boot)
        refuse "$folder/ must run without KVM" '^#\s*include <(linux|asm)/kvm' "${files[@]}" ;;
    esac
done
exit "$status"
