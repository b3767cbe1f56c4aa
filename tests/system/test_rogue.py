"""The guest in rogue/ breaks three devices from two vCPUs, and uses two others well."""

import json

import pytest

from harness.lab import MIB
from harness.paths import BUILD, THIMBLE
from harness.process import run
from harness.trace import TRACING_VMM, replay

pytestmark = pytest.mark.x86_64

ROGUE = BUILD / "tests/system/rogue/rogue"
# Each victim suffers these in this order, before the storms.
OFFENCES = [
    "a queue's size is not a power of two up to 256",
    "a ring is misaligned",
    "a ring lies outside guest memory",
    "a descriptor's index lies outside its table",
    "more chains are available than the ring holds",
    "a chain loops or is too long",
    "a buffer lies outside guest memory",
    "a buffer lies outside guest memory",
    "a buffer to ",  # fill is read-only, or: send is writable
    "an indirect table has a bad address or length",
    "an indirect descriptor stands where none may",
]
GOOD_USES = 12 + 6  # During the offences, and during the storms.


def run_rogue(lab, *flags, **options):
    """Returns the monitor once it has ended well, and how often each device had a fault."""
    good_disk, metrics = lab.disk(MIB), lab.path("metrics")
    flags += ("--cpus", 2, "--disk", lab.disk(MIB), "--disk", good_disk, "--net", lab.tap().flag)
    flags += ("--vsock", lab.path("vsock"), "--metrics-path", metrics)
    guest = lab.start(*flags, kernel=ROGUE, initrd=None, **options)
    assert guest.ending() == (0, "poweroff"), guest.stdout.text

    assert guest.stdout.text == "." * GOOD_USES + "\nrogue: done\n"
    sectors = b"".join(bytes([number + 1]) * 512 for number in range(GOOD_USES))
    assert good_disk.read_bytes() == sectors.ljust(MIB, b"\0")
    return guest, [device["faults"] for device in json.loads(metrics.read_text())["devices"]]


def test_good_devices_go_on_while_others_are_broken(lab):
    guest, (disk, good_disk, net, vsock, console) = run_rogue(lab)
    assert min(disk, net, vsock) >= len(OFFENCES)
    assert (good_disk, console) == (0, 0)
    events = guest.events("fault")
    assert {event["device"] for event in events} == {"disk0", "net0", "vsock"}


def test_its_trace_reproduces_every_fault(lab):
    trace = lab.path("trace")
    guest, counts = run_rogue(lab, "--trace", trace, program=TRACING_VMM)
    devices = replay(trace)["devices"]
    faults = [device["faults"] for device in devices.values()]
    assert [sum(fault["count"] for fault in each) for each in faults] == counts
    for victim in ("block0", "net0", "vsock"):
        reasons = [fault["reason"] for fault in devices[victim]["faults"]]
        for reason, offence in zip(reasons, dict.fromkeys(OFFENCES), strict=False):
            assert reason.startswith(offence)
        assert len(reasons) >= len(set(OFFENCES))
    assert guest.events("fault")[0]["reason"] in OFFENCES

    loop = next(fault for fault in devices["net0"]["faults"] if "loops" in fault["reason"])
    part = lab.path("part")
    flags = ["--device", "net0", "--until", loop["index"], "--save", part]
    run(THIMBLE, "replay", *flags, trace)
    assert replay(part)["devices"]["net0"]["faults"][-1]["reason"] == loop["reason"]
