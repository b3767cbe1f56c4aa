#!/bin/bash
# Runs `./dev ARGUMENT...` in a Debian container, for hosts of other distributions. The checkout and the
# cache keep their paths there, and what is written to them belongs to the caller.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

# The older release, whose C library the newer one can stand in for.
readonly base=${THIMBLE_DEBIAN_IMAGE:-debian:12}

# Debian's packages are installed once, into an image that is named by what went into it.
recipe() {
    cat <<END
FROM $base
COPY lib.sh install-packages.sh packages.txt /setup/scripts/
RUN apt-get -q update && apt-get -q upgrade --yes && /setup/scripts/install-packages.sh
END
}

engine=${THIMBLE_CONTAINER_ENGINE:-$(command -v podman || command -v docker)} ||
    die "./dev builds on Debian 12 or 13, and elsewhere in a container: install podman or docker"
image=localhost/thimble-dev:$({ recipe && cat "$ROOT/scripts/packages.txt"; } | digest)
if ! "$engine" image inspect "$image" &>/dev/null; then
    say "making a container image with Debian's packages, from $base"
    recipe | "$engine" build --network host --tag "$image" --file - "$ROOT/scripts" >&2
fi

mkdir -p "$CACHE"
# Without label=disable, SELinux would keep the container from the checkout.
options=(--rm --interactive --network host --security-opt label=disable
    --volume "$ROOT:$ROOT" --volume "$CACHE:$CACHE" --env HOME=/tmp --env "THIMBLE_CACHE_DIR=$CACHE")
[[ $PWD/ == "$ROOT"/* ]] && options+=(--workdir "$PWD") || options+=(--workdir "$ROOT")
[[ ! -t 0 || ! -t 1 ]] || options+=(--tty)
for name in "${!THIMBLE_@}" CI TERM; do
    [[ $name == THIMBLE_CACHE_DIR ]] || options+=(--env "$name")
done
# The root of a rootless engine's container is the caller already.
[[ $("$engine" info) =~ rootless(: true)?$'\n' ]] || options+=(--user "$(id -u):$(id -g)")
exec "$engine" run "${options[@]}" "$image" "$ROOT/dev" "$@"
