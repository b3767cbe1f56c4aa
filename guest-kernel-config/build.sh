#!/bin/bash
# Builds a guest kernel, or finds it in the cache, and prints the path of its vmlinux or Image.
# Usage: build.sh [--arch ARCH] PROFILE [SOURCE-TREE]
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../scripts/lib.sh"

take_arch "$@"
set -- "${ARGUMENTS[@]}"
readonly package=linux-source-6.12
readonly profile=${1:-} given_tree=${2:-${THIMBLE_KERNEL_SOURCE:-}}

# The profile's options, sorted, without comments. A later fragment overrides an earlier one.
requested_options() {
    local name names=("$profile" "$profile.$ARCH")
    [[ $profile == minimal ]] || names=(default "default.$ARCH" "${names[@]}")
    for name in "${names[@]}"; do
        [[ ! -f $ROOT/guest-kernel-config/$name.config ]] || cat "$ROOT/guest-kernel-config/$name.config"
    done | sed -E 's/^# (CONFIG_\w+) is not set$/\1=n/' |
        awk -F= '/^CONFIG_/ { option[$1] = $0 } END { for (name in option) print option[name] }' |
        LC_ALL=C sort
}

# settings KIND: what the architecture's file of that kind holds, if it has one, without comments.
settings() {
    local file=$ROOT/guest-kernel-config/$ARCH.$1
    [[ ! -f $file ]] || sed '/^#/d; /^$/d' "$file"
}

source_version() {
    if [[ -n $given_tree ]]; then
        [[ -f $given_tree/Kbuild ]] || die "$given_tree is not a Linux source tree"
        (cd "$given_tree" && pwd -P && find . -name .git -prune -o -type f -printf '%p %s %T@\n' | LC_ALL=C sort)
    else
        dpkg-query --show --showformat '${Version}\n' "$package"
    fi
}

unpack_source() {
    say "unpacking $package"
    tar --extract --use-compress-program 'xz -T0' --strip-components 1 --no-same-owner \
        --file "/usr/src/$package.tar.xz" --directory "$1"
}

kbuild() {
    local variables
    mapfile -t variables < <(settings make)
    KBUILD_BUILD_USER=thimble KBUILD_BUILD_HOST=thimble KBUILD_BUILD_VERSION=1 \
        make -C "$tree" O="$objects" ARCH="$ARCH" CROSS_COMPILE="$CROSS" -j "$(nproc)" \
        KBUILD_KCONFIG="$objects/Kconfig.all" "${variables[@]}" "$@"
}

configure() {
    { cat "$tree/Kconfig" && settings Kconfig; } >"$objects/Kconfig.all"
    kbuild --silent tinyconfig >/dev/null
    requested_options | sed -E 's/^(\w+)=n$/# \1 is not set/' >"$objects/requested.config"
    (cd "$objects" && "$tree/scripts/kconfig/merge_config.sh" -m .config requested.config >/dev/null)
    kbuild --silent olddefconfig
}

# Kconfig silently drops an option whose dependencies are not met.
check_options_survived() {
    local option lost=()
    while read -r option; do
        if [[ $option == *=n ]]; then
            ! grep -q "^${option%n}" "$objects/.config" || lost+=("$option")
        else
            grep -qxF "$option" "$objects/.config" || lost+=("$option")
        fi
    done < <(requested_options)
    ((${#lost[@]} == 0)) || die "these options did not survive; check what they depend on: ${lost[*]}"
}

show_progress() {
    local step file count=0
    while read -r step file; do
        [[ $step != CC ]] || ((++count % 100)) || echo "  $count files compiled, now at $file"
    done
}

# Object trees outlive a build, so that a changed fragment recompiles only what it affects.
# The first build of a profile that adds to the default one starts from a copy of that.
prepare_objects() {
    local seed=$CACHE/kernel-objects-$source_key/default$ARCH_SUFFIX
    objects=$CACHE/kernel-objects-$source_key/$profile$ARCH_SUFFIX
    if [[ $profile != minimal && ! -d $objects && -d $seed ]]; then
        (lock "kernel-default$ARCH_SUFFIX" && cp -a "$seed" "$objects")
    fi
    mkdir -p "$objects"
}

compile_x86_64() {
    kbuild bzImage | show_progress
    strip --strip-all -o "$1/vmlinux" "$objects/vmlinux"
    cp "$objects/arch/x86/boot/bzImage" "$1/"
}

compile_arm64() {
    kbuild Image.gz | show_progress
    cp "$objects"/arch/arm64/boot/{Image,Image.gz} "$1/"
}

build() {
    if [[ -n $given_tree ]]; then
        tree=$(realpath "$given_tree")
    else
        tree=$(cached kernel-source "$source_key" unpack_source)
    fi
    say "building the $profile guest kernel for $ARCH (the first time: up to 1,400 files, some 7 minutes on two cores)"
    prepare_objects
    configure
    check_options_survived
    "compile_$ARCH" "$1"
    cp "$objects/System.map" "$1/"
    cp "$objects/.config" "$1/config"
}

[[ $profile =~ ^(default|peers|full|minimal)$ ]] || die "name a kernel profile: default, peers, full or minimal"
[[ $profile != minimal || $ARCH == x86_64 ]] || die "the minimal profile is only for x86-64; use default"
source_key=$(source_version | digest)
key=$({ echo "$source_key" && requested_options && settings Kconfig && settings make; } | digest)
kernel=$(cached "kernel-$profile$ARCH_SUFFIX" "$key" build)
if [[ $ARCH == arm64 ]]; then echo "$kernel/Image"; else echo "$kernel/vmlinux"; fi
