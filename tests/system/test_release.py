"""The release's archive and package, in roots that hold nothing else."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.paths import BUILD
from harness.process import run

# As switch_root does it: after a plain chroot, no user namespace can be made.
ENTER_ROOT = """
mount --rbind "$0" "$0" && cd "$0" && mount --rbind /dev dev && mount --rbind /sys sys &&
mount -t proc proc proc && mount --move . / && exec chroot "$@"
"""
# `tester` and `kvm`, of which those roots know nothing.
ORDINARY_USER = ["--userspec=60000:60000", "--groups=60001"]


def run_in(root, script, user=ORDINARY_USER):
    shell = [
        "/bin/sh",
        "-ec",
        f"export HOME=/home PATH=/usr/bin:/usr/sbin:/bin:/sbin; cd; {script}",
    ]
    command = ["unshare", "--mount", "sh", "-c", ENTER_ROOT, root, *user, ".", *shell]
    result = subprocess.run(command, capture_output=True, text=True, env={"PATH": "/sbin:/bin"})
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def busybox_root(module_lab, release_archive):
    """Its ordinary user has unpacked the archive to "/home/my tools"."""
    root = module_lab.path("root")
    for name in "bin", "dev", "home", "proc", "sys":
        (root / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin")
    for applet in "sh", "tar", "mv":
        (root / "bin" / applet).symlink_to("busybox")
    shutil.copy(release_archive, root)
    shutil.chown(root / "home", "tester")
    name = release_archive.name.removesuffix(".tar.gz")
    run_in(root, f"tar -xzf /{name}.tar.gz; mv {name} 'my tools'")
    return root


def test_the_archive_needs_nothing_of_its_host(busybox_root):
    script = """PATH="$HOME/my tools/bin:$PATH"
        for command in bench surface replay; do thimble $command --help >/dev/null; done
        thimble run --rootfs /root.tar --scratch 8M --jail strict -- /bin/busybox echo hi"""
    run("tar", "--create", "--file", busybox_root / "root.tar", "-C", busybox_root, "bin")
    assert run_in(busybox_root, script) == "hi\n"

    prefix = busybox_root / "home/my tools"
    programs = [*prefix.glob("bin/*"), *prefix.glob("libexec/thimble/thimble-*")]
    assert "NEEDED" not in run("readelf", "--dynamic", *programs)
    assert f"{prefix}/lib/thimble/libjansson" in run("ldd", prefix / "lib/libthimble.so")


def test_what_is_bundled_has_its_notice(busybox_root):
    documents = busybox_root / "home/my tools/share/doc/thimble"
    notices = (documents / "copyright").read_text()
    holders = dict(re.findall(r"Source: (.*)=.*\nIn: +(.*)", notices))

    assert {"busybox", "musl", "jansson", "liburing", "nettle"} <= holders.keys()
    assert "vmlinux" in (holders.get("linux-6.12") or holders["linux"])  # Debian 12, or 13
    assert "thimble-image" in holders["libarchive"]
    programs = [*documents.glob("../../../bin/*"), *documents.glob("../../../libexec/*/thimble-*")]
    with_glibc = {program.name for program in programs} | {"share/thimble/pod.img"}
    assert set(holders["glibc"].split(", ")) == with_glibc
    assert holders["crun"] == holders["yajl"] == "share/thimble/pod.img"
    for source in holders:
        notice = (documents / "licenses" / source).read_text(errors="replace")
        assert "opyright" in notice
        for cited in re.findall(r"/usr/share/common-licenses/([\w.-]*\w)", notice):
            assert (documents / "licenses/common" / cited).exists()


@pytest.mark.slow
def test_the_archive_imports_debian_and_runs_python(busybox_root, small_debian_tar):
    shutil.copy(small_debian_tar, busybox_root / "debian.tar")
    script = """PATH="$HOME/my tools/bin:$PATH"
        thimble image import /debian.tar debian.img >&2
        thimble run --rootfs debian.img --scratch 1G --jail strict -- python3 -c 'print(6 * 7)'"""
    assert run_in(busybox_root, script) == "42\n"


def unpack_debian(lab, clean_debians, suite):
    root = lab.path(suite)
    root.mkdir()
    run("tar", "--extract", "--file", clean_debians / f"{suite}.tar", "--directory", root)
    shutil.chown(root / "home", "tester")
    return root


@pytest.mark.slow
@pytest.mark.parametrize(("suite", "has_apparmor_4"), [("bookworm", False), ("trixie", True)])
def test_the_package_installs_and_runs(lab, deb_package, clean_debians, suite, has_apparmor_4):
    if "trixie" in Path("/etc/os-release").read_text() and suite == "bookworm":
        pytest.skip("a package that is built on Debian 13 may need its C library")
    root = unpack_debian(lab, clean_debians, suite)
    profile = root / "etc/apparmor.d/thimble"
    shutil.copy(deb_package, root / "thimble.deb")

    run_in(root, "dpkg --force-unsafe-io --install /thimble.deb", user=[])
    assert profile.exists() == has_apparmor_4
    assert "libthimble.so.0" in run_in(root, "ldconfig --print-cache")
    assert json.loads(run_in(root, "thimble doctor --self-test --json"))["ok"]
    run_in(root, "dpkg --remove thimble", user=[])
    assert not profile.exists()


@pytest.mark.slow
def test_the_apparmor_profile_fits_any_prefix(lab, clean_debians):
    root = unpack_debian(lab, clean_debians, "trixie")
    prefix = '/opt/a "b" {c,d} [e]* @{f} \\ é'
    folder = Path(f"{root}{prefix}/libexec/thimble")
    folder.mkdir(parents=True)
    shutil.copy(BUILD / "libexec/thimble/apparmor-setup", folder)
    setup = f"'{prefix}/libexec/thimble/apparmor-setup'"

    installed = run_in(root, setup, user=[]).split()[-1]
    dump = run_in(root, f"apparmor_parser -QK --dump rule-exprs {installed} 2>&1", user=[])
    # The parser's own regular expression for the programs to which the profile attaches.
    attachment = re.search(r"^aare: /opt/.* -> +(.*)", dump, re.M)[1]
    for program in "bin/thimble", "bin/thimble-vmm", "libexec/thimble/thimble-keeper":
        assert re.fullmatch(attachment, f"{prefix}/{program}")
    assert not re.fullmatch(attachment, f"{prefix}/bin/other")
    run_in(root, f"{setup} --remove; test ! -e {installed}", user=[])
