#!/bin/bash
# Runs the libFuzzer targets, and reports their coverage of the guest-reachable code. Corpora grow in
# the cache; findings land in build-san/.
# Usage: fuzz.sh [TARGET|all] [TIME] | coverage [--json] [--missed] | keep [TARGET...]
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

readonly corpora=${THIMBLE_CORPUS_DIR:-$CACHE/corpus}
# These run the code of fuzz/guest-reachable.txt, and the first four run under MSan too.
readonly -a devices=(block console net vsock) guest_facing=(block console net vsock bus egress)
# A short quarantine saves a quarter of the time, which would go to page faults.
export ASAN_OPTIONS=${ASAN_OPTIONS:-quarantine_size_mb=8}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# choose_targets NAME...: those, or with "all" every one that has seeds.
choose_targets() {
    local name
    mapfile -t targets < <(find "$ROOT/fuzz/seeds" -mindepth 1 -maxdepth 1 -printf '%f\n' | cut -d. -f1 | sort -u)
    [[ $1 != all ]] || return 0
    for name; do
        [[ " ${targets[*]} " == *" $name "* ]] || die "no fuzzer '$name'; there are: ${targets[*]}"
    done
    targets=("$@")
}

# build FOLDER KIND TARGET...: the programs, their corpora, and their seeds in $scratch/TARGET.
build() {
    local target names=("${@:3}")
    configure_clang "$1" "$2"
    cmake --build "$ROOT/$1" --target "${names[@]/#/fuzz-}" >&2
    for target in "${names[@]}"; do
        mkdir -p "$corpora/$target"
        "$ROOT/fuzz/unpack-seeds.sh" "$target" "$scratch/$target"
    done
}

# quietly COMMAND...: shows its output only if it fails.
quietly() {
    "$@" >"$scratch/log" 2>&1 || { cat "$scratch/log" >&2 && die "${1##*/} failed"; }
}

# report_coverage seeds|corpora [OPTION...]: of the seeds, or of the cache's corpora too.
report_coverage() {
    local target inputs
    build build-coverage coverage "${guest_facing[@]}"
    for target in "${guest_facing[@]}"; do
        inputs=("$scratch/$target")
        [[ $1 == seeds ]] || inputs+=("$corpora/$target")
        LLVM_PROFILE_FILE=$scratch/$target.profraw quietly "$ROOT/build-coverage/fuzz/fuzz-$target" \
            -runs=0 -artifact_prefix="$ROOT/build-coverage/$target-" "${inputs[@]}"
    done
    llvm-profdata merge -o "$scratch/profile" "$scratch"/*.profraw
    llvm-cov export -skip-functions -skip-expansions -instr-profile="$scratch/profile" \
        "$ROOT/build-coverage/fuzz/fuzz-${guest_facing[0]}" \
        "${guest_facing[@]/#/-object=$ROOT/build-coverage/fuzz/fuzz-}" |
        /usr/bin/python3 "$ROOT/fuzz/coverage.py" "${@:2}"
}

fuzz() {
    local target program seconds
    local -rA unit_seconds=([s]=1 [m]=60 [h]=3600)
    [[ $1 =~ ^([1-9][0-9]*)([smh]?)$ ]] || die "'$1' is not a time such as 30s, 5m or 1h"
    seconds=$((BASH_REMATCH[1] * ${unit_seconds[${BASH_REMATCH[2]:-s}]}))
    build build-san ON "${targets[@]}"
    for target in "${targets[@]}"; do
        say "fuzzing $target for $1"
        program=$ROOT/build-san/fuzz/fuzz-$target
        "$program" -max_total_time="$seconds" -timeout=60 -entropic_scale_per_exec_time=1 \
            -dict="$program.dict" -artifact_prefix="$ROOT/build-san/$target-" \
            "$corpora/$target" "$scratch/$target"
        [[ " ${devices[*]} " == *" $target "* ]] || continue
        say "replaying the corpus of $target under MSan"
        build build-msan memory "$target"
        quietly "$ROOT/build-msan/fuzz/fuzz-$target" -runs=0 \
            -artifact_prefix="$ROOT/build-msan/$target-" "$corpora/$target" "$scratch/$target"
    done
}

# Rewrites seeds/TARGET.b64 with a few inputs that reach every edge that the seeds and corpus reach.
keep() {
    local target input
    build build-coverage coverage "${targets[@]}"
    for target in "${targets[@]}"; do
        mkdir "$scratch/kept"
        [[ ! -d $ROOT/fuzz/seeds/$target ]] || cp "$ROOT/fuzz/seeds/$target"/* "$scratch/kept"
        LLVM_PROFILE_FILE=/dev/null quietly "$ROOT/build-coverage/fuzz/fuzz-$target" -set_cover_merge=1 \
            -use_counters=0 -artifact_prefix="$ROOT/build-coverage/$target-" \
            "$scratch/kept" "$scratch/$target" "$corpora/$target"
        for input in "$scratch"/kept/*; do
            [[ -f $ROOT/fuzz/seeds/$target/${input##*/} ]] || { base64 --wrap=0 "$input" && echo; }
        done | LC_ALL=C sort >"$ROOT/fuzz/seeds/$target.b64"
        say "$target keeps $(wc -l <"$ROOT/fuzz/seeds/$target.b64") inputs"
        rm -r "$scratch/kept"
    done
}

case ${1:-} in
coverage) report_coverage seeds --check "${@:2}" ;;
keep)
    choose_targets "${2:-all}" "${@:3}"
    keep
    ;;
*)
    choose_targets "${1:-all}"
    fuzz "${2:-60s}"
    report_coverage corpora
    ;;
esac
