"""--cloud-init, --initrd and roots with partitions."""

import gzip
import re
import subprocess

import pytest

from harness.paths import BUILD
from harness.process import run

TOOL = BUILD / "libexec/thimble/thimble-image"
MIB = 1 << 20
SLOW_S = 3000
SCRIPT = b"#!/bin/sh\necho one\necho two\n"


def seed_of(lab, user_data):
    source, disk = lab.path("user-data"), lab.path("seed")
    source.write_bytes(user_data)
    subprocess.run([TOOL, "seed", source, "box", disk], cwd=lab.dir, check=True)
    return disk


def instance_id(disk):
    return re.search(rb"instance-id: (.*)\n", disk.read_bytes())[1]


@pytest.mark.native
def test_user_data_as_windows_saves_it_gives_the_same_instance(lab):
    plain = seed_of(lab, SCRIPT)
    assert run("blkid", "-p", "-o", "export", plain).count("LABEL=CIDATA") == 1
    windows = seed_of(lab, b"\xef\xbb\xbf" + SCRIPT.replace(b"\n", b"\r\n"))
    assert b"\0" + SCRIPT + b"\0" in windows.read_bytes()
    assert instance_id(windows) == instance_id(plain) != instance_id(seed_of(lab, SCRIPT + b"id"))

    packed = gzip.compress(b"#cloud-config\r\n", compresslevel=0)
    assert packed in seed_of(lab, packed).read_bytes()


@pytest.mark.native
def test_what_cannot_work_is_refused_with_its_cure(lab, scripted):
    def file_of(data):
        path = lab.path("file")
        path.write_bytes(data)
        return path

    root = ["--rootfs", lab.disk(ext4=True)]
    cases = {
        "first line #cloud-config": [*root, "--cloud-init", file_of(b"users: []\n")],
        "would be ignored": [*root, "--cloud-init", file_of(b"")],
        "save it as UTF-8": [*root, "--cloud-init", file_of("#cloud-config".encode("utf-16"))],
        "limit of 1 MiB": [*root, "--cloud-init", file_of(SCRIPT.ljust(MIB + 1))],
        "not a plain file": [*root, "--cloud-init", "/dev/stdin"],
        "check the path": [*root, "--cloud-init", "absent"],
        "add --rootfs": ["--cloud-init", file_of(SCRIPT)],
        "give fewer": [*root, "--cloud-init", file_of(SCRIPT), *["--disk", "any"] * 16],
        "add that as --kernel": ["--initrd", "any"],
        "initrd: cannot open": ["--kernel", "any", "--initrd", "absent"],
        "qemu-img convert": ["--rootfs", file_of(b"QFI\xfb".ljust(4096, b"\0"))],
    }
    for cure, flags in cases.items():
        assert cure in scripted.refusal("run", *flags, "true")
    scripted.wait_until_clean()


def partitioned(lab, label, *trees):
    """A disk with an ext4 partition of 8 MiB for each tree."""
    disk = lab.disk((8 * len(trees) + 2) * MIB)
    table = f"label: {label}\n" + "size=8MiB\n" * len(trees)
    subprocess.run(["sfdisk", "--quiet", disk], input=table, text=True, check=True)
    for place, tree in enumerate(trees):
        run("mkfs.ext4", "-qF", "-E", f"offset={(1 + 8 * place) * MIB}", "-d", tree, disk, "8M")
    return disk


@pytest.mark.x86_64
def test_the_root_is_found_among_partitions_and_gets_its_user_data(lab, thimble):
    """Its init is BusyBox's sleep, and Thimble's kernel cannot mount the NoCloud disk."""
    boot, root = lab.path("boot"), lab.path("root")
    for folder in boot, root / "etc/cloud", root / "var/lib", root / "sbin":
        folder.mkdir(parents=True)
    run("cp", "/bin/busybox", root)
    (root / "sbin/init").write_text("#!/busybox sh\nexec /busybox sleep 9999\n")
    (root / "sbin/init").chmod(0o755)
    user_data = lab.path("user-data")
    user_data.write_bytes(SCRIPT.ljust(MIB, b"#"))

    flags = ["--cloud-init", user_data, "--memory", 128, "--scratch", 16, "--disk", lab.disk()]
    thimble.start("box", "--rootfs", partitioned(lab, "gpt", boot, root), *flags)
    thimble("fork", "box", "twig")
    seed = "/var/lib/cloud/seed/nocloud"
    copied = thimble("exec", "twig", "/busybox", "cat", f"{seed}/meta-data", f"{seed}/user-data")
    assert copied.endswith(f"local-hostname: 'box'\n{user_data.read_text()}")
    assert "CIDATA" in thimble(
        "exec", "twig", "/busybox", "head", "-c", 32900, "/dev/vdc", errors="replace"
    )

    message = thimble.refusal("run", "--rootfs", partitioned(lab, "dos", boot), "true")
    assert "no partition of the disk holds a root" in message


USER_DATA = """#cloud-config
locale: C.UTF-8
ssh_genkeytypes: [ed25519]
users:
  - name: alice
    ssh_authorized_keys: [{key}]
runcmd:
  - hostname >/var/tmp/ran
"""


def own_kernel(lab, disk):
    """As the manual says."""
    table = run("partx", "--show", "--noheadings", "--output", "START", "--nr", "1", disk)
    run("debugfs", "-R", f"rdump /boot {lab.dir}", f"{disk}?offset={int(table) * 512}")
    [kernel], [initrd] = lab.dir.glob("boot/vmlinuz-*"), lab.dir.glob("boot/initrd.img-*")
    return ["--kernel", kernel, "--initrd", initrd]


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["cloud", "thimble"])
def test_debian_applies_a_user_a_key_and_a_command(lab, thimble, cloud_disk, kernel):
    """The guest has no network interface, and SSH reaches it by a published port."""
    key, user_data = lab.path("key"), lab.path("user-data")
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    user_data.write_text(USER_DATA.format(key=lab.dir.joinpath(f"{key}.pub").read_text().strip()))
    flags = ["--rootfs", cloud_disk, "--cloud-init", user_data, "--workspace", "kept.img", "-p", 22]
    if kernel == "cloud":
        flags += own_kernel(lab, cloud_disk)
    flags += ["--cmdline", "mitigations=off cryptomgr.notests"]  # These spare the rig minutes.
    thimble("start", *flags, "--console", "console", "box", timeout=SLOW_S)

    wait = ["exec", "box", "--", "cloud-init", "status", "--wait", "--long"]
    status = thimble.attempt(*wait, timeout=SLOW_S).stdout
    assert "status: done" in status and "DataSourceNoCloud" in status, status
    facts = thimble.sh("box", "ls /sys/class/net; grep WARNING /var/log/cloud-init.log || true")

    port = thimble.guests()["box"]["ports"][0]["host_port"]
    ssh = ["ssh", "-F", "none", "-i", key, "-p", port, "-oStrictHostKeyChecking=no"]
    ssh += ["-oBatchMode=yes", "-oUserKnownHostsFile=/dev/null", "-oLogLevel=error"]
    name, ran, release = run(*ssh, "alice@127.0.0.1", "id -un; cat /var/tmp/ran; uname -r").split()
    assert (name, ran) == ("alice", "box") and kernel in release

    thimble.attempt("exec", "box", "--", "poweroff")
    thimble("wait", "box", timeout=SLOW_S)
    assert "Waiting for process" not in (lab.dir / "console").read_text(errors="replace")
    again = ["--rootfs", cloud_disk, "--workspace", "kept.img"]
    assert thimble("run", *again, "cat", "/var/tmp/ran") == "box"
    assert ("seed=/dev/vdb" in status) == (kernel == "cloud"), status
    assert facts == "lo"


@pytest.mark.slow
def test_debians_kernel_gets_the_modules_that_thimble_needs(lab, thimble, cloud_disk):
    """The guest's own init answers for an allowed name, so nothing is looked up."""
    kernel, folder = own_kernel(lab, cloud_disk), lab.path("folder")
    folder.mkdir()
    (folder / "note").write_text("shared")
    flags = ["--rootfs", cloud_disk, *kernel, "-v", f"{folder}:/mnt", "--allow", "site.test"]
    script = "test -d /sys/module/virtio_net && getent hosts site.test >&2 && cat /mnt/note"
    assert thimble("run", *flags, "sh", "-c", script, timeout=SLOW_S) == "shared"

    message = thimble.refusal("run", "--rootfs", lab.disk(ext4=True), *kernel, "true")
    assert "take --kernel and --initrd from the root's own /boot" in message
