# Fetches Debian packages into the cache without installing them, and without root.
# Source it after lib.sh.
# shellcheck shell=bash

# The mirror from which this machine gets its own release.
debian_mirror() {
    local mirror
    # shellcheck disable=SC2016 # apt expands this
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $(debian_codename)" \
        'Origin: Debian' 'Component: main' | sed -n 1p)
    [[ -n $mirror ]] || die "apt knows no Debian mirror; run apt-get update"
    echo "$mirror"
}

debian_arch() {
    echo "${ARCH/x86_64/amd64}"
}

# private_apt DIR PROGRAM ARGUMENT...: runs apt-get or apt-cache for ARCH, with its lists and downloads in DIR.
private_apt() {
    local state=$1 program=$2
    shift 2
    "$program" -qq -o Dir::State::Lists="$state/lists" -o Dir::Cache="$state" \
        -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/nonexistent \
        -o APT::Architecture="$(debian_arch)" -o APT::Architectures::="$(debian_arch)" \
        -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 "$@"
}

# debian_sources [SUITE]: this machine's Debian sources as lines of sources.list, and one more suite.
debian_sources() {
    local prefix='deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]'
    # shellcheck disable=SC2016 # apt expands this
    {
        apt-get indextargets --format '$(REPO_URI) $(CODENAME)' 'Origin: Debian' 'Component: main'
        [[ -z ${1:-} ]] || echo "$(debian_mirror) $1"
    } | sort -u | sed "s|.*|$prefix & main|"
}

# private_apt_update DIR [SUITE]
private_apt_update() {
    mkdir -p "$1/lists/partial" "$1/archives/partial"
    debian_sources "${2:-}" >"$1/sources.list"
    private_apt "$1" apt-get update
}

# unpack_downloads DIR DESTINATION: unpacks what private_apt downloaded, and removes DIR.
unpack_downloads() {
    local package
    mkdir -p "$2"
    for package in "$1"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" |
            tar --extract --keep-directory-symlink --no-same-owner --directory "$2"
    done
    rm -rf "$1"
}

# unpack_debian DIR PACKAGE...: a root of those packages and all that they depend on. None of their
# programs is run, so it works for any architecture, and little is configured.
unpack_debian() {
    local root=$1 apt=$1/apt name
    shift
    private_apt_update "$apt"
    private_apt "$apt" apt-get -o Dir::State::Status=/dev/null install --download-only \
        --no-install-recommends --yes "$@"
    for name in bin lib sbin; do
        mkdir -p "$root/usr/$name"
        ln -s "usr/$name" "$root/$name"
    done
    unpack_downloads "$apt" "$root"
    ln -s mawk "$root/usr/bin/awk"
    ln -s gcc "$root/usr/bin/cc"
    # Else an emulated CPU compiles them at every start.
    /usr/bin/python3 -m compileall -qq -x '/tests?/' -s "$root" -p / "$root"/usr/lib/python3*
}

fetch_debian_kernel() {
    local series=$1 flavour=$2 apt=$3/apt suite='' package version
    shift 2
    say "fetching Debian's Linux $series for $flavour"
    [[ $series != 6.1 ]] || suite=bookworm # Debian 13 lacks it
    private_apt_update "$apt" "$suite"
    package=$(private_apt "$apt" apt-cache pkgnames "linux-image-$series." |
        grep -E "^linux-image-[0-9.]+(-[0-9]+|\+[a-z0-9+]+)?-$flavour-unsigned$" | sort -V | tail -n 1)
    (cd "$apt/archives" && private_apt "$apt" apt-get download "$package")
    unpack_downloads "$apt" "$1"
    [[ -d $1/lib ]] || ln -s usr/lib "$1/lib"
    version=$(ls "$1/lib/modules")
    depmod --basedir "$1" "$version"
    ln -s "boot/vmlinuz-$version" "$1/vmlinuz"
}

# Prints a directory that holds Debian's own kernel: vmlinuz and lib/modules. KERNEL_SERIES may be 6.1
# in place of 6.12, and KERNEL_FLAVOUR another flavour than the architecture's own, such as cloud-amd64.
debian_kernel() {
    local series=${KERNEL_SERIES:-6.12} flavour=${KERNEL_FLAVOUR:-$(debian_arch)}
    cached "debian-kernel-$series-$flavour" "$(debian_codename)" fetch_debian_kernel "$series" "$flavour"
}

# copy_debian_modules DIR MODULE...: puts those modules of Debian's kernel and all they need into DIR,
# uncompressed, and named so that a glob lists them in the order in which to load them.
copy_debian_modules() {
    local destination=$1 kernel file copy number=10
    shift
    kernel=$(debian_kernel)
    mkdir -p "$destination"
    modprobe --dirname "$kernel" --set-version "$(ls "$kernel/lib/modules")" --config /dev/null \
        --show-depends --all "$@" | sed -n 's/^insmod \(.*\.ko\(\.xz\)\?\).*/\1/p' | awk '!seen[$0]++' |
        while read -r file; do
            number=$((number + 1))
            copy=$destination/$number-$(basename "$file" .xz)
            xz --decompress --force --stdout "$file" >"$copy"
            # Checking type information and a signature takes seconds on an emulated CPU.
            "${CROSS}objcopy" --remove-section .BTF "$copy"
        done
}
