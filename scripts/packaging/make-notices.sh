#!/bin/bash
# make-notices.sh DIR LINK-MAP...: the licences of others' code that is inside Thimble's files, from the
# Debian packages that it was built with, and where to get that code's source. The linker's maps tell
# which libraries are in which program.
set -euo pipefail
shopt -s inherit_errexit
directory=$1
shift

declare -A files_with=(
    [linux-source-6.12]="share/thimble/vmlinux and vmlinux-full, unchanged, configured as in the .config beside each"
    [busybox-static]=share/thimble/busybox.img
    [musl-dev]="share/thimble/init.cpio, share/thimble/bench.cpio, share/thimble/pod.img"
)

# Debian 12's llhttp is compiled with Thimble, so no map names it.
[[ ! -d /usr/share/llhttp ]] || files_with[node-llhttp]=thimble-egress

# The system's archives of which a map names a member.
libraries_in() {
    sed -nE 's|^(/[^( ]*\.a)\(.*|\1|p' "$1" | sort -u | xargs -r realpath | grep '^/usr/lib/'
}

field() {
    dpkg-query --show --showformat "\${$2}\n" "$1" | sed -n 1p
}

owners=$(for map; do libraries_in "$map"; done | sort -u | xargs dpkg-query --search)
for map; do
    packages=$(grep -Ff <(libraries_in "$map") <<<"$owners" | cut -d : -f 1 | sort -u)
    for package in $packages; do
        files_with[$package]+=${files_with[$package]:+, }$(basename "$map" .map)
    done
done

# Debian 12 lists some libraries under /lib, and others under /usr/lib.
mapfile -t crun_libraries < <(ldd /usr/bin/crun | sed -nE 's|.*=> (/usr)?(/[^ ]*) .*|*\2|p')
for package in crun $(dpkg-query --search "${crun_libraries[@]}" | sed 's/:.*//; s/^libc6$/libc6-dev/' | sort -u); do
    files_with[$package]+=${files_with[$package]:+, }share/thimble/pod.img
done

rm -rf "$directory"
mkdir -p "$directory/licenses"
exec >"$directory/copyright"
cat <<'END'
Thimble's files contain the software below, each part under its own licence.
The notices are in licenses/, and the texts that they cite in licenses/common/.

The complete source of these parts is offered beside each release, in the same
place and at no charge, as thimble-VERSION-ARCH-sources.tar. That file also
holds Thimble's own source, with the scripts that configure the kernel and that
link the programs again with a changed library. `./dev release --sources` makes
it. A part's source is also `apt-get source NAME=VERSION` on Debian, and older
versions stay at snapshot.debian.org.

Some parts are under the GPL or the LGPL. Whoever passes these files on must
also pass on, or offer, that source.
END
for package in $(printf '%s\n' "${!files_with[@]}" | sort); do
    source=$(field "$package" source:Package)=$(field "$package" source:Version)
    others=$(field "$package" Built-Using)
    printf '\nSource: %s\nIn:     %s\nNotice: licenses/%s\n' "$source" "${files_with[$package]}" "${source%%=*}"
    [[ -z $others ]] || echo "With:   $others"
    notice=/usr/share/doc/$package/copyright
    [[ -f $notice ]] || {
        echo "$notice is missing: install $package again, with its documentation" >&2
        exit 1
    }
    install -m 644 "$notice" "$directory/licenses/${source%%=*}"
done
install -D -m 644 -t "$directory/licenses/common" /usr/share/common-licenses/*
