#!/bin/bash
# Work in a guest that has just started: from a template and as a clone, against a cold guest.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

# The guest's kernel fills one buffer of that size.
touch_memory="dd if=/dev/zero of=/dev/null bs=256M count=1"
modules=(abc argparse ast asyncio base64 bisect calendar codecs collections configparser contextlib
    copy csv dataclasses datetime decimal difflib email.message enum fnmatch fractions functools glob
    gzip heapq html.parser http.client inspect ipaddress json logging pathlib pickle pprint queue
    random re shlex shutil socket statistics string subprocess tarfile tempfile textwrap threading
    typing unittest urllib.parse)

faults() {
    figure "$1" thimble profile.kvm_exits.pf_taken "start=$2"
}

# report_workload NAME LABEL TIME-TARGET [FAULT-TARGET]
report_workload() {
    local start
    report "$2: a cold guest" "$(start_ms "$1" cold)" "virtual ms, $(faults "$1" cold) host faults"
    for start in template clone; do
        report "  $start" "$(start_ms "$1" $start)" "virtual ms, $(faults "$1" $start) host faults"
        report "    time / the cold guest's" "$(ratio "$(start_ms "$1" $start)" "$(start_ms "$1" cold)")" \
            "(target: at most $3)"
        report "    faults / the cold guest's" "$(ratio "$(faults "$1" $start)" "$(faults "$1" cold)")" \
            "${4:+(target: at most $4)}"
    done
}

python=$(test_artifact python_image)
# A run takes the emulator ten seconds, and repeats closely.
flags=(--runs 1 --start "cold,template,clone" --timeout 5s)
for file_system in tmpfs ext4; do
    [[ $file_system == tmpfs ]] || use_ext4
    run_bench "touch-$file_system" workload "$touch_memory" "${flags[@]}" --memory 512M
    [[ $file_system == tmpfs ]] || use_ext4
    use_rootfs "$python"
    run_bench "python-$file_system" workload "python3 -c 'import $(IFS=, && echo "${modules[*]}")'" "${flags[@]}"
done

for file_system in tmpfs ext4; do
    report_workload "touch-$file_system" "Touching 256 MiB, $file_system" 1.15 2
    report_workload "python-$file_system" "Importing ${#modules[@]} Python modules, $file_system" 1.10
done
