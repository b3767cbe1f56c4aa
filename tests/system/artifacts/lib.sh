# Shared by the scripts beside it. Each prints the path of one cached file that tests need.
# shellcheck shell=bash
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../../scripts/lib.sh"
source "$ROOT/scripts/debian.sh"

# artifact FILE [INPUT...]: prints the path of the cached FILE, which the calling script's function
# `make_artifact PATH` writes. It is made anew when that script or an INPUT file has changed.
artifact() {
    local file=$1 key entry
    shift
    key=$(cat "$0" "$@" | digest)
    entry=$(cached "test-$file$ARCH_SUFFIX" "$key" make_artifact_in "$file")
    echo "$entry/$file"
}

make_artifact_in() {
    say "making $1 for the tests"
    make_artifact "$2/$1"
}

# The tests' tool for guests, and its sources to name as inputs.
# shellcheck disable=SC2034
readonly probe=$THIMBLE_BUILD_DIR/tests/system/probe probe_sources=("$ROOT"/tests/system/guest/*)

# install_probe DIR
install_probe() {
    "${CROSS}strip" -o "$1/probe" "$probe"
}

# bootstrap_debian TAR PACKAGE...: a minimal root of this machine's Debian release.
bootstrap_debian() {
    if [[ -n $CROSS ]]; then
        unpack_debian_root "$@"
    else
        debian_sources | mmdebstrap --variant=apt --format=tar --include="${*:2}" \
            --dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*' "$(debian_codename)" "$1" -
    fi
}

# unpack_debian_root TAR PACKAGE...: the like for another architecture, whose programs cannot run here.
unpack_debian_root() {
    local tar=$1 tree=$1.tree
    shift
    unpack_debian "$tree" base-files base-passwd bash coreutils dash findutils grep libc-bin mawk sed \
        util-linux "$@"
    cp "$tree/usr/share/base-passwd/passwd.master" "$tree/etc/passwd"
    cp "$tree/usr/share/base-passwd/group.master" "$tree/etc/group"
    mkdir -p "$tree"/{mnt,usr/local/bin}
    chmod 1777 "$tree/tmp"
    rm -rf "$tree"/usr/share/{doc,info,locale,man}
    tar --create --owner 0 --group 0 --file "$tar" --directory "$tree" .
    rm -rf "$tree"
}

# unpack_small_root DIR PACKAGE...: those packages, with BusyBox for the shell and the usual tools.
unpack_small_root() {
    local tree=$1 applet
    shift
    unpack_debian "$tree" base-passwd busybox-static "$@"
    cp "$tree/usr/share/base-passwd/passwd.master" "$tree/etc/passwd"
    cp "$tree/usr/share/base-passwd/group.master" "$tree/etc/group"
    rm -rf "$tree"/usr/{include,bin/{awk,cc,perl*},lib/*/{*.a,gconv,perl*,libperl*,libdb-*}} \
        "$tree"/usr/share/{doc,info,lintian,locale,man,perl*}
    for applet in $(busybox --list); do
        [[ -e $tree/usr/bin/$applet ]] || ln -sf busybox "$tree/usr/bin/$applet"
    done
    mkdir -p "$tree"/{root,tmp,usr/local/bin}
    chmod 1777 "$tree/tmp"
}

# pack_layer TREE DIR: turns TREE into DIR/layer, and its digests as stored and as expanded.
pack_layer() {
    mkdir "$2"
    tar --create --owner 0 --group 0 --file "$2/tar" --directory "$1" .
    zstd -q -6 "$2/tar" -o "$2/layer"
    sha256sum "$2/layer" "$2/tar" | cut -d ' ' -f 1 >"$2/digests"
    rm -rf "$1" "$2/tar"
}

# unpack_beside DIR PACKAGE...: those packages, and what else they need that this machine lacks. They are
# not installed, since they would start services and displace a developer's own.
unpack_beside() {
    local tree=$1 apt=$1.apt
    shift
    private_apt_update "$apt"
    private_apt "$apt" apt-get install --download-only --reinstall --no-install-recommends --yes "$@"
    unpack_downloads "$apt" "$tree"
}

# conda_packages DIR NAME=VERSION...: an environment with those packages of conda-forge.
conda_packages() {
    command -v micromamba >/dev/null || die "this needs micromamba, to get ${*:2} from conda-forge; install it"
    micromamba create --quiet --yes --no-rc --always-copy --override-channels --channel conda-forge --prefix "$@"
}

# use_conda_go DIR: a Go that is newer than Debian's, with all its files in DIR.
use_conda_go() {
    conda_packages "$1" go-nocgo=1.26.3
    unset GOROOT
    export PATH=$1/bin:$PATH GOPATH=$1/modules GOCACHE=$1/cache GOFLAGS='-mod=mod -modcacherw' CGO_ENABLED=0
}
