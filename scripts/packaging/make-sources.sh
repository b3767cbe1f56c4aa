#!/bin/bash
# make-sources.sh NOTICES TAR: gathers the checkout, and each Debian source package that the notices name.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"
source "$ROOT/scripts/debian.sh"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
name=$(basename "$2" .tar)
mkdir -p "$work/$name" "$work"/apt/{lists,archives}/partial
cp "$1" "$work/$name/"
git -C "$ROOT" ls-files -z | tar --create --gzip --owner 0 --group 0 --numeric-owner \
    --transform 's|^|thimble/|S' --file "$work/$name/thimble.tar.gz" --directory "$ROOT" --null --files-from -

debian_sources | sed 's/^deb /deb-src /' >"$work/apt/sources.list"
private_apt "$work/apt" apt-get update
# A line is "Source: NAME=VERSION" or "With: NAME (= VERSION), ...".
for source in $(sed -nE 's/^(Source|With): *//p' "$1" | tr -d ' ()' | tr , '\n' | sort -u); do
    say "fetching the source of $source"
    (cd "$work/$name" && private_apt "$work/apt" apt-get source --download-only --only-source "$source" >&2) ||
        die "the mirror has no $source; if it has been superseded, run apt-get upgrade, remove build/ and try again"
done
tar --create --sort name --owner 0 --group 0 --numeric-owner --file "$2" --directory "$work" "$name"
