#!/bin/bash
# Debian 13's passt, with its C library. Debian 12's damages or resets TCP streams to a slow guest.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    local apt=$1.apt
    private_apt_update "$apt" trixie
    (cd "$apt/archives" && private_apt "$apt" apt-get download passt/trixie libc6/trixie)
    unpack_downloads "$apt" "$1.root"
    cat >"$1" <<'END'
#!/bin/sh
usr=$(realpath "$0").root/usr
lib=$(echo "$usr"/lib/*-linux-gnu)
exec "$lib"/ld-linux-* --library-path "$lib" "$usr/bin/passt" "$@"
END
    chmod +x "$1"
}

artifact passt
