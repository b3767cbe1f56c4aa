"""A busy guest goes from monitor to monitor, by way of a snapshot each time."""

import signal

import pytest

from harness.api import boot_and_serve, serve

# Linux says these once on any machine that is held up inside a timer's handler, as a pause can do.
LATENESS = ("hrtimer: interrupt took", "DL replenish lagged")


def wait_for_fresh_rounds(guest):
    """The first line may stand for rounds from before the snapshot."""
    for _ in range(2):
        assert guest.stdout.wait_for("progress|probe: .*|\x1estatus")[0] == b"progress"


@pytest.mark.parametrize("cycles", [7, pytest.param(50, marks=pytest.mark.slow)])
def test_cycles_under_load(lab, cycles):
    link, vsock = lab.tap(), lab.path("vsock")
    saved = lab.mount("-t", "tmpfs", "snapshots") / "saved"
    lab.probe("echo", f"tcp-listen:{link.host}:7000")
    lab.probe("echo", f"unix-listen:{vsock}_7000")
    devices = ["--disk", lab.disk(), "--net", link.flag, "--vsock", vsock]
    guest, api = boot_and_serve(lab, "--cpus", 2, "--memory", 48, "--track-dirty-pages", *devices)
    guest.run(f"{link.guest_setup()} && dmesg -c >/dev/null")
    guest.run(f"probe endure /dev/vda tcp:{link.host}:7000 vsock:7000 &")

    for cycle in range(cycles):
        wait_for_fresh_rounds(guest)
        api.patch("/vm", state="Paused")
        kind = "Full" if cycle % 3 else "Diff"
        api.put("/snapshot/create", snapshot_dir=saved, snapshot_type=kind)
        guest.send_signal(signal.SIGTERM)
        assert guest.ending() == (0, "stopped")
        assert not guest.stderr.data and not guest.events("fault")
        guest, api = serve(lab, "--restore", saved, "--track-dirty-pages")

    wait_for_fresh_rounds(guest)
    guest.run("kill $(pidof probe | tr ' ' '\\n' | grep -vx 1)")
    log = guest.run("dmesg -r").replace("progress\n", "").splitlines()
    assert sum("crng reseeded due to virtual machine fork" in line for line in log) == cycles
    warnings = [line for line in log if line[:3] in ("<0>", "<1>", "<2>", "<3>", "<4>")]
    assert not [line for line in warnings if not any(notice in line for notice in LATENESS)]
    assert guest.run("cat /proc/sys/kernel/tainted") == "0"
