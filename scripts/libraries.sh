# Copies programs into a small root. Source it after lib.sh.
# shellcheck shell=bash

# libraries_of FILE...: the paths of the shared libraries that those which are programs load.
libraries_of() {
    local file system loader
    system=$(sysroot)
    loader=("$system"/lib/*-linux-gnu/ld-linux-*)
    for file; do
        ! readelf --dynamic "$file" 2>/dev/null | grep -q NEEDED || emulated "${loader[0]}" --list "$file"
    done | sed -n "s|^\t[^/]*\(/[^ ]*\) .*|$system\1|p"
}

# copy_with_libraries DIR FILE...: copies files to the same paths under DIR, less the sysroot's.
copy_with_libraries() {
    local root=$1 file system
    shift
    system=$(sysroot)
    { printf '%s\n' "$@" && libraries_of "$@"; } | sort -u | while read -r file; do
        mkdir -p "$root$(dirname "${file#"$system"}")"
        cp -T --dereference --recursive --preserve=mode,timestamps --remove-destination \
            "$file" "$root${file#"$system"}"
    done
}
