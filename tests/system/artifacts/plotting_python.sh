#!/bin/bash
# A virtual environment with NumPy and matplotlib.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

python_tools numpy==2.2.6 matplotlib==3.10.3
