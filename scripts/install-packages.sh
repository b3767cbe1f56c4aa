#!/bin/bash
# Installs the packages that are missing: those named, or else those of packages.txt.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

# A wanted package may provide another: other builds of nodejs than Debian's bring npm, and conflict with it.
list_missing() {
    # dpkg-query fails when a name is unknown to it, and still lists the others.
    # shellcheck disable=SC2016
    dpkg-query --show --showformat '${db:Status-Status} ${Package}, ${Provides}\n' "${wanted[@]}" 2>/dev/null |
        sed -n '/^installed /{s///; s/, /\n/g; p}' | grep -vxFf - <(printf '%s\n' "${wanted[@]}") || true
}

wanted=("$@")
(($#)) || mapfile -t wanted < <(packages_in packages.txt)
[[ -n $(list_missing) ]] || exit 0

lock packages
mapfile -t missing < <(list_missing)
((${#missing[@]})) || exit 0
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 -o Acquire::Retries=3)
if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install --no-install-recommends ${missing[*]}"
    apt=(sudo "${apt[@]}")
fi
say "installing ${missing[*]}"
"${apt[@]}" -qq update </dev/null >&2 || say "some of apt's sources failed; going on with the others"
"${apt[@]}" -q install --yes --no-install-recommends "${missing[@]}" </dev/null >&2
