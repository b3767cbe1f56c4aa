"""--cpu: fixed sets of CPU features, and snapshots that move to a smaller CPU."""

import os
import subprocess

import pytest

from harness.api import serve
from harness.paths import IN_RIG, ROOT, THIMBLE
from harness.tiny_kernel import HALT, tiny_kernel

pytestmark = pytest.mark.x86_64

RIG_S = 400
FLAGS = "grep -m 1 ^flags /proc/cpuinfo"


def test_a_level_passes_to_forks_and_clones(lab, thimble):
    thimble.start("box", "--cpu", "x86-64-v3")
    flags = thimble.sh("box", FLAGS)
    assert {"sse4_2", "avx2", "bmi2", "fma", "movbe"} <= set(flags.split())
    assert not {"aes", "smap", "sse4a", "xsaveopt"} & set(flags.split())

    thimble("fork", "box", "twig")
    assert thimble.sh("twig", FLAGS) == flags
    thimble("snapshot", "twig", "saved")
    assert thimble("run", "--from", "saved", "sh", "-c", FLAGS) == flags
    refusal = thimble.refusal("run", "--from", "saved", "--cpu", "x86-64-v2", "true")
    assert "is x86-64-v2 and the snapshot has x86-64-v3" in refusal


def test_firecrackers_template_for_the_hosts_vendor_is_taken(lab):
    _, api = serve(lab)
    api.put("/boot-source", kernel_image_path=tiny_kernel(lab, HALT))
    api.put("/machine-config", vcpu_count=1, mem_size_mib=4, cpu_template="T2")
    assert "use T2A" in api.refusal("PUT", "/actions", action_type="InstanceStart")
    api.patch("/machine-config", cpu_template="T2A")
    api.action("InstanceStart")
    assert api.get("/machine-config")["cpu_template"] == "T2A"


@pytest.mark.native
def test_a_number_is_no_level(scripted):
    assert "the number of CPUs is --cpus" in scripted.refusal("run", "--cpu", 2, "true")


SAVE = """
for cpu in host x86-64-v2; do
    thimble start --cold --cpu $cpu --memory 64M box
    thimble exec box -- sh -c 'echo kept >/note'
    thimble snapshot box /scratch/$cpu
    thimble stop box
done
tar -cSf saved.tar -C /scratch host x86-64-v2
"""

# The rig cannot scale a TSC, and each measures its own rate.
RESTORE = f"""
tar -xf saved.tar -C /scratch
PYTHONPATH={ROOT}/tests/system /usr/bin/python3 -B -c '
from pathlib import Path
from harness.saved_state import host_tsc_khz, with_tsc_khz
for state in Path("/scratch").glob("*/state"):
    state.write_bytes(with_tsc_khz(state.read_bytes(), host_tsc_khz()))'
thimble run --from /scratch/x86-64-v2 -- sh -c 'cat /note; seq 9999 | gzip | zcat | tail -n 1'
thimble run --from /scratch/host true 2>&1 || echo $?
thimble run --cold --cpu x86-64-v3 true 2>&1 || echo $?
"""


@pytest.mark.native
@pytest.mark.skipif(IN_RIG, reason="it starts rigs of its own")
def test_only_a_snapshot_of_a_level_restores_on_a_smaller_cpu(lab):
    def in_rig(host, script):
        rig = [ROOT / "tests/rig/enter.sh", "--cpus", "1", "--share", lab.dir, "--"]
        env = os.environ | {"THIMBLE_RIG_HOST": host, "THIMBLE_STATE_DIR": "/scratch/state"}
        script = f"PATH={THIMBLE.parent}:$PATH\n{script}"
        options = {"cwd": lab.dir, "env": env, "stdin": subprocess.DEVNULL, "text": True}
        return subprocess.check_output([*rig, "sh", "-ec", script], timeout=RIG_S, **options)

    in_rig("", SAVE)
    note, count, host, host_status, level, level_status = in_rig("opteron", RESTORE).splitlines()
    assert (note, count, host_status, level_status) == ("kept", "9999", "125", "125")
    assert {"fma", "avx2", "smep"} <= set(host.split("this host lacks:")[1].split())
    assert "cannot be x86-64-v3, as it lacks: fma movbe f16c bmi1 avx2 bmi2;" in level
