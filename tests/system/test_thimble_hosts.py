"""The `thimble` command on hosts that differ from Debian's defaults, or that change under it."""

import time

from harness.process import AS_TESTER, wait_until
from harness.sandbox import Sandbox

DAY_S = 86400


def test_a_weakened_jail_is_said_once(lab):
    thimble = Sandbox(lab, **AS_TESTER)
    lab.sysctl("user.max_user_namespaces", 0)
    result = thimble.attempt("run", "echo", "ran")
    assert (result.returncode, result.stdout) == (0, "ran\n")
    [line] = result.stderr.splitlines()
    assert line.startswith("thimble: warning: ")
    for part in ("user_namespace", "network_namespace", "root", "`thimble doctor`"):
        assert part in line


def test_the_guests_clock_follows_a_step_of_the_hosts(thimble, lab):
    def step(seconds):
        time.clock_settime(time.CLOCK_REALTIME, time.time() + seconds)

    def in_step():
        before = time.time()
        return before - 600 < int(thimble("exec", "g", "date", "+%s")) < time.time() + 1

    thimble.start("g")
    step(DAY_S)
    try:
        wait_until(in_step, "the guest's clock to go forward")
        thimble("pause", "g")
    finally:
        step(-DAY_S)
    thimble("resume", "g")
    wait_until(in_step, "the guest's clock to go back")
