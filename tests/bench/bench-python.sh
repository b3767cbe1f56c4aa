#!/bin/bash
# The Python package: a command beside the same call in C, and a warm fork beside a new start.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

if [[ -n $CROSS ]]; then
    say "the Python package is measured only on this machine's own architecture"
    exit
fi
library=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
export PYTHONPATH=$ROOT/sdk/python/src THIMBLE_HOME=$BUILD
/usr/bin/python3 -m compileall -q "$PYTHONPATH"

# measure NAME FILE
measure() {
    local script=$ROOT/tests/bench/python_costs.py
    in_virtual_time "/usr/bin/python3 -S ${script@Q} $1 ${2@Q}" "$script" "$2" "$PYTHONPATH" \
        /usr/bin/python3 "$library" "$library"/lib-dynload/_ctypes.*.so "$BUILD/lib/libthimble.so.0"
}

times=$(measure commands "$BUILD/tests/bench/exec-stopwatch")
read -r in_c blocking awaited <<<"$times"
report "Running true through libthimble, in C" "$in_c" "virtual ms"
report "  with Sandbox.run" "$blocking" "virtual ms"
report "  as a multiple of the C call" "$(ratio "$blocking" "$in_c")" "(target: at most 1.5)"
report "  with AsyncSandbox.run" "$awaited" "virtual ms"

times=$(measure forks "$(test_artifact numpy_image)")
read -r cold single each <<<"$times"
report "A start, the import of NumPy and a run_code" "$cold" "virtual ms"
report "A fork of that guest and a run_code" "$single" "virtual ms"
report "  as a part of the start" "$(ratio "$single" "$cold")" "(target: at most 0.1)"
report "The same for each of eight forks" "$each" "virtual ms"
report "  as a part of the start" "$(ratio "$each" "$cold")" ""
