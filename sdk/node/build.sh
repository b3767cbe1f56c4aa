#!/bin/bash
# build.sh BUILD-DIR DIR: builds the add-on in BUILD-DIR, and compiles the package to DIR/src and its
# tests to DIR/test.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"

link_node_tools
cmake --build "$1" --target thimble-node >&2
rm -rf "${2:?}"/{src,test}
# The lint stage checks the types.
"$ROOT/sdk/node/node_modules/.bin/tsc" --project "$ROOT/sdk/node" --noCheck --outDir "$2" >&2
install --mode 644 "$ROOT/sdk/python/src/thimble/_interpreter.py" "$2/src/interpreter.py"
