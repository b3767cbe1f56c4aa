#!/bin/bash
# Builds, then runs the named benchmarks, or all: each is a file bench-NAME.sh here.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"

take_arch "$@"
set -- "${ARGUMENTS[@]}"
cd "$ROOT/tests/bench"
mapfile -t known < <(printf '%s\n' bench-*.sh | sed 's/^bench-\(.*\)\.sh$/\1/')
(($#)) || set -- "${known[@]}"
for name; do
    [[ -f bench-$name.sh ]] || die "no benchmark '$name'; there are: ${known[*]}"
done
"$ROOT/scripts/build.sh"
for name; do
    echo "== $name"
    "./bench-$name.sh"
done
