#!/bin/bash
# A virtual environment with the frameworks that the Python package has adapters for, and their suites.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

mapfile -t packages < <(grep -F '==' "${0%.sh}.txt")
python_tools "${packages[@]}"
