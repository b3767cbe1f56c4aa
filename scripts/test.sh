#!/bin/bash
# Runs the checks. Usage: test.sh [--slow] [--arch arm64] [STAGE...] [-- PYTEST-ARGUMENT...]
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

stage_unit() {
    if [[ -z $CROSS ]]; then
        ctest --test-dir build --label-regex unit --parallel "$(nproc)" --output-on-failure
    else
        # shellcheck disable=SC2016 # the rig's shell expands it
        tests/rig/enter.sh -- bash -c 'for test; do "$test" || status=1; done; exit "${status:-0}"' - \
            "$BUILD_DIR"/tests/unit/test-*
    fi
}

pytest_outside_rig() {
    THIMBLE_BUILD_DIR=$BUILD_DIR PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 /usr/bin/python3 -s -m pytest "$@"
}

# The system tests that need no guest. They pass as any user, and without /dev/kvm.
stage_native() {
    local arguments=()
    ((${#system[@]})) || arguments=("${pytest_arguments[@]}")
    pytest_outside_rig "${arguments[@]}" -m native
}

stage_sanitize() {
    configure_sanitized && cmake --build build-san &&
        ctest --test-dir build-san --label-regex 'unit|fuzz' --parallel "$(nproc)" --output-on-failure &&
        test_under build-msan memory device-fuzzers '^(fuzz-(block|console|net|vsock)$|oracle-)' &&
        test_under build-tsan thread threaded-tests '^unit-(block|net|races)$'
}

# test_under FOLDER SANITIZER TARGET PATTERN: builds one target, and runs the tests that match.
test_under() {
    configure_clang "$1" "$2" && cmake --build "$1" --target "$3" &&
        ctest --test-dir "$1" --tests-regex "$4" --no-tests=error --parallel "$(nproc)" --output-on-failure
}

stage_lint() {
    scripts/lint.sh
}

stage_prove() {
    scripts/prove.sh && { ((slow == 0)) || scripts/prove.sh --mutate; }
}

# Making the system tests' artifacts fills one core at most, so it is done beside the checks.
# The system stage repeats whatever fails here.
make_artifacts_ahead() {
    ((${#system[@]} == 0 || ${#checks[@]} == 0)) ||
        pytest_outside_rig "${pytest_arguments[@]}" --collect-only --verbosity -2 >/dev/null || true
}

stage_system() {
    tests/system/run.sh "$BUILD_DIR" --durations 15 "${pytest_arguments[@]}" || return
    [[ $slow == 0 || $ARCH != x86_64 ]] ||
        THIMBLE_RIG_HOST=noxsave tests/system/run.sh "$BUILD_DIR" tests/system/test_host_cpu.py -k restored
}

# Bochs keeps virtual time, so its tests pass at any speed. They take what the other stages leave idle.
stage_intel() {
    local arguments=(tests/intel)
    ((slow == 0)) || arguments+=(-m "")
    ((${#system[@]})) || arguments+=("${pytest_arguments[@]}")
    PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 nice -n 19 /usr/bin/python3 -s -m pytest "${arguments[@]}"
}

# On x86-64: the cross build and a short pass. With --slow, every test, and two other kinds of host.
stage_arm64() {
    local short
    use_arch arm64
    mapfile -t short < <(grep '^tests/' tests/system/short-arm64.txt)
    scripts/build.sh || return
    if ((slow)); then
        stage_unit && stage_system &&
            THIMBLE_RIG_HOST=16k tests/system/run.sh "$BUILD_DIR" "${short[@]}" &&
            THIMBLE_RIG_HOST=gicv2 tests/system/run.sh "$BUILD_DIR" -m gicv2
    else
        THIMBLE_TEST_RIGS=1 tests/system/run.sh "$BUILD_DIR" "${short[@]}"
    fi
}

# Runs stages in turn, and marks their lines. A failure does not stop the later ones.
run_stages() {
    local stage start result
    for stage; do
        start=$SECONDS result=passed
        "stage_$stage" 2>&1 | sed -u "s/^/[$stage] /" || result=FAILED
        echo "$stage $result in $((SECONDS - start)) s" >>"$results"
    done
}

take_arch "$@"
set -- "${ARGUMENTS[@]}"
checks=() native=() arm64=() intel=() system=() pytest_arguments=() slow=0
while (($#)); do
    case $1 in
    unit | sanitize | lint | prove) checks+=("$1") ;;
    native) native=(native) ;;
    arm64) arm64=(arm64) ;;
    intel) intel=(intel) ;;
    system) system=(system) ;;
    --slow) pytest_arguments+=(-m "") && slow=1 ;;
    --) pytest_arguments+=("${@:2}") && break ;;
    *) die "no stage '$1'; there are: unit, native, sanitize, lint, prove, arm64, intel, system" ;;
    esac
    shift
done
if ((${#checks[@]} + ${#native[@]} + ${#arm64[@]} + ${#intel[@]} + ${#system[@]} == 0)); then
    checks=(unit) system=(system)
    [[ -n $CROSS ]] || checks+=(sanitize lint prove) native=(native)
    [[ $ARCH == arm64 ]] || arm64=(arm64) intel=(intel)
fi
[[ ${#intel[@]} == 0 || $ARCH == x86_64 ]] || die "the intel stage needs x86-64"
# Without the native stage, the rig runs its tests too.
skip_native=${native[*]:+1}
[[ -z $skip_native || -z $CROSS ]] || die "the native stage cannot run a cross build; use system"

cd "$ROOT"
scripts/build.sh
results=$(mktemp)
trap 'rm -f "$results"' EXIT
# Lint would otherwise make the cross build's folder at the same time.
((${#arm64[@]} == 0)) || (use_arch arm64 && configure_release)
run_stages "${intel[@]}" &
{
    run_stages "${arm64[@]}" "${native[@]}"
    make_artifacts_ahead
} &
run_stages "${checks[@]}"
wait $!
# These get the cores to themselves: an emulated CPU spins while it waits for one that has no core.
THIMBLE_TEST_SKIP_NATIVE=$skip_native run_stages "${system[@]}"
wait
cat "$results"
! grep -q FAILED "$results"
