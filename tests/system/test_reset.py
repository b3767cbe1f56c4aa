"""A driver that is unbound under load resets its device, which then works again."""

import pytest

from harness.lab import MIB

ROUNDS = 3
ENDLESS = 1 << 40


@pytest.fixture(scope="module")
def link(module_lab):
    return module_lab.tap()


@pytest.fixture(scope="module")
def guest(module_lab, link):
    flags = "--disk", module_lab.disk(), "--net", link.flag, "--vsock", module_lab.dir / "vsock"
    guest = module_lab.boot("--cpus", 2, *flags)
    yield guest
    assert guest.run("cat /proc/sys/kernel/tainted") == "0"
    assert not guest.events("fault")


def rebind_under_load(guest, driver, load):
    """Unbinds and binds the driver once the load has caused ten interrupts."""
    guest.run(f"""
        cd /sys/bus/virtio/drivers/{driver} && device=$(echo virtio[0-9]*) || exit
        interrupts() {{ awk "/$device\\$/ {{ print \\$2 + \\$3 }}" /proc/interrupts; }}
        busy=$(($(interrupts) + 10))
        setsid sh -c '{load}' >/dev/null 2>&1 &
        until [ "$(interrupts)" -ge $busy ]; do :; done
        echo $device >unbind || exit
        kill -9 -$! 2>/dev/null
        wait
        echo $device >bind
    """)


def test_block(guest):
    reader = "while dd if=$(echo /dev/vd?) of=/dev/null bs=1M iflag=direct; do :; done"
    for seed in range(ROUNDS):
        rebind_under_load(guest, "virtio_blk", f"{reader} & {reader} & {reader}")
        stream = f"direct:$(echo /dev/vd?) {seed} {MIB}"
        guest.run(f"probe send {stream} && probe receive {stream}")


def check_streams(lab, guest, driver, host_end, guest_end, setup="true"):
    """Resets cut endless streams short, and never damage them."""
    for seed in range(ROUNDS):
        host = lab.probe("exchange", host_end, seed, ENDLESS)
        guest.run(setup)
        rebind_under_load(guest, driver, f"probe exchange {guest_end} {seed} {ENDLESS}")
        host.kill()
        host.stderr.wait_for_end()
        assert "wrong data" not in host.stderr.text
    host = lab.probe("exchange", host_end, ROUNDS, MIB)
    guest.run(f"{setup} && probe exchange {guest_end} {ROUNDS} {MIB}")
    host.succeed()


def test_net(lab, guest, link):
    address = f"{link.host}:5000"
    check_streams(
        lab, guest, "virtio_net", f"tcp-listen:{address}", f"tcp:{address}", link.guest_setup()
    )


def test_vsock(lab, module_lab, guest):
    listener = f"unix-listen:{module_lab.dir}/vsock_1"
    check_streams(lab, guest, "vmw_vsock_virtio_transport", listener, "vsock:1")
