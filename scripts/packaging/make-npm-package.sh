#!/bin/bash
# make-npm-package.sh BUILD-DIR DIR: writes the Node package of that build to DIR, and prints its path.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

version=$("$1/bin/thimble" --version | cut -d ' ' -f 2)
file=$(realpath "$2")/thimble-sandbox-$version-$ARCH.tgz
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/package"
"$ROOT/sdk/node/build.sh" "$1" "$work"
mv "$work/src" "$work/package/dist"
"$ROOT/scripts/packaging/make-package-tree.sh" "$1" "$work/package/native"
install --strip --mode 644 "$1/lib/thimble.node" "$work/package/native/lib/"
cp "$ROOT/sdk/node/package.json" "$work/package/"

cd "$work/package"
export npm_config_update_notifier=false
npm pkg delete devDependencies prettier
npm pkg set "version=$version" 'os[0]=linux' "cpu[0]=${ARCH/x86_64/x64}"
mv "$(npm pack --loglevel error)" "$file"
echo "$file"
