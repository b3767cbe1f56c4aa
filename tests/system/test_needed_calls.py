"""Every rule of every filter is needed: real workloads use it on its thread, or a reason is here.

The host kernel's tracepoints do the watching, so the monitors run as they always do. A call counts
once its thread is filtered, and a rule that holds without an API must be used without one.
"""

import json
import os
import re
import signal
import socket

from harness.api import serve, unix_connect
from harness.lab import MIB
from harness.monitor import Shell
from harness.paths import ARCH, ROOT
from harness.process import Output, wait_until
from harness.terminal import Terminal
from harness.tiny_kernel import HALT, UNDEFINED, start_tiny, tiny_kernel
from harness.tracee import call_numbers

# The threads of tests/surface/everything.json, which has every filter.
DEVICES = {"block0", "block1", "net0", "vsock", "console"}
RAM_START = 0 if ARCH == "x86_64" else 1024 * MIB

# What no workload can be sure to use: {rule: (threads, why it is needed)}.
SELDOM = {
    "futex FUTEX_WAIT_PRIVATE": (
        {"control", *DEVICES},
        "Two threads may want a lock at once; and a failed thread waits for the clean-up",
    ),
    "exit_group": (
        {"vcpu0", *DEVICES},
        "A failed thread ends the process itself if the control thread has not within 5 s",
    ),
}
if ARCH == "x86_64":
    SELDOM["ioctl KVM_IRQ_LINE"] = (
        {"control"},
        "An interrupt may be pending just as the guest moves or unmasks its pin",
    )

SYSTEM_CALL = re.compile(r"^ *(\S+)-(\d+) .* sys_enter: NR (\d+) \((.*)\)$", re.MULTILINE)
RING_OPERATION = re.compile(r" io_uring_submit_req: .* opcode (\w+),")


class Tracer:
    def __init__(self, lab):
        self.dir = lab.mount("-t", "tracefs", "tracefs") / "instances/needed"
        self.dir.mkdir()
        lab.defer(self.dir.rmdir)
        names = ["thimble-vmm", "vcpu0", *DEVICES]
        self.write("buffer_size_kb", 8192)
        self.write("events/raw_syscalls/filter", "||".join(f'comm == "{name}"' for name in names))
        self.write("events/raw_syscalls/sys_enter/enable", 1)
        self.write("events/io_uring/io_uring_submit_req/enable", 1)

    def write(self, name, value):
        (self.dir / name).write_text(str(value))

    def take(self):
        """Since the last time: the (thread, number, arguments) of calls, and ring operations."""
        text = (self.dir / "trace").read_text()
        self.write("trace", "")
        calls, filtered = set(), set()
        for name, thread_id, number, arguments in SYSTEM_CALL.findall(text):
            if thread_id in filtered:
                calls.add(("control" if name == "thimble-vmm" else name, int(number), arguments))
            elif int(number) == call_numbers()["seccomp"]:
                filtered.add(thread_id)
        return calls, set(RING_OPERATION.findall(text))


def is_used(rule, thread, calls):
    pins = rule["arguments"]
    return any(
        all(int(arguments.split(",")[pin["index"]], 16) == pin["value"] for pin in pins)
        for name, number, arguments in calls
        if (name, number) == (thread, rule["number"])
    )


def two_disks(lab):
    return [
        f"--disk={lab.disk()},{options}" for options in ("engine=io_uring,direct", "engine=sync")
    ]


def use_every_device(lab):
    link, vsock, console = lab.tap(), lab.path("vsock"), lab.path("console")
    flags = ["--net", link.flag, "--vsock", vsock, "--console", f"socket={console}"]
    owned, owner = os.pipe()
    guest = lab.start(*two_disks(lab), *flags, "--owner-fd", owned, pass_fds=[owned])
    os.close(owned)
    guest.wait_event("start")
    with unix_connect(console) as client, unix_connect(console) as second:
        assert second.recv(1) == b""
        client.setblocking(True)
        shell = Shell(Output(os.dup(client.fileno())), client.fileno()).wait_ready()
        for disk in ("/dev/vda", "/dev/vdb"):
            shell.run(f"dd if={disk} of={disk} count=1 conv=fsync && blkdiscard {disk}")
        shell.run(
            f"{link.guest_setup()} && ip link set eth0 mtu 9000 && ping -c 1 -s 8000 {link.host}"
        )
        hosts = [
            lab.probe("answer", f"unix-listen:{vsock}_52", 1, MIB // 16),
            lab.probe("exchange", f"guest:{vsock}:53", 1, 100),
        ]
        shell.run(f"probe exchange vsock:52 1 {MIB // 16} && probe exchange vsock-listen:53 1 100")
        for host in hosts:
            host.succeed()
        os.close(owner)
        assert guest.ending() == (0, "stopped")


def crash_on_a_terminal(lab):
    """A socket cannot be opened anew, so as stderr it is unblocked for everybody."""
    ours, its = socket.socketpair()
    with ours, its:
        guest = start_tiny(lab, UNDEFINED, stderr=its, **Terminal(lab).streams)
        assert guest.ending() == (3, "crash")


def wait_until_in_guest(guest):
    call = guest.threads()["vcpu0"] / "syscall"
    wait_until(lambda: call.read_text().startswith(f"{call_numbers()['ioctl']} "), "KVM_RUN")


def use_the_api(lab):
    flags = ["--kernel", tiny_kernel(lab, HALT), "--memory", "16M", "--track-dirty-pages"]
    guest, api = serve(lab, *flags, *two_disks(lab))
    api.patch("/drives/disk0", drive_id="disk0", path_on_host=lab.loop_device(lab.disk()))
    api.patch("/drives/disk1", drive_id="disk1", path_on_host=lab.disk())
    wait_until_in_guest(guest)
    api.patch("/vm", state="Paused")
    for kind in ("Full", "Full", "Diff"):
        api.put("/snapshot/create", snapshot_dir=lab.dir / kind, snapshot_type=kind)
    api.put("/memory", action="Discard", ranges=[RAM_START + 8 * MIB, MIB])
    api.patch("/vm", state="Resumed")
    wait_until_in_guest(guest)
    guest.send_signal(signal.SIGTERM)
    assert guest.ending() == (0, "stopped")


def test_every_rule_is_used_or_has_a_reason(lab, thimble):
    config = ROOT / "tests/surface/everything.json"
    report = json.loads(thimble("surface", "--json", "--config-file", config))
    tracer = Tracer(lab)
    use_every_device(lab)
    crash_on_a_terminal(lab)
    without_api, ring_operations = tracer.take()
    use_the_api(lab)
    with_api, _ = tracer.take()

    rules, unused = set(), set()
    for thread in ["control", "vcpu0", *DEVICES]:
        for rule in report["threads"][thread]["calls"]:
            name = " ".join([rule["name"], *(pin["name"] for pin in rule["arguments"])])
            rules.add((name, thread))
            if not is_used(rule, thread, with_api if rule["api_only"] else without_api):
                unused.add((name, thread))
    print(f"{len(rules) - len(unused)} of {len(rules)} were used; not", sorted(unused))

    excused = {(name, thread) for name, (threads, _) in SELDOM.items() for thread in threads}
    assert excused <= rules, "a reason has outlived its rule"
    assert unused <= excused, "remove the rule, use it in a workload, or give its reason"
    assert ring_operations == set(report["union"]["io_uring"])
