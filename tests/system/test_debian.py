"""A real Debian root on two vCPUs, with every device busy at once."""

from types import SimpleNamespace

import pytest

from harness.lab import MIB

PYTHON_PROGRAM = """
import hashlib, os, socket, threading
with socket.create_server(("::1", 0), family=socket.AF_INET6) as server:
    client = socket.create_connection(server.getsockname()[:2])
    threading.Thread(target=client.send, args=[b"abc"]).start()
    digest = hashlib.md5(server.accept()[0].recv(3)).hexdigest()
print(os.cpu_count(), os.ttyname(os.openpty()[1]), digest)
"""


@pytest.fixture(scope="module")
def machine(module_lab, debian_ext4):
    lab = module_lab
    tap, passt, disk, vsock = lab.tap(), lab.passt(), lab.disk(), lab.path("vsock")
    flags = ["--cpus", 2, "--memory", "256M", "--disk", f"{debian_ext4},ro", "--disk", disk]
    guest = lab.boot(*flags, "--net", tap.flag, "--net", passt.flag, "--vsock", vsock, initrd=None)
    return SimpleNamespace(guest=guest, tap=tap, passt=passt, disk=disk, vsock=vsock)


def test_the_first_disk_is_the_root(machine):
    assert machine.guest.run("grep '^ID=' /etc/os-release") == "ID=debian"
    assert machine.guest.run("grep -o ' / ext4 r.' /proc/mounts") == "/ ext4 ro"


def test_python_runs_with_threads_terminals_and_ipv6(machine):
    output = machine.guest.run(f"ip link set lo up && python3 -c '{PYTHON_PROGRAM}'")
    assert output == "2 /dev/pts/0 900150983cd24fb0d6963f7d28e17f72"


def test_gcc_builds_a_program_on_an_overlay(machine):
    status, output = machine.guest.attempt("""
        cd /tmp && mkdir upper work &&
        busybox mount -t overlay -o lowerdir=/usr/src,upperdir=upper,workdir=work overlay /mnt &&
        cd /mnt && echo 'int main(void) { return 42; }' >answer.c && gcc answer.c && ./a.out
    """)
    assert (status, output) == (42, "")


def test_data_crosses_every_device_both_ways_at_once(lab, machine):
    size = 4 * MIB
    guest, tap, passt = machine.guest, machine.tap, machine.passt
    guest.run(f"{tap.guest_setup('eth0')} && {passt.guest_setup('eth1')}")
    lab.probe("send", f"file:{machine.disk}", 1, size).succeed()
    hosts = [
        lab.probe("exchange", f"tcp-listen:{tap.host}:5000", 3, size),
        # A connection for each way: passt may end one that both sides have shut with a reset.
        # It may also lose the last part of a stream to the guest once the sender has ended it.
        lab.probe("give", "tcp-listen:127.0.0.1:5001", 4, size),
        lab.probe("receive", "tcp-listen:127.0.0.1:5002", 7, size),
        lab.probe("exchange", f"unix-listen:{machine.vsock}_1", 5, size),
        lab.probe("exchange", f"guest:{machine.vsock}:2", 6, size),
    ]
    jobs = [
        f"probe receive direct:/dev/vdb 1 {size} && probe send direct:/dev/vdb 2 {size}",
        f"probe exchange tcp:{tap.host}:5000 3 {size}",
        f"probe take tcp:{passt.host}:5001 4 {size}",
        f"probe send tcp:{passt.host}:5002 7 {size}",
        f"probe exchange vsock:1 5 {size}",
        f"probe exchange vsock-listen:2 6 {size}",
    ]
    output = guest.run("".join(f"({job} && echo '{job}') & " for job in jobs) + "wait")
    assert [job for job in jobs if job not in output] == [], output
    for host in hosts:
        host.succeed()
    lab.probe("receive", f"file:{machine.disk}", 2, size).succeed()
    assert guest.run("cat /proc/sys/kernel/tainted") == "0"
