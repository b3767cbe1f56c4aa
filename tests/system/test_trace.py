"""thimble-vmm-trace records real guests, and `thimble replay` runs the traces without them."""

import signal
import zlib
from types import SimpleNamespace

import pytest

from harness.api import serve
from harness.lab import MIB
from harness.paths import KERNEL, THIMBLE
from harness.process import run
from harness.tiny_kernel import SPIN, tiny_kernel
from harness.trace import TRACING_VMM, replay

SIZE = 100_000


def start_traced(lab, trace, *flags):
    return serve(lab, "--trace", trace, "--allow-dir", lab.dir, *flags, program=TRACING_VMM)


@pytest.fixture(scope="module")
def debian(module_lab, debian_ext4):
    """Debian boots on two vCPUs, uses every device and powers off."""
    lab = module_lab
    trace, tap, disk, vsock = lab.path("trace"), lab.tap(), lab.disk(MIB), lab.path("vsock")
    flags = ["--kernel", KERNEL, "--cpus", 2, "--disk", f"{debian_ext4},ro", "--disk", disk]
    guest, _ = start_traced(lab, trace, *flags, "--net", tap.flag, "--vsock", vsock)
    guest.wait_ready()
    statuses = [(task / "status").read_text() for task in guest.threads().values()]
    hosts = [
        lab.probe("exchange", f"tcp-listen:{tap.host}:5000", 1, SIZE),
        lab.probe("exchange", f"unix-listen:{vsock}_1", 2, SIZE),
    ]
    output = guest.run(
        f"grep '^ID=' /etc/os-release && {tap.guest_setup()} && "
        f"probe exchange tcp:{tap.host}:5000 1 {SIZE} && probe exchange vsock:1 2 {SIZE} && "
        f"probe send file:/dev/vdb 3 {SIZE}"
    )
    assert output == "ID=debian"
    for host in hosts:
        host.succeed()
    guest.power_off()
    return SimpleNamespace(trace=trace, guest=guest, statuses=statuses)


def test_a_debian_boot_replays_to_the_same_outputs(debian):
    report = replay(debian.trace)
    assert (report["divergence"], report["ending"], report["exit_status"]) == (None, "exit", 0)
    assert list(report["devices"]) == ["block0", "block1", "net0", "vsock", "console"]
    for device in report["devices"].values():
        assert device["same"] and not device["faults"]
        assert min(device[count] for count in ("reads", "fetches", "stores", "interrupts")) > 0


def test_the_tracing_monitor_is_jailed(debian):
    """Its jail was strict, too."""
    assert len(debian.statuses) >= 8
    assert all("Seccomp:\t2" in status for status in debian.statuses if "iou-" not in status)
    assert debian.trace.stat().st_mode & 0o777 == 0o600


def test_an_altered_trace_diverges_where_it_was_altered(lab, debian):
    altered = lab.path("trace")
    run(THIMBLE, "replay", "--device", "console", "--save", altered, debian.trace)
    data = bytearray(altered.read_bytes()[:-4])
    # The last of these is the console's write, after its fetch from the guest's buffer.
    at = data.rindex(b"ID=debian")
    data[at : at + 9] = b"ID=ubuntu"
    altered.write_bytes(data + zlib.crc32(data).to_bytes(4, "little"))

    divergence = replay(altered, status=1)["divergence"]
    assert at - 1000 < divergence["at"] < at
    assert b"ID=ubuntu".hex() in divergence["recorded"]["bytes"]
    assert b"ID=debian".hex() in divergence["replayed"]["bytes"]


def test_a_failed_start_leaves_no_record_and_a_killed_monitor_leaves_what_it_had(lab):
    trace = lab.path("trace")
    guest, api = start_traced(lab, trace, "--disk", lab.disk(MIB))
    api.put("/boot-source", kernel_image_path=lab.disk(MIB))
    api.refusal("PUT", "/actions", action_type="InstanceStart")
    api.put("/boot-source", kernel_image_path=tiny_kernel(lab, SPIN))
    api.action("InstanceStart")
    api.patch("/vm", state="Paused")
    guest.send_signal(signal.SIGKILL)
    guest.wait()

    report = replay(trace, "--salvage")
    assert (report["ending"], list(report["devices"])) == ("part", ["block0", "console"])
    assert report["devices"]["console"]["turns"] > 0


def test_a_crash_after_a_restore_leaves_a_whole_trace(lab):
    first, second = lab.path("trace"), lab.path("trace")
    files = {"snapshot_path": lab.path("state"), "mem_file_path": lab.path("memory")}
    flags = ["--kernel", tiny_kernel(lab, SPIN), "--memory", "16M", "--disk", f"{lab.disk(MIB)},ro"]
    _, api = start_traced(lab, first, *flags)
    api.patch("/vm", state="Paused")
    api.put("/snapshot/create", **files)
    guest, api = start_traced(lab, second)
    api.put("/snapshot/load", **files, resume_vm=True)
    guest.send_signal(signal.SIGSEGV)
    assert guest.wait() == 1

    report = replay(second)
    assert (report["ending"], report["exit_status"]) == ("exit", 1)
    assert run(THIMBLE, "replay", "--list", second).count(" load [") == len(report["devices"]) == 2


@pytest.mark.native
def test_a_mistyped_disk_does_not_cost_the_earlier_trace(lab):
    trace = lab.path("trace")
    trace.write_bytes(b"THMBLTRC and so on")
    monitor = lab.start("--trace", trace, "--disk", lab.path("absent"), program=TRACING_VMM)
    assert "absent" in monitor.refusal()
    assert trace.read_bytes() == b"THMBLTRC and so on"


@pytest.mark.native
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--trace FILE"),
        (["--trace=t", "--trace-limit=1K"], "64 KiB or more"),
    ],
)
def test_bad_flags_are_refused(lab, flags, message):
    assert message in lab.monitor(*flags, program=TRACING_VMM, cwd=lab.dir).refusal(153)
