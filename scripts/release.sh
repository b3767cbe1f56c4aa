#!/bin/bash
# Builds, then makes the release's files in build/ and prints their paths. Usage: release.sh [--sources]
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

take_arch "$@"
[[ -z $CROSS ]] || die "a release is made on its own architecture; run this on an arm64 machine"
[[ ${ARGUMENTS[*]} =~ ^(--sources)?$ ]] || die "./dev release takes only --sources"

"$ROOT/scripts/build.sh" --pods
cd "$BUILD_DIR"
rm -f thimble-*.tar{,.gz} thimble_*.deb thimble_sandbox-*.whl thimble-sandbox-*.tgz
archive=$("$ROOT/scripts/packaging/make-archive.sh" "$BUILD_DIR" "$BUILD_DIR")
cpack >&2
wheel=$("$ROOT/scripts/packaging/make-wheel.sh" "$BUILD_DIR")
npm_package=$("$ROOT/scripts/packaging/make-npm-package.sh" "$BUILD_DIR" "$BUILD_DIR")
files=("$archive" "$BUILD_DIR"/thimble_*.deb "$wheel" "$npm_package")
if ((${#ARGUMENTS[@]})); then
    files+=("${archive%.tar.gz}-sources.tar")
    "$ROOT/scripts/packaging/make-sources.sh" scripts/packaging/share/doc/thimble/copyright "${files[-1]}"
fi
printf '%s\n' "${files[@]}"
