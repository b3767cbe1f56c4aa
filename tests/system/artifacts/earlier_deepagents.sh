#!/bin/bash
# A virtual environment with only deepagents 0.6, which langchain-tests was written for.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

python_tools deepagents==0.6.12 --no-deps
