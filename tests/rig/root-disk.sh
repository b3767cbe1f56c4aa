#!/bin/bash
# Makes the Intel rig's disk: BusyBox, bash, the build's programs, and each PATH with the libraries that
# it loads, all at their usual paths. Usage: root-disk.sh DISK [PATH...]
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"
source "$ROOT/scripts/libraries.sh"

readonly disk=$1 tree=$1.tree build=${THIMBLE_BUILD_DIR:-$BUILD_DIR}
shift
busybox_tree "$tree"
mkdir -p "$tree"/{etc,root,run,scratch,var/tmp} "$tree$PWD"
chmod 1777 "$tree"/{tmp,scratch,var/tmp}
echo root:x:0:0::/root:/bin/sh >"$tree/etc/passwd"
echo root:x:0: >"$tree/etc/group"

built=()
for path in "$build"/{bin/*,libexec/thimble/*,share/thimble,tests/system/probe}; do
    [[ ! -e $path ]] || built+=("$path")
done
copy_with_libraries "$tree" /bin/bash "${built[@]}"
for path; do
    if [[ -d $path ]]; then
        mkdir -p "$tree$path"
        cp --archive --no-preserve=ownership --remove-destination "$path/." "$tree$path"
    else
        copy_with_libraries "$tree" "$path"
    fi
done
mkfs.ext4 -q -O ^has_journal,^resize_inode,^metadata_csum,uninit_bg -E nodiscard,lazy_itable_init=1 \
    -d "$tree" "$disk" 16G >/dev/null
