#!/bin/bash
# Runs clang-tidy on one file, unless it has passed with the same text, headers, flags and checks.
# Usage: tidy.sh BUILD-DIR FILE    from the root of the checkout
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

readonly build=$1 file=$2 passed=$CACHE/tidy-passed

# All that the verdict depends on, and nothing that differs between checkouts.
inputs() {
    local command words
    command=$(grep -m 1 -oP "\"command\": \"\K.*(?= -o \S+ -c \S+/\Q$file\E\")" "$build/compile_commands.json") ||
        return
    echo "$file ${command//"$ROOT"/}"
    stat --dereference --format '%s %Y' "$(command -v clang-tidy-19)"
    cat .clang-tidy
    read -ra words <<<"$command"
    # The compiler names every file that it reads.
    "${words[@]}" -w -M "$file" | tr -s '\\ ' '\n' | tail -n +2 | xargs cat
}

key=$(inputs 2>/dev/null | digest) || key=
[[ -z $key || ! -e $passed/$key ]] || exit 0
clang-tidy-19 --quiet -p "$build" --extra-arg=-fno-caret-diagnostics "$file"
[[ -z $key ]] || { mkdir -p "$passed" && touch "$passed/$key"; }
