#!/bin/bash
# NumPy's wheel for this Debian's Python, which is also that of python_layer.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

make_artifact() {
    /usr/bin/python3 -m venv "$1.venv"
    "$1.venv/bin/pip" download --quiet --only-binary :all: --dest "$1" numpy==2.2.6
    rm -rf "$1.venv"
}

directory=$(artifact numpy-wheel <(/usr/bin/python3 --version))
printf '%s\n' "$directory"/numpy-*.whl
