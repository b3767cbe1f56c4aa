#!/bin/bash
# Fetches Frama-C and its provers, and runs proofs/prove.py with them.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/debian.sh
source "$ROOT/scripts/debian.sh"

# Always Debian 12's: Debian 13 has no Frama-C, and what a prover can prove changes with its version.
# Without the dependencies of the graphical programs, which are not used.
readonly suite=bookworm
readonly packages=(
    frama-c-base why3 z3 cvc4 ocaml-base
    libfindlib-ocaml libmenhir-ocaml-dev libnum-ocaml libocamlgraph-ocaml-dev libppx-deriving-ocaml
    libppx-import-ocaml libresult-ocaml libwhy3-ocaml-dev libyojson-ocaml libzarith-ocaml libzip-ocaml
    libantlr3c-3.4-0 libcln6 libcvc4-7 libcvc4parser7 libreadline8
)

fetch_provers() {
    say "fetching Frama-C and its provers"
    private_apt_update "$1/apt" "$suite"
    (cd "$1/apt/archives" && private_apt "$1/apt" apt-get download "${packages[@]/%//$suite}")
    unpack_downloads "$1/apt" "$1"
}

use_arch "$HOST_ARCH"
usr=$(cached provers "$(echo "$suite" "${packages[@]}" | digest)" fetch_provers)/usr
multiarch=$(gcc -print-multiarch)
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT

export PATH=$usr/bin:$PATH LD_LIBRARY_PATH=$usr/lib/$multiarch:$usr/lib:${usr%/usr}/lib/$multiarch
export OCAMLLIB=$usr/lib/ocaml OCAMLPATH=$usr/lib/ocaml:$usr/lib/ocaml/METAS OCAMLFIND_CONF=/dev/null
export FRAMAC_SHARE=$usr/share/frama-c FRAMAC_LIB=$usr/lib/frama-c FRAMAC_PLUGIN=$usr/lib/frama-c/plugins
export WHY3DATA=$usr/share/why3 WHY3LIB=$usr/lib/ocaml/why3 WHY3CONFIG=$work/why3.conf
export THIMBLE_PROVED_DIR=$CACHE/proved TMPDIR=$work
mkdir -p "$THIMBLE_PROVED_DIR"
cat >"$WHY3CONFIG" <<END
[main]
magic = 14
memlimit = 2000
datadir = "$WHY3DATA"
libdir = "$WHY3LIB"

[partial_prover]
name = "Z3"
path = "z3"
version = "4.8.12"

[partial_prover]
name = "CVC4"
path = "cvc4"
version = "1.8"
END
/usr/bin/python3 -B "$ROOT/proofs/prove.py" "$@"
