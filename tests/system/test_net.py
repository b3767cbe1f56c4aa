"""The network device under Linux's driver, on a tap and on passt."""

import fcntl
import os
import struct
from pathlib import Path

import pytest

from harness.lab import MIB, ip
from harness.process import AS_TESTER

MAC = "02:00:00:12:34:56"
FEATURE_BITS = {
    "CSUM": 0,
    "GUEST_CSUM": 1,
    "GUEST_TSO4": 7,
    "GUEST_TSO6": 8,
    "HOST_TSO4": 11,
    "HOST_TSO6": 12,
    "MRG_RXBUF": 15,
    "INDIRECT_DESC": 28,
    "EVENT_IDX": 29,
    "VERSION_1": 32,
}


@pytest.fixture(scope="module")
def link(module_lab):
    return module_lab.tap()


@pytest.fixture(scope="module")
def guest(module_lab, link):
    guest = module_lab.boot("--net", f"{link.flag},mac={MAC}")
    guest.run(link.guest_setup())
    return guest


def exchange(lab, guest, host_address, size_bytes=MIB):
    host = lab.probe("exchange", f"tcp-listen:{host_address}:5000", 1, size_bytes)
    guest.run(f"probe exchange tcp:{host_address}:5000 1 {size_bytes}")
    host.succeed()


def test_the_guest_gets_its_mac_and_the_fast_features(guest):
    assert guest.run("cat /sys/class/net/eth0/address") == MAC
    negotiated = guest.run("cat /sys/class/net/eth0/device/features")
    assert [name for name, bit in FEATURE_BITS.items() if negotiated[bit] != "1"] == []


@pytest.mark.parametrize("version", [4, 6])
def test_tcp_crosses_both_ways_in_frames_larger_than_the_mtu(lab, guest, link, version):
    if version == 6:
        ip(f"addr add fd00::1/64 dev {link.name} nodad")
        guest.run(
            "echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip addr add fd00::2/64 dev eth0;"
            "while ip addr show eth0 | grep -q tentative; do sleep 0.1; done"
        )
    address = f"{link.host if version == 4 else 'fd00::1'}:5000"
    for host_mode, guest_mode, counter in ("send", "receive", "tx"), ("receive", "send", "rx"):
        frames = Path("/sys/class/net", link.name, f"statistics/{counter}_packets")
        before = int(frames.read_text())
        host = lab.probe(host_mode, f"tcp-listen:{address}", 1, MIB)
        guest.run(f"probe {guest_mode} tcp:{address} 1 {MIB}")
        host.succeed()
        assert int(frames.read_text()) - before < MIB // 1500


def test_a_guest_without_receive_buffers_leaves_the_monitor_idle(lab, guest, link):
    guest.run("ip link set eth0 down")
    ip(f"neigh replace {link.guest} lladdr {MAC} dev {link.name}")
    lab.spawn("socat", "-u", "-b1000", "/dev/zero,readbytes=2000000", f"UDP:{link.guest}:9").wait()
    guest.wait_idle()
    guest.run("ip link set eth0 up")
    exchange(lab, guest, link.host, size_bytes=65536)


def test_a_tap_that_was_down_works_again(lab, guest, link):
    ip(f"link set {link.name} down")
    assert guest.attempt(f"ping -c 1 -W 1 {link.host}")[0] != 0
    ip(f"link set {link.name} up")
    exchange(lab, guest, link.host, size_bytes=65536)


def test_a_tap_by_descriptor(lab):
    tunsetiff, tap_no_pi_vnet_hdr = 0x400454CA, 0x5002
    link = lab.tap()
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, tunsetiff, struct.pack("16sH22x", link.name.encode(), tap_no_pi_vnet_hdr))
    guest = lab.boot("--net", f"fd={tap}", pass_fds=[tap], **AS_TESTER)
    os.close(tap)
    guest.run(link.guest_setup())
    exchange(lab, guest, link.host)


def test_the_guest_outlives_passt(lab):
    link = lab.passt()
    guest = lab.boot("--net", link.flag)
    guest.run(link.guest_setup())
    host = lab.probe("give", "tcp-listen:127.0.0.1:5000", 1, MIB)
    guest.run(f"probe take tcp:{link.host}:5000 1 {MIB}")
    host.succeed()
    link.process.kill()
    assert guest.attempt(f"ping -c 1 -W 1 {link.host}")[0] != 0
    guest.wait_idle()
    guest.power_off()
