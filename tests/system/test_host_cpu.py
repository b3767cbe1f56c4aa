"""What differs from host to host: the CPU's details, and limits on processes."""

import itertools
import struct
import tempfile
from pathlib import Path

import pytest

from harness.api import serve
from harness.saved_state import host_tsc_khz, replaced, with_tsc_khz
from harness.tiny_kernel import HALT, REBOOT, print_early, start_tiny, tiny_kernel

MSR_MICROCODE, MSR_UMWAIT, MSR_ARCH_CAPABILITIES, MSR_HWCR = 0x8B, 0xE1, 0x10A, 0xC0010015


def print_msr(index):
    """Prints its low half, as a letter from A to P for each four bits.

    mov $index, %ecx; rdmsr; mov %eax, %ebx; mov $0x3f8, %dx; mov $8, %ecx
    1: rol $4, %ebx; mov %bl, %al; and $15, %al; add $'A', %al; out %al, %dx; loop 1b
    """
    read = b"\xb9" + struct.pack("<I", index) + b"\x0f\x32\x89\xc3\x66\xba\xf8\x03\xb9\x08\0\0\0"
    return read + b"\xc1\xc3\x04\x88\xd8\x24\x0f\x04\x41\xee\xe2\xf4"


def msr_in_guest(lab, index):
    guest = start_tiny(lab, print_msr(index) + HALT, "--early-console")
    letters = guest.stderr.wait_for("[A-P]{8}")[0]
    return int("".join(f"{letter - ord('A'):x}" for letter in letters), 16)


@pytest.mark.x86_64
def test_a_guest_has_the_hosts_microcode_revision(lab):
    revision = Path("/proc/cpuinfo").read_text().split("microcode\t:")[1].split()[0]
    assert msr_in_guest(lab, MSR_MICROCODE) == int(revision, 16)


@pytest.mark.x86_64
def test_an_amd_guest_is_told_that_its_tsc_has_a_fixed_rate(lab):
    assert msr_in_guest(lab, MSR_HWCR) == 1 << 24


@pytest.fixture(scope="module")
def saved(module_lab):
    _, api = serve(module_lab, "--kernel", tiny_kernel(module_lab, HALT), "--memory", 4)
    directory = module_lab.path("saved")
    api.patch("/vm", state="Paused")
    api.put("/snapshot/create", snapshot_dir=directory)
    return directory


def restore(lab, saved, change=bytes):
    directory = lab.path("changed")
    directory.mkdir()
    (directory / "state").write_bytes(change((saved / "state").read_bytes()))
    (directory / "memory").symlink_to(saved / "memory")
    return lab.monitor("--restore", directory, "--timeout", "1ms")


@pytest.mark.x86_64
def test_a_snapshot_is_restored_on_the_host_that_took_it(lab, saved):
    """./dev test --slow also runs this on a host without XSAVE."""
    assert restore(lab, saved).ending() == (124, "timeout")


@pytest.mark.x86_64
def test_a_tsc_rate_that_the_host_cannot_make_is_refused(lab, saved):
    own = host_tsc_khz()
    for khz in own + own // 1000, own - own // 1000:
        message = restore(lab, saved, lambda state, khz=khz: with_tsc_khz(state, khz)).refusal()
        assert f"{khz} kHz" in message and f"{own} kHz" in message
    near = restore(lab, saved, lambda state: with_tsc_khz(state, own + own // 10000))
    assert near.ending() == (124, "timeout")


def with_umwait_msr(state):
    """Puts it in its place in the list, which starts with a count and the TSC."""
    after = state.rindex(struct.pack("<I", MSR_ARCH_CAPABILITIES))
    first = next(at for at in range(after, 0, -12) if state[at : at + 4] == b"\x10\0\0\0")
    count = struct.pack("<I", struct.unpack_from("<I", state, first - 4)[0] + 1)
    return replaced(
        state, first - 4, after, count + state[first:after] + struct.pack("<IQ", MSR_UMWAIT, 0)
    )


@pytest.mark.x86_64
def test_an_msr_that_neither_host_nor_guest_has_is_not_restored(lab, saved):
    """KVM reads SPEC_CTRL on a CPU without it, and refuses to write it. The rig's has it."""
    assert restore(lab, saved, with_umwait_msr).ending() == (124, "timeout")


def with_pids_max(limit):
    """Popen's options for a process in a new cgroup."""
    cgroup = Path(tempfile.mkdtemp(dir="/sys/fs/cgroup"))
    (cgroup.parent / "cgroup.subtree_control").write_text("+pids")
    (cgroup / "pids.max").write_text(str(limit))
    return {"preexec_fn": lambda: (cgroup / "cgroup.procs").write_text("0")}


def test_every_limit_on_processes_that_is_too_low_is_named(lab):
    """The monitor's own threads meet the lower limits; on x86-64, KVM's worker meets the last."""
    code = print_early(b"running\n") + REBOOT
    for limit in itertools.count(1):
        guest = start_tiny(lab, code, "--cpus", 2, "--early-console", **with_pids_max(limit))
        ending = guest.ending()
        if "running" in guest.stderr.text:
            break
        assert ending == (1, "error"), guest.stderr.text
        assert "pids.max" in guest.stderr.text.splitlines()[-1]
    assert limit > 3


def test_thimble_run_names_that_limit_too(thimble):
    """The keeper cannot start, then the monitor, its threads, KVM's worker, and io_uring's."""
    for limit in itertools.count(1):
        result = thimble.attempt("run", "--", "true", **with_pids_max(limit))
        if result.returncode == 0:
            break
        assert result.returncode == 125 and "pids.max" in result.stderr, limit
    assert limit > 3
