"""Snapshots through the monitor's API: their files, diffs, failures and refusals."""

import functools
import itertools
import json
import lzma
import os
import shutil
import signal
import struct
import time
import zlib
from mmap import PAGESIZE
from pathlib import Path

import pytest

from harness.api import boot_and_serve, serve
from harness.process import run
from harness.sandbox import memory_kib
from harness.saved_state import host_tsc_khz, with_tsc_khz
from harness.tiny_kernel import HALT, tiny_kernel
from harness.tracee import Tracee

MIB = 1 << 20
HEADER_BYTES = 80
MIDR_EL1, ID_AA64PFR0_EL1 = 0x603000000013C000, 0x603000000013C020
FORMAT_1 = Path(__file__).parent.parent / "data/snapshot-format-1"


def extents(path):
    with open(path, "rb") as file:
        end = 0
        while True:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:
                return
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            yield start, os.pread(file.fileno(), end - start, start)


def pages(*paths):
    """The pages that are not zeros, once each memory file is laid over those before it."""
    merged = {
        start + at: data[at : at + PAGESIZE]
        for start, data in itertools.chain(*map(extents, paths))
        for at in range(0, len(data), PAGESIZE)
    }
    return {offset: page for offset, page in merged.items() if page != bytes(PAGESIZE)}


def save(lab, api, kind="Full", directory=None):
    directory = directory or lab.path("saved")
    api.patch("/vm", state="Paused")
    api.put("/snapshot/create", snapshot_dir=directory, snapshot_type=kind)
    return directory


def stop(guest):
    guest.send_signal(signal.SIGTERM)
    assert guest.ending() == (0, "stopped")


def serve_tiny(lab, *flags):
    return serve(lab, "--kernel", tiny_kernel(lab, HALT), "--memory", 4, *flags)


def test_a_base_and_its_diffs_equal_a_full_snapshot(lab):
    """Linux takes memory from the top, so the disk writes above 4 GiB, unseen by KVM."""
    disk = lab.disk()
    lab.probe("send", f"file:{disk}", 5, MIB).succeed()
    guest, api = boot_and_serve(lab, "--memory", "3200M", "--disk", disk, "--track-dirty-pages")
    guest.run("probe send file:/tmp/data 6 1000000")
    chain, accumulated = [save(lab, api)], lab.path("accumulated")
    shutil.copytree(chain[0], accumulated, copy_function=lambda *ends: run("cp", *ends))

    for command in (
        "probe receive file:/dev/vda 5 1048576",
        "cat /dev/zero | head -c 1000000 1<>/tmp/data",
    ):
        api.patch("/vm", state="Resumed")
        guest.run(command)
        chain.append(save(lab, api, "Diff"))
    full = save(lab, api)

    expected = pages(full / "memory")
    assert pages(*(part / "memory" for part in chain)) == expected
    assert max(pages(chain[1] / "memory")) >= 3072 * MIB
    assert any(bytes(8192) in data for _, data in extents(chain[2] / "memory"))
    assert (full / "memory").stat().st_size == 3200 * MIB
    huge_pages = {offset // (2 * MIB) for offset in expected}
    assert sum(len(data) for _, data in extents(full / "memory")) == len(huge_pages) * 2 * MIB

    assert "lacks its base" in lab.monitor("--restore", chain[2]).refusal()
    message = api.refusal("PUT", "/snapshot/create", snapshot_dir=accumulated, snapshot_type="Diff")
    assert "not this guest's latest snapshot" in message


def test_clones_are_apart_and_outlive_their_files(lab):
    guest, api = boot_and_serve(lab, "--memory", 48)
    guest.run("echo parent >/tmp/name")
    saved = save(lab, api)
    guest_seconds = time.time()
    before = pages(saved / "memory")

    first, first_api = serve(lab, "--restore", saved)
    second = lab.monitor("--restore", saved)
    first.run("echo first >/tmp/name")
    assert second.run("cat /tmp/name") == "parent"
    assert pages(saved / "memory") == before
    assert int(second.run("date +%s")) >= int(guest_seconds)

    # This replaces the files that both have mapped, with a snapshot that needs no other.
    save(lab, first_api, directory=saved)
    assert second.run("cat /tmp/name") == "parent"
    assert lab.monitor("--restore", saved).run("cat /tmp/name") == "first"


def test_a_full_disk_costs_neither_the_snapshot_nor_the_guest(lab):
    small = lab.mount("-t", "tmpfs", "-o", "size=96m", "small")
    guest, api = boot_and_serve(lab, "--memory", 48, "--track-dirty-pages")
    saved = save(lab, api, directory=small / "saved")
    before = (saved / "state").read_bytes(), pages(saved / "memory")
    api.patch("/vm", state="Resumed")
    guest.run("echo later >/tmp/name")
    api.patch("/vm", state="Paused")

    with open(small / "filler", "wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(small).free - MIB)
    two_paths = {"snapshot_path": saved / "state", "mem_file_path": saved / "memory"}
    for place, kind in itertools.product([{"snapshot_dir": saved}, two_paths], ["Full", "Diff"]):
        assert "No space left" in api.refusal(
            "PUT", "/snapshot/create", snapshot_type=kind, **place
        )
    assert ((saved / "state").read_bytes(), pages(saved / "memory")) == before
    assert {path.name for path in small.rglob("*")} == {"saved", "state", "memory", "filler"}

    (small / "filler").unlink()
    api.put("/snapshot/create", snapshot_type="Diff", **two_paths)
    assert lab.monitor("--restore", saved).run("cat /tmp/name") == "later"
    api.patch("/vm", state="Resumed")
    guest.power_off()


@pytest.mark.parametrize(
    ("as_directory", "call", "nth", "survivor"),
    [
        (True, "pwritev2", 3, "earlier"),
        (True, "renameat2", 2, "earlier"),
        (False, "renameat2", 1, "earlier"),
        (False, "renameat2", 2, "later"),
    ],
)
def test_a_crash_leaves_a_whole_snapshot(lab, warm, as_directory, call, nth, survivor):
    saved = lab.path("saved")
    run("cp", "-r", warm, saved)
    guest, api = serve(lab, "--restore", saved)
    guest.run("echo later >/tmp/name")
    api.patch("/vm", state="Paused")

    two_paths = {"snapshot_path": saved / "state", "mem_file_path": saved / "memory"}
    place = {"snapshot_dir": saved} if as_directory else two_paths
    control = Tracee(guest.threads()["control"])
    api.request("PUT", "/snapshot/create", json.dumps(place, default=str))
    control.kill_before(call, nth)
    assert guest.wait() == -signal.SIGKILL

    guest, api = serve(lab, "--restore", saved)
    assert guest.run("cat /tmp/name") == survivor
    api.patch("/vm", state="Paused")
    api.put("/snapshot/create", **place)
    assert not list(lab.dir.rglob("*.thimble-new"))


def test_a_snapshot_whose_second_rename_failed_is_whole_and_can_be_taken_again(lab, warm):
    saved = lab.path("saved")
    run("cp", "-r", warm, saved)
    guest, api = serve(lab, "--restore", saved)
    guest.run("echo later >/tmp/name")
    api.patch("/vm", state="Paused")
    place = {"snapshot_path": saved / "state", "mem_file_path": saved / "memory"}

    run("chattr", "+i", saved / "state")
    try:
        assert f"cannot put {saved}/state in" in api.refusal("PUT", "/snapshot/create", **place)
        assert "cannot finish the last" in api.refusal("PUT", "/snapshot/create", **place)
        assert lab.monitor("--restore", saved).run("cat /tmp/name") == "later"
    finally:
        run("chattr", "-i", saved / "state")
    api.put("/snapshot/create", **place)
    assert sorted(os.listdir(saved)) == ["memory", "state"]
    lab.monitor("--restore", saved).wait_event("start")


@pytest.fixture(scope="module")
def warm(module_lab):
    guest, api = boot_and_serve(module_lab, "--memory", 48)
    guest.run("echo earlier >/tmp/name")
    saved = save(module_lab, api)
    stop(guest)
    return saved


def resealed(state):
    return state[:-4] + struct.pack("<I", zlib.crc32(state[:-4]))


def with_bits(state, offset, bits):
    return state[:offset] + bytes([state[offset] | bits]) + state[offset + 1 :]


def cpu_model_offset(state):
    return HEADER_BYTES + 7 + struct.unpack_from("<I", state, HEADER_BYTES + 3)[0]


def with_register_bits(register, offset, bits):
    """Changes an arm64 register, or with an offset below 8 its ID."""
    id_bytes = struct.pack("<Q", register)
    return lambda state: resealed(with_bits(state, state.index(id_bytes) + offset, bits))


def with_vmx(state):
    """Sets ECX bit 5 of CPUID leaf 1, the second leaf after the configuration."""
    leaves = cpu_model_offset(state) + 16
    assert struct.unpack_from("<I", state, leaves + 28) == (1,)
    return resealed(with_bits(state, leaves + 28 + 20, 1 << 5))


only_x86 = functools.partial(pytest.param, marks=pytest.mark.x86_64)
only_arm = functools.partial(pytest.param, marks=pytest.mark.arm64)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda state: state[:-100], "truncated"),
        (lambda state: state[:2000] + bytes([state[2000] ^ 4]) + state[2001:], "checksum"),
        (lambda state: resealed(with_bits(state, 8, 2)), "format 3"),
        (lambda state: resealed(with_bits(state, HEADER_BYTES + 1, 1)), "another architecture"),
        only_x86(lambda state: resealed(with_bits(state, len(state) - 16, 1)), "I/O APIC entry"),
        only_x86(with_vmx, "this host lacks: vmx;"),
        only_arm(lambda s: resealed(with_bits(s, cpu_model_offset(s) + 8, 1)), "counter runs at"),
        only_arm(with_register_bits(MIDR_EL1, 11, 0x80), "another CPU model"),
        only_arm(with_register_bits(MIDR_EL1, 6, 0x80), "more than 128 bits"),
        only_arm(with_register_bits(ID_AA64PFR0_EL1, 12, 1), "register 0x603000000013c020"),
    ],
    ids=["cut", "flipped", "newer", "arch", "ioapic", "feature", "counter", "model", "wide", "sve"],
)
def test_a_wrong_state_file_is_refused_by_name(lab, warm, change, complaint):
    (lab.dir / "state").write_bytes(change((warm / "state").read_bytes()))
    (lab.dir / "memory").symlink_to(warm / "memory")
    assert complaint in lab.monitor("--restore", lab.dir).refusal()


def test_a_wrong_memory_file_is_refused_by_name(lab, warm):
    guest, api = serve(lab, "--restore", warm)
    guest.run("true")
    later = save(lab, api)
    shutil.copy(warm / "state", later)
    assert "belongs to another snapshot" in lab.monitor("--restore", later).refusal()
    os.truncate(later / "memory", MIB)
    assert "truncated" in lab.monitor("--restore", later).refusal()


def prefault_list(lab, *runs, extra=b""):
    path = lab.path("list")
    path.write_bytes(b"".join(struct.pack("<QQ", *numbers) for numbers in runs) + extra)
    return path


def test_listed_pages_are_copied_and_keep_their_content(lab, warm):
    listed = prefault_list(lab, (0, 20 * MIB), (0, 0), (40 * MIB, 8 * MIB))
    guest = lab.monitor("--restore", warm, "--prefault", listed)
    assert guest.run("cat /tmp/name") == "earlier"
    assert 28 <= memory_kib(guest.pid, "RssAnon") / 1024 < 38
    assert "prefault" not in guest.stderr.text


@pytest.mark.parametrize(
    ("runs", "extra"),
    [
        ([(48 * MIB, PAGESIZE)], b""),
        ([(PAGESIZE, 2**64 - PAGESIZE)], b""),
        ([(0, 1)], b""),
        ([], b"odd"),
        ([(0, PAGESIZE)] * 1024, b""),
    ],
    ids=["outside", "wrapping", "part", "cut", "long"],
)
def test_a_bad_prefault_list_is_ignored_whole(lab, warm, runs, extra):
    listed = prefault_list(lab, (0, 20 * MIB), *runs, extra=extra)
    guest = lab.monitor("--restore", warm, "--prefault", listed)
    assert guest.run("cat /tmp/name") == "earlier"
    guest.stderr.wait_for("ignoring prefault list")
    assert memory_kib(guest.pid, "RssAnon") / 1024 < 20


def test_a_missing_prefault_list_is_refused(lab, warm):
    monitor = lab.monitor("--restore", warm, "--prefault", lab.dir / "none")
    assert "cannot open prefault list" in monitor.refusal()


@pytest.mark.x86_64
def test_memory_in_more_pieces_than_can_be_mapped_is_restored_whole(lab):
    tmpfs = lab.mount("-t", "tmpfs", "memory")
    _, api = serve_tiny(lab, "--memory", 160)
    saved = save(lab, api, directory=tmpfs / "saved")
    scattered = range(16 * MIB, 160 * MIB, 2 * PAGESIZE)
    with open(saved / "memory", "r+b", buffering=0) as memory:
        for offset in scattered:
            os.pwrite(memory.fileno(), b"%d" % offset, offset)
    blocks = (saved / "memory").stat().st_blocks

    _, api = serve(lab, "--restore", saved)
    again = save(lab, api, directory=saved.with_name("again")) / "memory"
    found = pages(again)
    assert all(found[offset].rstrip(b"\0") == b"%d" % offset for offset in scattered)
    assert (saved / "memory").stat().st_blocks == blocks


@pytest.mark.x86_64
def test_whole_huge_pages_on_tmpfs_are_restored_up_to_an_odd_end(lab):
    tmpfs = lab.mount("-t", "tmpfs", "memory")
    _, api = serve_tiny(lab, "--memory", 33)
    saved = save(lab, api, directory=tmpfs / "saved")
    with open(saved / "memory", "r+b", buffering=0) as memory:
        for first_mib, size_mib in (20, 4), (26, 2), (32, 1):
            os.pwrite(memory.fileno(), os.urandom(size_mib * MIB), first_mib * MIB)
    blocks = (saved / "memory").stat().st_blocks

    clone, api = serve(lab, "--restore", saved)
    clone.wait_event("start")
    maps = Path(f"/proc/{clone.pid}/maps").read_text().splitlines()
    offsets = [int(line.split()[2], 16) // MIB for line in maps if line.endswith("/memory")]
    assert offsets[-3:] == [20, 26, 32]
    again = save(lab, api, directory=tmpfs / "again") / "memory"
    assert again.read_bytes()[20 * MIB :] == (saved / "memory").read_bytes()[20 * MIB :]
    assert (saved / "memory").stat().st_blocks == blocks


def test_a_disk_must_be_of_the_saved_size(lab):
    guest, api = serve_tiny(lab, "--disk", lab.disk(MIB))
    saved = save(lab, api)
    stop(guest)
    assert "block disk0" in lab.monitor("--restore", saved, "--disk", lab.disk(2 * MIB)).refusal()
    lab.monitor("--restore", saved, "--disk", lab.disk(MIB)).wait_event("start")


@pytest.mark.arm64
def test_the_most_vcpus_are_saved_and_restored(lab):
    """Past 16, the interrupt controller no longer knows a vCPU by its number."""
    _, api = serve_tiny(lab, "--cpus", 32)
    saved = save(lab, api)
    _, api = serve(lab, "--restore", saved)
    assert api.get("/machine-config")["vcpu_count"] == 32
    save(lab, api)


def test_a_diff_onto_a_diff_builds_on_the_first_ones_base(lab):
    _, api = serve_tiny(lab, "--track-dirty-pages")
    base, diff = save(lab, api), save(lab, api, "Diff")
    save(lab, api, "Diff", diff)
    assert (diff / "state").read_bytes()[32:48] == (base / "state").read_bytes()[16:32]


def test_nothing_but_a_snapshot_is_replaced(lab):
    _, api = serve_tiny(lab)
    saved = save(lab, api)
    (saved / "notes").touch()
    assert "holds notes" in api.refusal("PUT", "/snapshot/create", snapshot_dir=saved)
    os.mkfifo(lab.dir / "fifo")
    for memory, complaint in (("fifo", "not a regular file"), ("./state", "different paths")):
        paths = {"snapshot_path": lab.dir / "state", "mem_file_path": f"{lab.dir}/{memory}"}
        assert complaint in api.refusal("PUT", "/snapshot/create", **paths)
    assert "track_dirty_pages" in api.refusal(
        "PUT", "/snapshot/create", snapshot_dir=lab.path("diff"), snapshot_type="Diff"
    )


def unpack_format_1(lab):
    """tests/data/snapshot-format-1/README.md says how it was made."""
    shutil.copy(FORMAT_1 / "state", lab.dir)
    (lab.dir / "memory").write_bytes(lzma.decompress((FORMAT_1 / "memory.xz").read_bytes()))


@pytest.mark.arm64
def test_a_snapshot_from_x86_is_refused(lab):
    unpack_format_1(lab)
    assert "taken on another architecture" in lab.monitor("--restore", lab.dir).refusal()


@pytest.mark.x86_64
def test_a_snapshot_of_format_1_still_opens(lab):
    unpack_format_1(lab)
    (lab.dir / "state").write_bytes(with_tsc_khz((FORMAT_1 / "state").read_bytes(), host_tsc_khz()))
    lab.disk(MIB).rename(lab.dir / "disk")
    _, api = serve(lab, cwd=lab.dir)
    taps = [{"iface_id": "net0", "host_dev_name": lab.tap().name}]
    api.put("/snapshot/load", snapshot_path="state", mem_file_path="memory", network_overrides=taps)

    config = api.get("/vm/config")
    assert (config["machine-config"]["vcpu_count"], config["machine-config"]["mem_size_mib"]) == (
        2,
        48,
    )
    assert config["network-interfaces"][0]["guest_mac"] == "02:00:00:00:00:01"
    assert (config["drives"][0]["path_on_host"], config["vsock"]["guest_cid"]) == ("disk", 7)
    # The second vCPU's general registers come back out of KVM as they went in.
    assert (FORMAT_1 / "registers").read_bytes() in (save(lab, api) / "state").read_bytes()
