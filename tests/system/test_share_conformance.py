"""pjdfstest and fsx on a share. docs/share-conformance.md reports what these tests assert."""

import hashlib
import os
import re
from types import SimpleNamespace

import pytest

from harness.process import AS_TESTER, run
from harness.sandbox import Sandbox
from harness.trees import make_tree

pytestmark = pytest.mark.slow

SLOW_S = 3000

PJDFSTEST_SETTINGS = """
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}
[settings]
naptime = 0.05
"""
PJDFSTEST_CASES = 398
# The C library knows the limit on links only for the file systems that it has heard of.
SKIPPED = {"link::link_count_max"}
DEVICE_CASES = 86
# Each gives a file or a folder to another user, who then acts as its owner.
NEED_CHOWN = {
    "chmod::clear_isgid_bit": "EPERM",
    "mkdir::uid_gid_eq_euid_egid": "EACCES",
    "mkfifo::uid_gid_eq_euid_egid": "EACCES",
    "mknod::uid_gid_eq_euid_egid": "EACCES",
    "open::uid_gid_eq_euid_egid": "EACCES",
}

# fsx never unmaps what it has read through a mapping, so one long run gets ever slower.
FSX_BATCHES, FSX_RUNS_IN_BATCH, FSX_OPERATIONS = 20, 5, 1000
# Asking for the size after each operation takes a request of its own, so few runs do.
FSX_SIZE_CHECK_BATCHES = {0, 10}
# With no msync(), pages that a mapping has changed are still unwritten at the next operation.
# With a size of 0, fsx would take posix_fallocate's proper EINVAL for a failure.
FSX_SETTINGS = """
flen = 32768
nomsyncafterwrite = true
[opsize]
min = 1
max = 5000
[weights]
read = 10
write = 10
mapread = 10
mapwrite = 10
truncate = 3
punch_hole = 2
posix_fallocate = 2
copy_file_range = 1
sendfile = 1
posix_fadvise = 1
close_open = 1
fsync = 0.25
fdatasync = 0.25
"""


@pytest.fixture(scope="module")
def box(module_lab, file_system_suites):
    """The ordinary user's guest, with shares at /disk and /memory, and the suites in /suites."""
    lab = module_lab
    # An emulated CPU is slow to wake another, which would happen several times in each request.
    one_cpu = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    thimble = Sandbox(lab, wrapper=one_cpu, timeout=SLOW_S, **AS_TESTER)
    settings = {
        "pjdfstest.toml": PJDFSTEST_SETTINGS,
        "remount.toml": f"{PJDFSTEST_SETTINGS}allow_remount = true\n",
        "fsx.toml": f"nosizechecks = true{FSX_SETTINGS}",
        "sizes.toml": FSX_SETTINGS,
    }
    make_tree(suites := lab.path("suites"), settings)
    run("cp", *file_system_suites.iterdir(), suites)
    make_tree(disk := lab.path("disk"), {})
    memory = lab.mount("-t", "tmpfs", "none")
    run("chown", "tester:", disk, memory)
    shares = ["-v", f"{disk}:/disk", "-v", f"{memory}:/memory", "-v", f"{suites}:/given:ro"]
    thimble.start("box", "--memory", "256M", *shares)
    second_user = "echo tests:x:1001:1001::/: >>/etc/passwd; echo tests:x:1001: >>/etc/group"
    thimble.sh("box", f"cp -r /given /suites; {second_user}")

    def attempt(script):
        flags = ["-w", "/suites", "-e", "PATH=/suites:/bin:/sbin:/usr/bin:/usr/sbin"]
        return thimble.attempt("exec", *flags, "box", "sh", "-c", script)

    return SimpleNamespace(memory=memory, attempt=attempt)


def pjdfstest(box, folder):
    """The names of the cases that were skipped, and the complaint of each that failed.

    Those that remount the folder run apart, since others leave files open and so prevent that.
    """
    command = f"pjdfstest --path {folder} --secondary-fs /tmp"
    result = box.attempt(f"{command} -c pjdfstest.toml; {command} -c remount.toml erofs")
    lines = re.findall(r"^(\S+) +(ok|skipped|FAILED)\n(?:\t(.*))?", result.stdout, re.MULTILINE)
    cases = {name: (verdict, complaint) for name, verdict, complaint in lines}
    assert len(cases) == PJDFSTEST_CASES, result.stderr
    skipped = {name for name, (verdict, _) in cases.items() if verdict == "skipped"}
    return skipped, {name: text for name, (verdict, text) in cases.items() if verdict == "FAILED"}


def test_pjdfstest_passes_on_the_guests_own_memory(box):
    assert pjdfstest(box, "/dev/shm") == (SKIPPED, {})


def test_pjdfstest_misses_only_devices_and_owners(box):
    skipped, failures = pjdfstest(box, "/disk")
    assert skipped == SKIPPED
    devices = {name for name in failures if name.endswith(("::block", "::char"))}
    others = {name: failures[name].split()[-1] for name in failures.keys() - devices}
    assert others == NEED_CHOWN
    assert len(devices) == DEVICE_CASES
    for name in devices:
        assert re.search(r"value: EPERM$|^assertion failed: mknod\(", failures[name]), name


@pytest.mark.parametrize("batch", range(FSX_BATCHES))
def test_fsx_finds_no_difference(box, batch):
    """fsx checks what the guest reads. A twin in the guest's memory checks what the host has."""
    seeds = [str(batch * FSX_RUNS_IN_BATCH + n + 1) for n in range(FSX_RUNS_IN_BATCH)]
    settings = "sizes.toml" if batch in FSX_SIZE_CHECK_BATCHES else "fsx.toml"
    fsx = f"fsx -f {settings} -P /tmp -N {FSX_OPERATIONS} -S $seed"
    result = box.attempt(f"""set -e; for seed in {" ".join(seeds)}; do
        {fsx} /memory/$seed; {fsx} /dev/shm/twin >/dev/null; sha256sum </dev/shm/twin
    done""")
    if result.returncode:
        pytest.fail(f"{result.stderr[:1000]}\n...\n{result.stderr[-1000:]}")
    digests = [hashlib.sha256((box.memory / seed).read_bytes()).hexdigest() for seed in seeds]
    assert result.stdout == "".join(f"All operations completed A-OK!\n{d}  -\n" for d in digests)
