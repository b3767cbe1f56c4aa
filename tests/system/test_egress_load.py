"""Long streams, and many at once, cross the relay whole. The probe checks every byte."""

import pytest

from harness.lab import MIB
from harness.paths import PROBE
from harness.process import AS_TESTER, PATIENCE_S
from harness.sandbox import Sandbox
from harness.sites import PUBLIC, NameServer, use_names

pytestmark = pytest.mark.slow

STREAM_BYTES = 1024 * MIB
STREAM_PATIENCE_S = 15 * PATIENCE_S
ADDRESS = "$(nslookup -type=a far.test | awk '/^Address: [^:]*$/ { print $2 }')"


@pytest.fixture(scope="module")
def box(module_lab):
    names, thimble = NameServer(module_lab), Sandbox(module_lab)
    user = [f"--reuid={AS_TESTER['user']}", f"--regid={AS_TESTER['group']}", "--groups=kvm"]
    use_names(thimble, {}, names.address, ["setpriv", *user])
    # What is under way on 900 connections at once does not fit in the default memory.
    flags = ["--memory", "512M", "-v", f"{PROBE}:/bin/probe:ro"]
    thimble.start("box", "--allow", "far.test:5000-5001", *flags)
    return thimble


def exchange(box, lab, port, size_bytes, count):
    """The host's probe sends nothing until it has accepted all the connections."""
    host = lab.probe("exchange", f"tcp-listen:{PUBLIC}:{port}", 1, size_bytes, count)
    script = f"probe exchange tcp:{ADDRESS}:{port} 1 {size_bytes} {count}"
    box("exec", "box", "sh", "-ec", script, timeout=STREAM_PATIENCE_S)
    host.succeed()


def test_900_connections_at_once(box, lab):
    exchange(box, lab, 5000, 70_001, 900)


def test_a_gibibyte_each_way(box, lab):
    exchange(box, lab, 5001, STREAM_BYTES, 1)
