#!/bin/bash
# make-notices.sh DIR COMPILER: the licences of others' code that is inside Thimble's files, from the
# Debian packages that it was built with, and where to get that code's source.
set -euo pipefail
directory=$1
libgcc=$(dpkg-query --search "$(realpath "$("$2" -print-libgcc-file-name)")" | cut -d : -f 1)

bundled=(
    "linux-source-6.12  share/thimble/vmlinux, unchanged, configured as in vmlinux.config"
    "busybox-static     share/thimble/busybox.img"
    "musl-dev           share/thimble/init.cpio, share/thimble/bench.cpio"
    "libc6-dev          thimble, thimble-keeper, thimble-vmm"
    "$libgcc            every program"
    "libjansson-dev     thimble, thimble-keeper, thimble-vmm"
    "libfdt-dev         thimble-vmm"
    "liburing-dev       thimble-vmm"
)
[[ $(uname -m) != aarch64 ]] || bundled+=("zlib1g-dev thimble-vmm")

field() {
    dpkg-query --show --showformat "\${$2}\n" "$1" | sed -n 1p
}

rm -rf "$directory"
mkdir -p "$directory/licenses"
exec >"$directory/copyright"
cat <<'END'
Thimble's files contain the software below, each part under its own licence.
The notices are in licenses/, and the texts that they cite in licenses/common/.

To get a part's source, run `apt-get source NAME=VERSION` on Debian; older
versions stay at snapshot.debian.org. Whoever passes these files on must also
pass on, or offer, the source of the parts under the GPL, and for the parts
under the LGPL the means to link the programs again: Thimble's own source.
END
for part in "${bundled[@]}"; do
    read -r package files <<<"$part"
    source=$(field "$package" source:Package)=$(field "$package" source:Version)
    others=$(field "$package" Built-Using)
    printf '\nSource: %s\nIn:     %s\nNotice: licenses/%s\n' "$source" "$files" "${source%%=*}"
    [[ -z $others ]] || echo "With:   $others"
    notice=/usr/share/doc/$package/copyright
    [[ -f $notice ]] || {
        echo "$notice is missing: install $package again, with its documentation" >&2
        exit 1
    }
    install -m 644 "$notice" "$directory/licenses/${source%%=*}"
done
install -D -m 644 -t "$directory/licenses/common" /usr/share/common-licenses/{BSD,GPL-2,GPL-3,LGPL-2.1}
