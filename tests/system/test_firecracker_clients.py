"""The calls that Firecracker's clients make, in their order and with their habits."""

import json
import os
import signal

from harness.api import Api, serve
from harness.lab import INITRAMFS, MIB
from harness.monitor import Monitor
from harness.paths import KERNEL, VMM
from harness.process import Output, run
from harness.tiny_kernel import HALT, tiny_kernel

FIRECTL_ARGUMENTS = "ro console=ttyS0 noapic reboot=k panic=1 pci=off nomodules"
KATA_ARGUMENTS = (
    "tsc=reliable no_timer_check rcupdate.rcu_expedited=1 i8042.direct=1 i8042.dumbkbd=1 "
    "i8042.nopnp=1 i8042.noaux=1 noreplace-smp reboot=k cryptomgr.notests net.ifnames=0 pci=off "
    "iommu=off panic=1 random.trust_cpu=on acpi=off console=ttyS0 quiet 8250.nr_uarts=0"
)
MAC = "06:00:ac:10:00:02"


def curl(socket, method, path, body=None):
    """Returns the status and the text of the answer."""
    data = ["-d", json.dumps(body, default=str)] if body else []
    flags = ["-sS", "--unix-socket", socket, "-X", method, "-w", "\n%{http_code}", *data]
    text, status = run("curl", *flags, f"http://localhost{path}").rsplit("\n", 1)
    return int(status), text


def read_fifo(lab, name):
    path = lab.path(name)
    os.mkfifo(path)
    return path, Output(os.open(path, os.O_RDWR))


def drive(name, path, root=False, **more):
    fields = {"drive_id": name, "path_on_host": path, "is_root_device": root, "is_read_only": False}
    return fields | more


def named_firecracker(lab):
    (lab.dir / "firecracker").symlink_to(VMM)
    return lab.dir / "firecracker"


def exchange_over_vsock(lab, guest, vsock):
    guest.begin("probe exchange vsock-listen:1024 1 100000")
    lab.probe("exchange", f"guest:{vsock}:1024", 1, 100000).succeed()
    guest.finish()


def test_firectl(lab):
    link, vsock = lab.tap(), lab.path("vsock")
    log_path, log = read_fifo(lab, "log")
    metrics_path, metrics = read_fifo(lab, "metrics")
    guest, api = serve(lab, "--no-seccomp", "--id", "0b0d1c9e-4c3a-4f0e-9d55-2d7c1c0a8e11")
    api.get("/machine-config")
    api.put("/logger", level="Debug", log_path=log_path, show_level=True, show_log_origin=False)
    api.put("/metrics", metrics_path=metrics_path)
    api.put("/machine-config", mem_size_mib=128, smt=True, vcpu_count=2)
    assert api.get("/machine-config")["smt"]
    api.use_test_kernel(FIRECTL_ARGUMENTS)
    api.put("/drives/2", **drive("2", lab.disk(MIB)))
    api.put("/drives/1", **drive("1", lab.disk(2 * MIB), root=True))
    api.put("/network-interfaces/1", guest_mac=MAC, host_dev_name=link.name, iface_id="1")
    api.put("/vsock", guest_cid=3, uds_path=vsock)
    api.action("InstanceStart")

    guest.wait_ready()
    assert guest.run("cat /sys/block/vd?/size").split() == ["4096", "2048"]
    assert guest.run("cat /sys/class/net/eth0/address") == MAC
    assert "root=/dev/vda" in guest.run("cat /proc/cmdline")
    guest.run(f"{link.guest_setup()} && ping -c 1 {link.host}")
    exchange_over_vsock(lab, guest, vsock)
    log.wait_for("warning: .*noapic")
    assert "keeps its filters" in guest.stderr.text
    assert "Seccomp:\t2" in (guest.threads()["control"] / "status").read_text()

    guest.send_signal(signal.SIGTERM)
    assert guest.ending() == (0, "stopped")
    assert json.loads(metrics.wait_for(".*\n")[0])["devices"]
    assert not api.path.exists() and not vsock.exists()


def test_the_go_sdk_snapshots_and_loads(lab):
    first, second = lab.tap(), lab.tap()
    state, memory, vsock = lab.path("state"), lab.path("memory"), lab.path("vsock")
    guest, api = serve(lab, "--no-seccomp")
    api.put("/machine-config", mem_size_mib=128, vcpu_count=1, track_dirty_pages=True)
    api.use_test_kernel()
    api.put("/drives/root_drive", **drive("root_drive", lab.disk(), root=True, rate_limiter={}))
    api.put("/network-interfaces/1", host_dev_name=first.name, iface_id="1")
    api.put("/vsock", guest_cid=3, uds_path=lab.path("vsock"))
    api.action("InstanceStart")
    guest.wait_ready()
    for kind in ("Full", "Diff"):
        guest.run(f"echo {kind} >>/tmp/history")
        api.patch("/vm", state="Paused")
        api.put("/snapshot/create", mem_file_path=memory, snapshot_path=state, snapshot_type=kind)
        api.patch("/vm", state="Resumed")
    guest.send_signal(signal.SIGHUP)
    assert guest.ending() == (0, "stopped")

    guest, api = serve(lab, "--no-seccomp")
    before = api.get("/vm/config")
    load = {
        "snapshot_path": state,
        "network_overrides": [{"iface_id": "1", "host_dev_name": second.name}],
        "vsock_override": {"uds_path": vsock},
    }
    assert "absent" in api.refusal("PUT", "/snapshot/load", mem_file_path="absent", **load)
    assert api.get("/vm/config") == before
    api.put("/snapshot/load", mem_backend={"backend_type": "File", "backend_path": memory}, **load)
    assert api.get("/")["state"] == "Paused"
    api.patch("/vm", state="Resumed")
    assert guest.run("cat /tmp/history").split() == ["Full", "Diff"]
    guest.run(f"{second.guest_setup()} && ping -c 1 {second.host}")
    exchange_over_vsock(lab, guest, vsock)

    # This guest has no power button, so the monitor stops it.
    api.action("SendCtrlAltDel")
    assert guest.ending() == (0, "stopped")


def test_fctools(lab):
    """It waits for metrics that it never asks for, and removes the vsock socket itself."""
    vsock = lab.path("vsock")
    metrics_path, metrics = read_fifo(lab, "metrics")
    guest, api = serve(lab, program=named_firecracker(lab))
    api.put("/metrics", metrics_path=metrics_path)
    api.put("/boot-source", kernel_image_path=tiny_kernel(lab, HALT))
    api.put("/drives/data", **drive("data", lab.disk()))
    api.put("/vsock", guest_cid=3, uds_path=vsock)
    api.action("InstanceStart")
    line = json.loads(metrics.wait_for(".*\n")[0])
    assert line["put_api_requests"]["actions_count"] == 1
    assert line["block_data"] == line["block"]

    guest.send_signal(signal.SIGTERM)
    assert guest.ending() == (0, "stopped")
    assert json.loads(metrics.wait_for(".*\n")[0])["put_api_requests"]["actions_count"] == 0
    vsock.unlink()


def test_a_file_with_further_keys_and_cid_0(lab):
    config = {
        "_comment": "a note",
        "boot-source": {"kernel_image_path": tiny_kernel(lab, HALT)},
        "vsock": {"guest_cid": 0, "uds_path": lab.path("vsock")},
    }
    file = lab.path("json")
    file.write_text(json.dumps(config, default=str))
    guest, api = serve(lab, "--config-file", file, program=named_firecracker(lab))
    guest.stderr.wait_for('warning: .*"_comment"')
    assert api.get("/vm/config/")["vsock"]["guest_cid"] == 3
    assert list(api.get("/version/")) == ["firecracker_version"]


def test_kata(lab):
    firecracker, socket, vsock = named_firecracker(lab), lab.path("api"), lab.path("vsock")
    version = run(firecracker, "--version").split()[1]
    assert tuple(map(int, version.lstrip("v").split("."))) >= (0, 21, 1)

    pool = [drive(f"drive_{n}", lab.disk(0), rate_limiter={}) for n in range(8)]
    limiters = {"rx_rate_limiter": {}, "tx_rate_limiter": {}}
    config = {
        "boot-source": {
            "kernel_image_path": KERNEL,
            "initrd_path": INITRAMFS,
            "boot_args": KATA_ARGUMENTS,
        },
        "machine-config": {"mem_size_mib": 128, "smt": False, "vcpu_count": 1},
        "drives": [drive("rootfs", lab.disk(), is_read_only=True), *pool],
        "vsock": {"guest_cid": 3, "uds_path": vsock, "vsock_id": "root"},
        "network-interfaces": [{"iface_id": "eth0", "host_dev_name": lab.tap().name, **limiters}],
        "logger": {"level": "Error", "log_path": read_fifo(lab, "log")[0]},
        "metrics": {"metrics_path": read_fifo(lab, "metrics")[0]},
    }
    file = lab.path("json")
    file.write_text(json.dumps(config, default=str))
    guest = lab.adopt(Monitor([firecracker, "--api-sock", socket, "--config-file", file]))
    assert Api(socket).get("/")["state"] == "Running"
    guest.wait_ready()
    exchange_over_vsock(lab, guest, vsock)

    volume = lab.path("volume")
    volume.write_bytes(b"a container's volume\n".ljust(MIB, b"\0"))
    for path, sectors in ((volume, 2048), (pool[7]["path_on_host"], 0), (volume, 2048)):
        body = {"drive_id": "drive_7", "path_on_host": path}
        assert curl(socket, "PATCH", "/drives/drive_7", body) == (204, "")
        guest.run(f"until [ $(cat /sys/block/vdi/size) = {sectors} ]; do sleep 0.1; done")
    assert guest.run("head -n 1 /dev/vdi") == "a container's volume"

    status, text = curl(socket, "PUT", "/mmds/config", {"network_interfaces": ["eth0"]})
    assert (status, "no MMDS" in json.loads(text)["fault_message"]) == (400, True)
    guest.send_signal(signal.SIGTERM)
    guest.succeed()
