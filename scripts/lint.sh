#!/bin/bash
# Checks the given files, or all that git knows or would add, with each linter that reads their kind.
# With --format first, it formats them instead. Versions are the same on Debian 12 and 13, as
# verdicts change with them.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

# Debian has no recent ruff.
readonly ruff_version=0.14.0
# Debian 12's mypy is too old for the Python package's typed keywords.
readonly mypy_version=1.18.2
# Debian has no actionlint. Debian 12's Go can build this one.
readonly actionlint_version=1.7.7
# Their tools' versions are in sdk/node/package.json.
readonly node_files='^sdk/node/.*\.(ts|mjs|json)$'

install_actionlint() {
    say "installing actionlint $actionlint_version"
    GOBIN=$1 GOPATH=$1/go GOCACHE=$1/go/cache CGO_ENABLED=0 env -u GOROOT /usr/bin/go install -modcacherw \
        "github.com/rhysd/actionlint/cmd/actionlint@v$actionlint_version" ||
        die "go could not fetch actionlint; check its proxy and certificates (GOPROXY, SSL_CERT_FILE)"
    rm -rf "$1/go"
}

# check PATTERN COMMAND...: runs COMMAND on the files whose path matches, if there are any.
check() {
    local pattern=$1 matching
    shift
    mapfile -t matching < <(printf '%s\n' "${files[@]}" | grep -P "$pattern")
    ((${#matching[@]} == 0)) || "$@" "${matching[@]}" || failed+=("${1##*/}")
}

# tidy_as_built BUILD-DIR FILE...
tidy_as_built() {
    printf '%s\n' "${@:2}" | xargs -r -d '\n' -n 1 -P "$(nproc)" scripts/tidy.sh "$1"
}

# The sanitized build has every target, and clang's flags. Building it makes the generated headers.
# Files of the other architecture are checked with the cross build's flags, where there is one.
tidy() {
    local file native=() foreign=() status=0
    configure_sanitized
    ((named_files)) || cmake --build build-san >/dev/null
    for file; do
        if ! grep -qF "/$file\"" build-san/compile_commands.json; then
            [[ $HOST_ARCH == arm64 ]] && continue
            [[ $file == *arm64* ]] && foreign+=("$file") && continue
        fi
        native+=("$file")
    done
    ((${#native[@]} == 0)) || tidy_as_built build-san "${native[@]}" || status=1
    ((${#foreign[@]} == 0)) ||
        (use_arch arm64 && configure_release && tidy_as_built "$BUILD_DIR" "${foreign[@]}") || status=1
    return "$status"
}

ruff() {
    "$ruff_dir/bin/ruff" --quiet "$@"
}

# tsc and ESLint read the whole package, whichever of its files are given.
tsc() {
    sdk/node/node_modules/.bin/tsc --project sdk/node --strict --noEmit
}

eslint() {
    (cd sdk/node && node_modules/.bin/eslint --max-warnings 0)
}

format=0
[[ ${1:-} != --format ]] || { format=1 && shift; }
readonly named_files=$#
if ((named_files)); then
    mapfile -t files < <(realpath --relative-to "$ROOT" "$@")
else
    mapfile -t files < <(cd "$ROOT" && git ls-files --cached --others --exclude-standard |
        grep -vxFf <(git ls-files --deleted))
fi
cd "$ROOT"

if [[ "${files[*]} " == *'.py '* ]]; then
    ruff_dir=$(python_tools "ruff==$ruff_version")
fi
if [[ " ${files[*]}" == *' sdk/python/'* ]] && ((!format)); then
    mypy_dir=$(python_tools "mypy==$mypy_version" "$(pinned_hatchling)")
fi
[[ " ${files[*]}" != *' sdk/node/'* ]] || link_node_tools
if [[ " ${files[*]}" == *' .github/workflows/'* ]] && ((!format)); then
    actionlint_dir=$(cached actionlint "$actionlint_version" install_actionlint)
fi

failed=()
if ((format)); then
    check '\.[ch]$' clang-format-19 -i
    check '\.py$' ruff check --fix --select I
    check '\.py$' ruff format
    check "$node_files" sdk/node/node_modules/.bin/prettier --log-level warn --write
else
    check '\.[ch]$' clang-format-19 --dry-run --Werror
    check '\.[ch]$' scripts/check-layers.sh
    check '\.[ch]$' scripts/check_names.py
    check '\.(sh|bash)$|^dev$|^\.ci/run$|^scripts/packaging/(apparmor-setup|deb/p)' shellcheck --external-sources
    check '^\.github/workflows/' "${actionlint_dir:-}/actionlint"
    check '\.py$' ruff check
    check '\.py$' ruff format --diff
    check '^(?!tests/system/|sdk/).*\.py$' /usr/bin/mypy
    check '^sdk/python/.*\.py$' "${mypy_dir:-}/bin/python" -m mypy
    check "$node_files" sdk/node/node_modules/.bin/prettier --log-level warn --check
    check "$node_files" tsc
    check "$node_files" eslint
    ((named_files)) || scripts/check_links.py || failed+=(check_links.py)
    # The C of proofs/ is for Frama-C, which refuses any warning, and no compiler can build it.
    check '^(?!proofs/).*\.c$' tidy
fi
((${#failed[@]} == 0)) || die "these found faults: ${failed[*]}"
