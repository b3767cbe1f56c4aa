"""The egress filter against the frames that Linux really sends, on a tap of the rig's own."""

import pytest

from harness.lab import MIB, ip
from harness.process import wait_until

# The host has three addresses: one port is allowed on the first two, everything on the third.
HOST_IPV6, GUEST_IPV6, OPEN_HOST = "fd01::1", "fd01::2", "10.99.0.1"


@pytest.fixture(scope="module")
def link(module_lab):
    link = module_lab.tap()
    ip(f"addr add {HOST_IPV6}/64 dev {link.name} nodad", f"addr add {OPEN_HOST} dev {link.name}")
    return link


@pytest.fixture(scope="module")
def guest(module_lab, link):
    guest = module_lab.boot(
        "--net",
        f"{link.flag},source={link.guest},source={GUEST_IPV6},"
        f"allow={link.host}:5000,allow=[{HOST_IPV6}]:5000,allow={OPEN_HOST}",
    )
    guest.run(
        f"echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; {link.guest_setup()} &&"
        f"ip route add {OPEN_HOST} dev eth0 && ip addr add {GUEST_IPV6}/64 dev eth0 &&"
        "while ip addr show eth0 | grep -q tentative; do sleep 0.1; done"
    )
    return guest


def wait_for_refusal(guest, destination, reason):
    def refused():
        return any(
            event.get("destination") == destination and reason in event.get("reason", "")
            for event in guest.events()
        )

    wait_until(refused, f"a refusal for {destination}")


@pytest.mark.parametrize("version", [4, 6])
def test_allowed_tcp_passes_with_its_offloads(lab, guest, link, version):
    address = link.host if version == 4 else HOST_IPV6
    host = lab.probe("exchange", f"tcp-listen:{address}:5000", 1, 2 * MIB)
    guest.run(f"probe exchange tcp:{address}:5000 1 {2 * MIB}")
    host.succeed()
    assert [event for event in guest.events() if event.get("port") == 5000] == []


def test_the_kernels_own_multicast_is_not_reported(guest, link):
    """A new address makes Linux test for duplicates and report to its multicast group."""
    sent = "awk '/Icmp6OutMLDv2Reports/ {print $2}' /proc/net/dev_snmp6/eth0"
    guest.run(
        f"before=$({sent}); ip addr add fd02::77/64 dev eth0 &&"
        f"while [ $({sent}) = $before ]; do sleep 0.1; done; ip addr del fd02::77/64 dev eth0"
    )
    guest.attempt("ping -c 1 -W 1 -I eth0 224.0.0.9")
    wait_for_refusal(guest, "224.0.0.9", "no rule")
    destinations = [event["destination"] or "" for event in guest.events("refusal")]
    assert [address for address in destinations if address.startswith("ff")] == []


def test_fragments_pass(guest):
    guest.run(f"ping -c 1 -W 60 -s 5000 {OPEN_HOST}")


@pytest.mark.parametrize("version", [4, 6])
def test_another_protocol_is_refused(guest, link, version):
    address = link.host if version == 4 else HOST_IPV6
    assert guest.attempt(f"ping -c 1 -W 1 {address}")[0] != 0
    wait_for_refusal(guest, address, "no rule")


def test_a_forged_source_is_refused(guest):
    guest.run(f"ping -c 1 -W 60 {OPEN_HOST} && ip addr add 10.99.0.9 dev eth0")
    assert guest.attempt(f"ping -c 1 -W 1 -I 10.99.0.9 {OPEN_HOST}")[0] != 0
    wait_for_refusal(guest, OPEN_HOST, "not the guest's")
