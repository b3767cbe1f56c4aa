"""The block device under Linux's driver, on both engines."""

import os
import signal
from errno import ENOSPC
from pathlib import Path

import pytest

from harness.api import boot_and_serve
from harness.lab import MIB
from harness.process import run, wait_until
from harness.tiny_kernel import HALT, start_tiny

ODD_BYTES = 300_000_000
LAST_SECTOR, TAIL_BYTES = divmod(ODD_BYTES, 512)


class Disks:
    """One guest with a disk of each kind. `files` has the host's paths, `names` the guest's."""

    def __init__(self, lab):
        self.freezable = lab.mount(lab.loop_device(lab.disk(ext4=True)))
        self.files = {
            "plain": lab.disk(),
            "direct": lab.disk(),
            "device": lab.disk(),
            "readonly": lab.disk(),
            "odd": lab.disk(ODD_BYTES),
            "empty": lab.disk(0),
            "slow": self.freezable / "disk",
            "full": lab.mount("-t", "tmpfs", "-o", "size=1M", "tmp") / "disk",
            "failing": lab.mount("-t", "tmpfs", "-o", "size=4k", "tmp") / "disk",
        }
        for name in ("slow", "full", "failing"):
            self.files[name].touch()
            os.truncate(self.files[name], 4 * MIB)
        self.files["failing"].with_name("filler").write_bytes(bytes(4096))
        self.flags = self.files | {
            name: lab.loop_device(self.files[name]) for name in ("device", "slow", "failing")
        }
        self.flags["direct"] = f"{self.files['direct']},direct"
        self.flags["readonly"] = f"{self.files['readonly']},ro,serial=twenty-letters-long0"
        self.names = {name: f"vd{chr(ord('a') + i)}" for i, name in enumerate(self.files)}
        self.guest = lab.boot(*(word for flag in self.flags.values() for word in ("--disk", flag)))

    def shell(self, name, command):
        """Gives the command $disk and $sys, the disk's node and its directory in sysfs."""
        return f"disk=/dev/{self.names[name]} sys=/sys/block/{self.names[name]}; {command}"

    def run(self, name, command):
        return self.guest.run(self.shell(name, command))

    def fails(self, name, command):
        status, output = self.guest.attempt(self.shell(name, command))
        assert status != 0, output
        return output

    def errors(self, name):
        events = self.guest.events("disk_error")
        return [event for event in events if event["path"] == str(self.flags[name]).split(",")[0]]


@pytest.fixture(scope="module", params=["io_uring", "fallback"])
def disks(request, module_lab):
    module_lab.sysctl("kernel.io_uring_disabled", 0 if request.param == "io_uring" else 2)
    disks = Disks(module_lab)
    module_lab.sysctl("kernel.io_uring_disabled", 0)
    descriptors = map(os.readlink, (disks.guest.threads()["block0"] / "fd").iterdir())
    assert ("anon_inode:[io_uring]" in descriptors) == (request.param == "io_uring")
    yield disks
    disks.guest.kill()


def read_at(path, offset, length):
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


@pytest.mark.parametrize("name", ["plain", "direct", "device"])
def test_data_crosses_both_ways(lab, disks, name):
    endpoint = f"file:{(disks.flags if name == 'device' else disks.files)[name]}"
    lab.probe("send", endpoint, 1, 4 * MIB).succeed()
    disks.run(name, f"probe receive direct:$disk 1 {4 * MIB} && probe send file:$disk 2 3000001")
    lab.probe("receive", endpoint, 2, 3000001).succeed()


def test_a_serial_number_of_the_full_length(disks):
    assert disks.run("readonly", "cat $sys/serial") == "twenty-letters-long0"


def test_a_read_only_disk(disks):
    assert disks.run("readonly", "cat $sys/ro") == "1"
    disks.fails("readonly", "probe send direct:$disk 1 4096")
    assert read_at(disks.files["readonly"], 0, 4096) == bytes(4096)


def test_discard_frees_the_hosts_blocks(disks):
    disks.run("plain", f"probe send direct:$disk 1 {MIB}")
    assert disks.files["plain"].stat().st_blocks * 512 >= MIB
    disks.run("plain", "blkdiscard $disk")
    assert disks.files["plain"].stat().st_blocks == 0


def test_write_zeroes_clears_just_its_range(disks):
    assert int(disks.run("plain", "cat $sys/queue/write_zeroes_max_bytes")) > 0
    disks.run("plain", "printf %16384s | dd of=$disk conv=fsync && probe zero $disk 4608 8192")
    assert read_at(disks.files["plain"], 0, 16384) == b" " * 4608 + bytes(8192) + b" " * 3584


def test_an_empty_disk(disks):
    assert disks.run("empty", "cat $sys/size $disk") == "0"


def test_the_last_sector_of_an_odd_size_is_padded_and_never_grows(disks):
    path = disks.files["odd"]
    with path.open("r+b") as file:
        file.seek(ODD_BYTES - TAIL_BYTES)
        file.write(b"a" * TAIL_BYTES)
    assert disks.run("odd", "cat $sys/size") == str(LAST_SECTOR + 1)
    read = f"dd if=$disk skip={LAST_SECTOR} iflag=direct status=none | tr '\\0' 0"
    assert disks.run("odd", read) == "a" * TAIL_BYTES + "0" * (512 - TAIL_BYTES)

    write = f"dd of=$disk seek={LAST_SECTOR} iflag=fullblock conv=sync,fsync"
    disks.run("odd", f"printf %{TAIL_BYTES}s | {write}")
    assert "error" in disks.fails("odd", f"printf %0512d 0 | {write}")
    assert path.stat().st_size == ODD_BYTES
    assert read_at(path, ODD_BYTES - TAIL_BYTES, 512) == b" " * TAIL_BYTES


def test_a_full_host_disk_fails_the_sync_keeps_the_rest_and_is_told_once(lab, disks):
    disks.run("full", f"probe send file:$disk 1 {MIB // 2}")
    for _ in range(2):
        disks.fails("full", "dd if=/dev/zero of=$disk bs=1M seek=1 count=2 conv=fsync")
    lab.probe("receive", f"file:{disks.files['full']}", 1, MIB // 2).succeed()
    disks.run("full", "probe send direct:$disk 2 65536 && probe receive direct:$disk 2 65536")

    index = list(disks.files).index("full")
    (event,) = wait_until(lambda: disks.errors("full"), "the event")
    assert (event["device"], event["index"], event["errno"]) == (f"disk{index}", index, ENOSPC)
    assert event["reason"] == "No space left on device"
    assert disks.guest.stderr.text.count(f"cannot write disk {disks.files['full']}") == 1
    assert not disks.errors("odd") and not disks.errors("readonly")


WRITE_UNSYNCED = "probe send - 1 65536 | dd of=$disk bs=64k iflag=fullblock oflag=direct"


def test_a_flush_waits_for_the_hosts_sync(lab, disks):
    """The host's sync of a loop device cannot end while the file system under that is frozen."""
    in_flight = Path("/sys/block", Path(disks.flags["slow"]).name, "inflight")
    run("fsfreeze", "--freeze", disks.freezable)
    try:
        disks.run("slow", f"{WRITE_UNSYNCED}; rm -f /tmp/flushed")
        disks.run("slow", "(sync $disk && touch /tmp/flushed) &")
        wait_until(lambda: in_flight.read_text().split() != ["0", "0"], "the host's sync")
        disks.run("plain", "probe send direct:$disk 1 4096 && test ! -e /tmp/flushed")
    finally:
        run("fsfreeze", "--unfreeze", disks.freezable)
    disks.guest.run("until test -e /tmp/flushed; do sleep 0.1; done")
    lab.probe("receive", f"file:{disks.files['slow']}", 1, 65536).succeed()


def test_no_flush_succeeds_once_the_hosts_sync_has_failed(disks):
    disks.run("failing", WRITE_UNSYNCED)
    for _ in range(2):
        assert "error" in disks.fails("failing", "sync $disk")
    wait_until(lambda: disks.errors("failing"), "the event")


def test_a_disk_error_is_told_before_a_pause_and_before_the_exit(lab):
    """The second disk takes the write into the host's cache, so only the last sync fails."""
    small = lab.mount("-t", "tmpfs", "-o", "size=4k", "tmp")
    (small / "filler").write_bytes(bytes(4096))
    for name in ("full", "failing"):
        (small / name).touch()
        os.truncate(small / name, MIB)
    failing = lab.loop_device(small / "failing")
    guest, api = boot_and_serve(lab, "--disk", small / "full", "--disk", failing)
    guest.run(f"for disk in /dev/vda /dev/vdb; do {WRITE_UNSYNCED}; done")
    api.patch("/vm", state="Paused")
    guest.send_signal(signal.SIGTERM)
    assert guest.ending() == (1, "error")
    told = [(event["event"], event.get("index")) for event in guest.events()[-4:]]
    assert told == [("disk_error", 0), ("paused", None), ("disk_error", 1), ("exit", None)]


def test_synced_data_survives_a_killed_monitor(lab):
    disk = lab.disk(ext4=True)
    guest = lab.boot("--disk", disk)
    guest.run(f"mount /dev/vda /mnt && probe send file:/mnt/kept 1 {2 * MIB} && sync")
    guest.begin(f"echo writing; while :; do probe send file:/mnt/other 2 {MIB}; done")
    guest.console.wait_for("writing")
    guest.send_signal(signal.SIGKILL)
    guest.wait()
    lab.boot("--disk", disk).run(f"mount /dev/vda /mnt && probe receive file:/mnt/kept 1 {2 * MIB}")


def test_a_raw_disk_stays_usable_after_its_guest_wrote_the_qcow2_magic(lab):
    disk = lab.disk()
    writer = lab.start_script(r"printf 'QFI\373\0\0\0\3' >/dev/vda; poweroff -f", "--disk", disk)
    assert writer.ending() == (0, "poweroff")
    assert read_at(disk, 0, 3) == b"QFI"
    start_tiny(lab, HALT, "--disk", disk).wait_event("start")
