#!/bin/bash
# Runs one libFuzzer target, or each in turn. Corpora grow in the cache; crashes land in build-san/.
# Usage: fuzz.sh [TARGET|all] [TIME]
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

readonly wanted=${1:-all} time=${2:-60s}
declare -rA unit_seconds=([s]=1 [m]=60 [h]=3600)
[[ $time =~ ^([1-9][0-9]*)([smh]?)$ ]] || die "'$time' is not a time such as 30s, 5m or 1h"
readonly seconds=$((BASH_REMATCH[1] * ${unit_seconds[${BASH_REMATCH[2]:-s}]}))

targets=("$ROOT"/fuzz/seeds/*)
targets=("${targets[@]##*/}")
if [[ $wanted != all ]]; then
    [[ -d $ROOT/fuzz/seeds/${wanted#fuzz-} ]] || die "no fuzzer '$wanted'; there are: ${targets[*]}"
    targets=("${wanted#fuzz-}")
fi

configure_sanitized
cmake --build "$ROOT/build-san" --target "${targets[@]/#/fuzz-}"
for target in "${targets[@]}"; do
    say "fuzzing $target for $time"
    mkdir -p "$CACHE/corpus/$target"
    "$ROOT/build-san/fuzz/fuzz-$target" -max_total_time="$seconds" -timeout=30 \
        -artifact_prefix="$ROOT/build-san/$target-" "$CACHE/corpus/$target" "$ROOT/fuzz/seeds/$target"
done
