#!/bin/bash
# Puts a target's seeds in a directory: the files of seeds/TARGET/, and each line of seeds/TARGET.b64.
# Usage: unpack-seeds.sh TARGET DIRECTORY
set -euo pipefail

seeds=$(dirname "$0")/seeds/$1
readonly seeds directory=$2
mkdir -p "$directory"
[[ ! -d $seeds ]] || cp "$seeds"/* "$directory"
[[ ! -f $seeds.b64 ]] || /usr/bin/python3 -IS -c '
import binascii, sys
for number, line in enumerate(sys.stdin, 1):
    with open(f"{sys.argv[1]}/line-{number}", "wb") as seed:
        seed.write(binascii.a2b_base64(line))
' "$directory" <"$seeds.b64"
